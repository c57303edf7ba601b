// Plain data that crosses between the tree's kernels and their callers.
#pragma once

#include "kernels/types.hpp"

namespace knn {

constexpr size_t tree_fanout = 16, most_leaf_rows = 32, most_tree_columns = 64;

struct TreeNode;

// A branch with no node is a leaf: places [begin, begin + count) of the sorted rows, stored by
// column. Only equal rows make a leaf of over most_leaf_rows. They are in rising order of row, and
// their box is all that is stored of their values.
struct Branch {
  uint32_t begin, count;
  TreeNode* node;
};

// Its boxes follow it in memory: for each column, the branches' lows and then their highs. Unused
// boxes are empty, and so infinitely far.
struct TreeNode {
  Branch branches[tree_fanout];
};

constexpr size_t node_column_bytes = 2 * tree_fanout * sizeof(double);

// Some rows, stored by column. Both arrays have most_leaf_rows more places.
struct Group {
  void* values;
  uint32_t* rows;
  size_t count, columns;
};

// The lower rows are those at or below `value` in `column`.
struct Cut {
  double value;
  uint32_t column, lower_rows;
};

// What is the same for all queries of a walk.
struct Walk {
  size_t columns;
  const void* values;  // Both have most_leaf_rows more places.
  const uint32_t* rows;
  bool large;     // The tree does not stay in the second-level cache.
  size_t wanted;  // As for Search.
  size_t full;    // The size at which a list must be shortened.
};

// One query's state in a walk, with the rows that have been within its limit.
struct Reach {
  const double* query;
  double limit;  // On sums. The largest float64 stands for none, so no empty box is within it.
  double* sums;
  uint32_t* rows;
  uint32_t size;
  uint32_t due;  // The size at which lowering the limit repays the work.
};

// Each list of a reach needs this much room past `full`: one leaf and one vector.
constexpr size_t reach_headroom = most_leaf_rows + 16;

// No sum that finishes at the same distance as s is above s * tie_ratio + tie_floor.
constexpr double tie_ratio = 1 + 0x1p-50, tie_floor = 0x1p-1020;

struct Visit {
  Reach* reach;
  const Branch* branch;
};

// For each box of a visited node, a sum that none of its rows is below; or infinity once picked.
struct Opened {
  double sums[tree_fanout];
};

struct Picked {
  size_t count;
  bool some_left;
};

}  // namespace knn
