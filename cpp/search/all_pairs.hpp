// Confirming every pair of some queries and some rows.
#pragma once

#include <vector>

#include "search/rows.hpp"

namespace knn {

// Both sides are widened to float64 once and share a register tile, which is twice as fast as
// confirming each pair from the stored rows.
class PairConfirmer {
 public:
  static constexpr size_t fewest_queries = 4;

  PairConfirmer(const Kernels& kernels, Metric metric, size_t columns);

  // How many of each to load at a time.
  size_t most_queries() const { return most_queries_; }
  size_t most_rows() const { return most_rows_; }

  void load_queries(const Rows& queries, const size_t* listed, size_t count);
  // `factors` are those of all `rows`. They and `listed` must stay as they are until the next call.
  void load_rows(const Rows& rows, const double* factors, const uint32_t* listed, size_t count);

  // From the query in this place to each loaded row. Ask for the places in rising order.
  const double* distances(size_t place);

 private:
  const Kernels& kernels_;
  const Metric metric_;
  const size_t columns_, stride_, most_queries_, most_rows_;
  Buffer<double> queries_, rows_, partial_sums_, totals_;
  std::vector<bool> zero_queries_;
  const double* factors_ = nullptr;
  const uint32_t* listed_ = nullptr;
  size_t row_count_ = 0, summed_queries_ = 0;
};

}  // namespace knn
