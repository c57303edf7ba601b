// Rows of tens of columns often vary in only a few directions, and then a tree beats their codes.
// But it takes as long to build as a thousand queries take to scan. So a segment starts with codes,
// and tries a tree once its searches have cost more than the tree would.
#pragma once

#include <atomic>
#include <memory>

#include "search/rows.hpp"

namespace knn {

class Segment;

// Any number of threads may use it. One builds the tree, and meanwhile the others use the codes.
class LateTree {
 public:
  explicit LateTree(const Segment& coded);
  ~LateTree();

  // Call it once the codes are packed. Until then, and if the rows cannot have a tree, none is
  // tried.
  void allow();

  // For rows that must not be copied into memory.
  void forgo() { state_ = State::settled; }

  // Counts a search toward the tree, and builds that if it is due. Returns the same rows with a
  // tree if this search should walk it, and otherwise null.
  const Segment* for_search(size_t query_count, const Parallelism& parallelism);

  // Whether the codes would serve these queries better, if each makes this many visits.
  bool loses(double visits, size_t query_count) const;

  size_t bytes() const;

 private:
  enum class State { waiting, building, settled };

  bool repays(double visits, size_t query_count, const Parallelism&) const;
  double scan_nanoseconds(size_t query_count) const;
  double walk_nanoseconds(double visits) const;
  void try_building(size_t query_count, const Parallelism& parallelism);

  const Segment& coded_;
  std::atomic<State> state_{State::settled};
  std::atomic<size_t> nanoseconds_spent_{0};
  // Only the builder touches these until the state is `settled`.
  std::unique_ptr<Segment> built_;
  double visits_ = 0;
};

}  // namespace knn
