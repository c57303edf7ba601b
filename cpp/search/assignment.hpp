// What one thread has in hand: some rows, some queries, and where their distances go.
#pragma once

#include <vector>

#include "search/batch.hpp"
#include "search/route.hpp"

namespace knn {

// Screened rows [begin, end) of a segment whose first row is `base` in the index. `begin` is a
// multiple of 64.
struct Part {
  const Segment* segment;
  int64_t base;
  size_t begin, end;
  // If not null, row begin + i also wants every query within row_limits[i] of it. The segment must
  // have no copies, and the search must be one by limits alone.
  const double* row_limits = nullptr;
};

// A query that still has rows to see.
struct Pending {
  size_t query;
  size_t resume = 0;  // Every position before this one is settled.
  // No row of use is beyond this limit of the 8-bit screen, in the segment's frame.
  float limit = __builtin_inff();
};

struct Assignment {
  // `wanted` is k if only each query's k nearest rows matter, and 0 if all within its limit do.
  Assignment(const Kernels& kernels, Metric metric, const Rows& queries, size_t wanted)
      : kernels(kernels),
        metric(metric),
        queries(queries),
        wanted(wanted),
        batch(kernels, metric, queries) {}

  // How many rows are left to the queries in hand.
  size_t row_count() const { return candidates ? candidates->size() : route.length(); }

  size_t earliest_resume(const std::vector<Pending>& pending) const;

  // Lists up to `count` rows from `position` on, and returns the next position.
  size_t gather(size_t position, size_t count);
  size_t gathered_before(size_t position) const;

  // Takes `count` rows from batch.next_rows().
  void add_to_batch(size_t query, size_t count);
  void confirm_batch();

  const Kernels& kernels;
  const Metric metric;
  const Rows queries;
  const size_t wanted;
  Batch batch;

  Part part = {};
  Collector* collector = nullptr;
  const Worker* worker = nullptr;
  Route route;
  // If not null, the only positions that matter, in rising order.
  const std::vector<uint32_t>* candidates = nullptr;
  std::vector<uint32_t> gathered_positions, gathered_rows;
};

}  // namespace knn
