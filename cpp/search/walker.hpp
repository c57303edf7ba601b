// One thread's search of a segment's tree. A single query would wait for each of its steps and
// mispredict most, so a group of queries takes each step together.
#pragma once

#include <vector>

#include "search/collector.hpp"
#include "search/segment.hpp"

namespace knn {

class Walker {
 public:
  // `wanted` is as for Search. No block has over `block_queries`.
  Walker(const Rows& queries, size_t wanted, size_t block_queries);

  // Returns how many visits it made to nodes and leaves.
  size_t search(const Segment& segment, int64_t base, size_t first_query, size_t query_count,
                Collector& collector, const Worker& worker);

 private:
  // A batch of visits to nodes of one depth.
  struct Level {
    Buffer<Visit> visits;
    Buffer<Opened> opened;
    Buffer<uint32_t> places;
  };

  void search_group(size_t count);
  size_t batch_at(size_t depth) const;
  Visit* visits_at(size_t depth);
  void open(size_t depth, size_t count, bool nearest_first);
  void scan(size_t count);
  // Null `rows` stands for the rows from 0 on.
  void list_equal_rows(Reach& reach, const uint32_t* rows, size_t count, double sum);
  void tighten(Reach* reach) { kernels_->tighten(&reach, 1, wanted_); }
  void make_room(Reach& reach);
  void ask_limit(Reach& reach);
  void deliver(Reach& reach);
  size_t query_of(const Reach& reach) const {
    return first_query_ + size_t(&reach - reaches_.data());
  }

  const Rows queries_;
  const size_t wanted_, full_, room_, batch_;
  std::vector<Level> levels_;
  Buffer<Visit> leaves_;
  Buffer<Reach> reaches_;
  Buffer<Reach*> due_;
  Buffer<double> working_, sums_;
  Buffer<uint32_t> rows_, masks_, filtered_;
  size_t visits_ = 0, unchecked_visits_ = 0;

  // Of the search under way.
  const Segment* segment_;
  const WalkKernels* kernels_;
  Walk walk_;
  int64_t base_;
  size_t first_query_;
  Collector* collector_;
  const Worker* worker_;
};

}  // namespace knn
