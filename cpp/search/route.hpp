#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

namespace knn {

// The order in which a range of rows is visited. Chunks are taken in long strides, so that sorted
// rows do not bring a nearer neighbour with every panel. A row's place on the route is its
// position.
class Route {
 public:
  static constexpr size_t chunk_rows = 1024;

  // Over places [begin, end) of `listed`, or of all rows if that is null.
  void plan(size_t begin, size_t end, const uint32_t* listed) {
    listed_ = listed;
    length_ = end - begin;
    const size_t whole = length_ / chunk_rows;
    size_t stride = whole * 618 / 1000 + 1;
    while (whole > 0 && std::gcd(stride, whole) != 1) ++stride;
    starts_.resize(whole + 1);
    for (size_t i = 0, chunk = 0; i < whole; ++i, chunk = (chunk + stride) % whole) {
      starts_[i] = uint32_t(begin + chunk * chunk_rows);
    }
    starts_[whole] = uint32_t(begin + whole * chunk_rows);
  }

  size_t length() const { return length_; }

  uint32_t place(size_t position) const {
    return starts_[position / chunk_rows] + uint32_t(position % chunk_rows);
  }

  uint32_t row_at(size_t place) const { return listed_ ? listed_[place] : uint32_t(place); }
  uint32_t row(size_t position) const { return row_at(place(position)); }

  void to_rows(uint32_t* positions, size_t count) const {
    if (starts_[0] == 0 && length_ < 2 * chunk_rows && !listed_) return;
    for (size_t i = 0; i < count; ++i) positions[i] = row(positions[i]);
  }

  // Positions from `position` up to this one are consecutive places.
  size_t chunk_end(size_t position) const {
    return std::min((position / chunk_rows + 1) * chunk_rows, length_);
  }

 private:
  const uint32_t* listed_ = nullptr;
  size_t length_ = 0;
  std::vector<uint32_t> starts_;
};

}  // namespace knn
