// Screen, then confirm: one thread's search of some rows for a block of queries.
//
// Every query starts on the segment's 8-bit codes. One that they cannot serve steps down: to the
// rows of its own cluster, to the float32 screen, and from there to confirming every row. Each step
// resumes where the last one stopped.
#pragma once

#include <optional>

#include "search/all_pairs.hpp"
#include "search/screening.hpp"

namespace knn {

class Searcher {
 public:
  // `wanted` is as for Assignment.
  Searcher(const Kernels& kernels, Metric metric, const Rows& queries, size_t wanted)
      : job_(kernels, metric, queries, wanted), screening_(job_) {}
  Searcher(const Searcher&) = delete;

  // Returns how many of the queries stepped down.
  size_t search(const Part& part, size_t first_query, size_t query_count, Collector& collector,
                const Worker& worker);

 private:
  void search_codes(const ScreenPlan& codes);
  void search_clusters(const ScreenPlan& codes);
  void finish(const Frame& frame, std::vector<Pending>& pending);
  void confirm_all_pairs(const std::vector<Pending>& pending);
  void confirm_each(const std::vector<Pending>& pending);

  Assignment job_;
  Screening screening_;
  std::optional<PairConfirmer> pairs_;
  std::vector<Pending> pending_;
};

}  // namespace knn
