// Some stored rows and their 8-bit copy or tree. An index is a list of segments. A segment never
// changes, except that it may gain a late tree, and any number of threads may search it.
#pragma once

#include <optional>
#include <vector>

#include "search/copies.hpp"
#include "search/frame.hpp"
#include "search/late_tree.hpp"
#include "search/tree.hpp"

namespace knn {

class Segment {
 public:
  static constexpr size_t max_rows = size_t{1} << 31;

  // Checks and packs `rows`, which errors call `name`. If `copy` is not null, the rows are copied
  // there on the way, in C order, and the segment reads the copy. Whichever it reads must outlive
  // it.
  Segment(const char* name, const Rows& rows, uint8_t* copy, Metric metric,
          const Parallelism& parallelism, bool needs_tree = false);

  const Kernels& kernels() const { return kernels_; }
  Metric metric() const { return metric_; }
  const Rows& rows() const { return rows_; }
  Frame frame() const { return frame_.view(); }
  double largest() const { return largest_; }
  // No value of a row is larger than this in the frame.
  double reach() const { return reach_; }
  const double* factors() const { return factors_.data(); }
  // Null if the rows have a tree, are too few to repay a screen, or are too wide for one.
  const uint8_t* panels() const { return panels_.data(); }
  const std::optional<Tree>& tree() const { return tree_; }
  LateTree& late_tree() const { return late_tree_; }
  const std::optional<Copies>& copies() const { return copies_; }
  // The rows that a screen sees: all, or one for each value. Only these have factors.
  size_t screened_rows() const { return copies_ ? copies_->originals().size() : rows_.count; }
  const uint32_t* originals() const { return copies_ ? copies_->originals().data() : nullptr; }
  // Not counting the rows.
  size_t bytes() const {
    return panels_.bytes() + factors_.bytes() + (tree_ ? tree_->bytes() : 0) +
           (copies_ ? copies_->bytes() : 0) + late_tree_.bytes();
  }

 private:
  Extent pack(const Rows* copied_from, const Parallelism& parallelism);
  void copy_rows(const Rows& from, size_t begin, size_t end);

  const Kernels& kernels_;
  Metric metric_;
  Rows rows_;
  OwnedFrame frame_;
  double largest_ = 0, reach_ = 0;
  Buffer<double> factors_;
  Buffer<uint8_t> panels_;
  std::optional<Tree> tree_;
  std::optional<Copies> copies_;
  mutable LateTree late_tree_{*this};
};

}  // namespace knn
