// With few columns, most rows can be ruled out by where they lie. The tree keeps a copy of the rows
// sorted into small boxes, in place of the 8-bit copy, and a search visits only the boxes in reach.
#pragma once

#include <vector>

#include "search/rows.hpp"

namespace knn {

struct Tree {
  // Whether the rows have so few columns that a tree is sure to beat the screens.
  static bool suits(const Kernels& kernels, const Rows& rows, Metric metric);

  static bool is_narrow(const Rows& rows) {
    return rows.dtype != Dtype::float64 && !rows.normalise;
  }

  // The rows must be finite. `factors` are read only if they normalise.
  Tree(const Kernels& kernels, const Rows& rows, const double* factors,
       const Parallelism& parallelism);

  size_t bytes() const;

  bool narrow;  // The copy is float32, which holds the rows exactly, and not float64.
  // It is always a node. Rows that cannot be normalised have no place in it, so these zero rows are
  // listed in `rows` past its count.
  Branch root;
  Buffer<uint8_t> values;
  Buffer<uint32_t> rows;
  std::vector<Buffer<uint8_t>> slabs;  // Of nodes.
};

}  // namespace knn
