// The contract's one order: by distance, then by row.
#pragma once

#include <cstddef>
#include <cstdint>

namespace knn {

struct Neighbor {
  double distance;
  int64_t row;

  bool operator<(const Neighbor& other) const {
    return (distance < other.distance) | ((distance == other.distance) & (row < other.row));
  }
};

// No distance may be NaN.
void sort_neighbors(Neighbor* neighbors, size_t count);

}  // namespace knn
