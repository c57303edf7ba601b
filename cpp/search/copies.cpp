#include "search/copies.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>
#include <utility>

namespace knn {
namespace {

// A row's bytes in whole words, with minus zero made zero.
class RowWords {
 public:
  explicit RowWords(const Rows& rows) : rows_(rows), words_(divide_up(row_bytes(rows), 8)) {}

  const std::vector<uint64_t>& of(size_t row) {
    switch (item_bytes(rows_.dtype)) {
      case 8:
        return read<uint64_t>(row, uint64_t{1} << 63);
      case 4:
        return read<uint32_t>(row, uint32_t{1} << 31);
      case 2:
        return read<uint16_t>(row, uint16_t{1} << 15);
      default:
        return read<uint8_t>(row, 0);
    }
  }

 private:
  template <class Bits>
  const std::vector<uint64_t>& read(size_t row, Bits minus_zero) {
    const uint8_t* from = row_start(rows_, row);
    auto* to = reinterpret_cast<uint8_t*>(words_.data());
    for (size_t byte = 0, end = row_bytes(rows_); byte < end; byte += sizeof(Bits)) {
      Bits bits;
      std::memcpy(&bits, from + byte, sizeof bits);
      bits = bits == minus_zero ? 0 : bits;
      std::memcpy(to + byte, &bits, sizeof bits);
    }
    return words_;
  }

  const Rows rows_;
  std::vector<uint64_t> words_;
};

uint64_t mixed(uint64_t a, uint64_t b) {
  const auto product = __uint128_t{a} * b;
  return uint64_t(product) ^ uint64_t(product >> 64);
}

// Independent products, which run far faster than a chained hash of wide rows. Without the key, a
// word of one bit would only rotate its multiplier, and many such rows would collide.
uint64_t hash_of(const std::vector<uint64_t>& words) {
  constexpr uint64_t golden = 0x9e3779b97f4a7c15;
  uint64_t hash = 0, key = 0, multiplier = golden;
  for (const uint64_t word : words) {
    hash += mixed(word ^ (key += golden), multiplier += 0xd1b54a32d192ed02);
  }
  return mixed(hash, golden);
}

// The values seen so far, by open addressing. Any number of threads may add to it.
class ValueTable {
 public:
  explicit ValueTable(size_t most) : slots_(most * 3 / 2 + 1) {}

  // The first row added with this one's values. `these` and `those` are the thread's own.
  uint32_t add(uint32_t row, RowWords& these, RowWords& those) {
    const std::vector<uint64_t>& words = these.of(row);
    const uint64_t tag = hash_of(words) >> 32;
    for (size_t place = tag * slots_.size() >> 32;;
         place = place + 1 == slots_.size() ? 0 : place + 1) {
      uint64_t slot = slots_[place].load(std::memory_order_relaxed);
      if (slot == 0 && slots_[place].compare_exchange_strong(slot, tag << 32 | (row + 1)))
        return row;
      const uint32_t other = uint32_t(slot) - 1;
      if (slot >> 32 == tag && those.of(other) == words) return other;
    }
  }

 private:
  std::vector<std::atomic<uint64_t>> slots_;  // Part of the hash, and the row plus one.
};

}  // namespace

// Among 3 sqrt(n) rows, 4 or 5 pairs are equal if every row has one twin. A value that many rows
// share shows as well.
bool Copies::abound(const Rows& rows) {
  const size_t count = std::min(size_t(3 * std::sqrt(double(rows.count))), 8 + rows.count / 24);
  const size_t spacing = rows.count / std::max<size_t>(count, 1);
  ValueTable table(2 * count);
  RowWords these(rows), those(rows);
  std::minstd_rand random;
  size_t repeats = 0;
  // Each comes with the row after it, since copies often lie side by side.
  size_t adjacent = 0;
  for (size_t i = 0; i < count; ++i) {
    const auto row = uint32_t(i * spacing + random() % (spacing - 1));
    repeats += table.add(row, these, those) != row;
    adjacent += std::memcmp(row_start(rows, row), row_start(rows, row + 1), row_bytes(rows)) == 0;
    if (repeats >= 4 || adjacent > count / 3) return true;
  }
  return false;
}

Copies::Copies(const Rows& rows, const Parallelism& parallelism)
    : starts_(rows.count + 2), members_(rows.count) {
  std::vector<uint32_t> original_of(rows.count);
  ValueTable table(rows.count);
  const size_t cost = row_bytes(rows) + 128;
  parallel_ranges(rows.count, divide_up(1 << 19, cost),
                  parallelism.for_nanoseconds(0.1 * double(rows.count * cost)),
                  [&](size_t begin, size_t end, const Worker&) {
                    RowWords these(rows), those(rows);
                    for (size_t row = begin; row < end; ++row) {
                      original_of[row] = table.add(uint32_t(row), these, those);
                    }
                  });
  const auto for_each_row = [&](auto visit) {
    parallel_ranges(rows.count, 1 << 20, {1, parallelism.check_interrupt},
                    [&](size_t begin, size_t end, const Worker&) {
                      for (size_t row = begin; row < end; ++row) visit(uint32_t(row));
                    });
  };
  // Any of the equal rows may have come first to the table. The lowest becomes the original.
  for_each_row([&](uint32_t row) {
    uint32_t& after_lowest = members_[original_of[row]];
    if (after_lowest == 0) after_lowest = row + 1, originals_.push_back(row);
    original_of[row] = after_lowest - 1;
    ++starts_[original_of[row] + 2];
  });
  // A counting sort. Dealing moves each start up to the next one's, hence the places further on.
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  for_each_row([&](uint32_t row) { members_[starts_[original_of[row] + 1]++] = row; });
}

void CopiesCollector::collect(size_t query, int64_t base, const uint32_t* rows,
                              const double* distances, size_t count) {
  // Only the first k copies of a row can be among the k nearest.
  const size_t most = wanted_ > 0 ? wanted_ : SIZE_MAX;
  double farthest = next_.limit(query);
  originals_.resize(count);
  size_t within = 0, total = 0;
  for (size_t i = 0; i < count; ++i) {
    originals_[within] = {distances[i], rows[i]};
    within += distances[i] <= farthest;
    total += distances[i] <= farthest ? std::min(copies_.count_of(rows[i]), most) : 0;
  }
  const bool in_order = total / 2 > most;
  if (in_order) sort_neighbors(originals_.data(), within);

  const size_t room = std::min<size_t>(total, 4096);
  if (rows_.size() < room) rows_.resize(room), distances_.resize(room);
  size_t waiting = 0;
  const auto deliver = [&] {
    if (waiting > 256) worker_.checkpoint();
    next_.collect(query, base, rows_.data(), distances_.data(), std::exchange(waiting, 0));
  };
  for (size_t i = 0, offered = 0; i < within && originals_[i].distance <= farthest; ++i) {
    const auto original = uint32_t(originals_[i].row);
    const size_t copies = std::min(copies_.count_of(original), most);
    for (size_t first = 0, taken; first < copies; first += taken) {
      if (waiting == room) deliver();
      taken = std::min(copies - first, room - waiting);
      std::copy_n(copies_.of(original) + first, taken, &rows_[waiting]);
      const size_t kept = next_.filter(query, base, &rows_[waiting], taken);
      std::fill_n(&distances_[waiting], kept, originals_[i].distance);
      waiting += kept;
    }
    if (in_order && (offered += copies) >= most) farthest = originals_[i].distance;
  }
  if (waiting > 0) deliver();
}

}  // namespace knn
