// A search of an index, split over threads. Callers bring the collector.
#pragma once

#include <functional>
#include <vector>

#include "search/collector.hpp"
#include "search/segment.hpp"

namespace knn {

// The segments of an index in row order: at least one, all with one metric and column count.
using Segments = std::vector<const Segment*>;

// A block of queries against one slice of the rows. There are several slices only when queries are
// too few to occupy the threads.
struct SearchTask {
  size_t first_query, query_count;
  size_t slice;
  const Worker& worker;
  const std::function<void(Collector&)>& run;
};

// A guess at the time on one core. `wanted` is as for Search.
double search_nanoseconds(const Segments& segments, size_t query_count, size_t wanted);

// The most queries that a thread should search these rows for at a time.
size_t most_block_queries(size_t rows, size_t columns, size_t wanted, size_t threads);

class Search {
 public:
  // Errors call the queries `name`; for_each_task may raise them too. `wanted` is k if only each
  // query's k nearest rows matter, and 0 if all rows within the collector's limits do.
  Search(const Segments& segments, const char* name, const Rows& queries, size_t wanted,
         const Parallelism& parallelism);

  Metric metric() const { return segments_.front()->metric(); }
  size_t rows() const { return rows_; }
  size_t slices() const { return slices_; }
  const Parallelism& team() const { return team_; }

  // `body` makes a collector for its task's queries, passes it to task.run, and stores the result.
  void for_each_task(const std::function<void(const SearchTask&)>& body) const;

 private:
  void check(size_t first, size_t count, const Parallelism& parallelism) const;

  const Segments segments_;
  // The same, with the late trees that suit this search in place of their codes.
  Segments searched_;
  const char* name_;
  Rows queries_;
  size_t wanted_, rows_ = 0, screened_ = 0, slices_ = 1, block_queries_ = 1;
  size_t most_screened_queries_ = 1;
  double largest_ = 0;
  bool checked_ = false;
  Parallelism team_;
};

}  // namespace knn
