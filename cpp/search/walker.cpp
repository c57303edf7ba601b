#include "search/walker.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <utility>

namespace knn {
namespace {

constexpr size_t vector_room = 16;
constexpr double zero_row_sum = 2;  // Under cosine, a zero row is at distance 1 from everything.

}  // namespace

Walker::Walker(const Rows& queries, size_t wanted, size_t block_queries)
    : queries_(queries),
      wanted_(wanted),
      full_(wanted > 0 ? 2 * wanted + 2 * most_leaf_rows : 256),
      room_(round_up(full_ + reach_headroom, 32) + 16),  // Lists start in different cache sets.
      batch_(std::max<size_t>(block_queries, 32)) {
  leaves_.reserve(batch_), due_.reserve(batch_), masks_.reserve(batch_ + vector_room),
      filtered_.reserve(room_);
}

size_t Walker::search(const Segment& segment, int64_t base, size_t first_query, size_t query_count,
                      Collector& collector, const Worker& worker) {
  const Tree& tree = *segment.tree();
  const bool large = tree.values.bytes() > 512 << 10;
  segment_ = &segment, base_ = base, collector_ = &collector, worker_ = &worker;
  kernels_ = &segment.kernels().formulas[segment.metric().formula].walk;
  walk_ = {queries_.columns, tree.values.data(), tree.rows.data(), large, wanted_, full_};
  // A small group stays in the nearest cache. A large one shares the fetching of nodes and leaves.
  const size_t group = std::max<size_t>((large ? 3 << 17 : 1 << 14) / room_, 1);
  const size_t end = first_query + query_count;
  visits_ = query_count;  // To the root.
  for (first_query_ = first_query; first_query_ < end; first_query_ += group) {
    search_group(std::min(group, end - first_query_));
  }
  return visits_;
}

void Walker::search_group(size_t count) {
  const Tree& tree = *segment_->tree();
  const size_t width = padded_columns(queries_.columns), rows = segment_->rows().count;
  working_.reserve(count * width), sums_.reserve(count * room_), rows_.reserve(count * room_);
  Reach* reaches = reaches_.reserve(count);
  Visit* visits = visits_at(0);
  size_t walking = 0;
  for (size_t i = 0; i < count; ++i) {
    double* query = working_.data() + i * width;
    Reach& reach = reaches[i] = {query,
                                 DBL_MAX,
                                 sums_.data() + i * room_,
                                 rows_.data() + i * room_,
                                 0,
                                 uint32_t(wanted_ > 1 ? wanted_ : full_)};
    ask_limit(reach);
    if (segment_->kernels().load_row(queries_, first_query_ + i, query).factor == 0) {
      list_equal_rows(reach, nullptr, rows, zero_row_sum);
      continue;
    }
    if (tree.root.count < rows) {
      list_equal_rows(reach, walk_.rows + tree.root.count, rows - tree.root.count, zero_row_sum);
    }
    visits[walking++] = {&reach, &tree.root};
  }
  open(0, walking, wanted_ > 0);
  size_t due = 0;
  for (size_t i = 0; wanted_ > 0 && i < count; ++i) {
    due_.data()[due] = &reaches[i];
    due += reaches[i].size > wanted_ + wanted_ / 8 + 1;
  }
  kernels_->tighten(due_.data(), due, wanted_);
  for (size_t i = 0; i < count; ++i) deliver(reaches[i]);
}

// Sparse columns make a tree tens of nodes deep, and each depth keeps a batch.
size_t Walker::batch_at(size_t depth) const {
  return depth < 8 ? batch_ : std::min<size_t>(batch_, 128);
}

Visit* Walker::visits_at(size_t depth) {
  if (depth == levels_.size()) levels_.emplace_back();
  return levels_[depth].visits.reserve(batch_at(depth));
}

// A query first goes down its nearest branches. They give a limit that rules out nearly as much as
// the last one will, so other branches are taken in the order that suits the cache.
void Walker::open(size_t depth, size_t count, bool nearest_first) {
  if ((unchecked_visits_ += count) > 4096) unchecked_visits_ = 0, worker_->checkpoint();
  const size_t batch = batch_at(depth), next_batch = batch_at(depth + 1);
  const Visit* visits = visits_at(depth);
  Visit *nodes = visits_at(depth + 1), *leaves = leaves_.data();
  Opened* opened = levels_[depth].opened.reserve(batch);
  uint32_t* places = levels_[depth].places.reserve(batch * tree_fanout + vector_room);
  kernels_->open(walk_, visits, count, opened);
  for (Picked picked = {0, true}; picked.some_left; nearest_first = false) {
    picked = kernels_->pick(visits, count, opened, nearest_first, masks_.data(), places);
    for (size_t first = 0; first < picked.count; first += next_batch) {
      size_t node_count = 0, leaf_count = 0;
      for (size_t i = first, end = std::min(first + next_batch, picked.count); i < end; ++i) {
        const size_t visit = places[i] / tree_fanout, slot = places[i] % tree_fanout;
        Reach* reach = visits[visit].reach;
        const Branch& branch = visits[visit].branch->node->branches[slot];
        const double sum = std::exchange(opened[visit].sums[slot], INFINITY);
        if (branch.count > most_leaf_rows) {
          list_equal_rows(*reach, walk_.rows + branch.begin, branch.count, sum);
          continue;
        }
        const bool within = sum <= reach->limit, is_node = branch.node;
        nodes[node_count] = leaves[leaf_count] = {reach, &branch};
        node_count += within & is_node, leaf_count += within & !is_node;
      }
      visits_ += node_count + leaf_count;
      scan(leaf_count);
      if (node_count > 0) open(depth + 1, node_count, nearest_first);
    }
  }
}

void Walker::scan(size_t count) {
  const Visit* leaves = leaves_.data();
  const auto scan_leaves = segment_->tree()->narrow ? kernels_->scan32 : kernels_->scan64;
  for (size_t done = 0; done < count;) {
    done += scan_leaves(walk_, leaves + done, count - done);
    if (Reach& last = *leaves[done - 1].reach; last.size >= full_) make_room(last);
  }
  size_t due = 0;
  for (size_t i = 0; wanted_ > 1 && i < count; ++i) {
    Reach* reach = due_.data()[due] = leaves[i].reach;
    const bool is_due = reach->size >= reach->due;
    due += is_due, reach->due += uint32_t(is_due * room_);  // So that it is listed once.
  }
  kernels_->tighten(due_.data(), due, wanted_);
}

void Walker::list_equal_rows(Reach& reach, const uint32_t* rows, size_t count, double sum) {
  if (sum > reach.limit) return;
  const bool enough = wanted_ > 0 && wanted_ <= count;
  if (enough) count = wanted_, reach.limit = std::min(reach.limit, sum * tie_ratio + tie_floor);
  for (size_t i = 0; i < count; ++i) {
    reach.sums[reach.size] = sum, reach.rows[reach.size] = rows ? rows[i] : uint32_t(i);
    if (++reach.size >= full_) make_room(reach);
  }
  if (!enough && reach.size >= reach.due) tighten(&reach);
}

// Only the collector can decide ties, and keep any number of rows.
void Walker::make_room(Reach& reach) {
  if (wanted_ > 0) tighten(&reach);
  if (reach.size < full_ * 3 / 4) return;
  worker_->checkpoint();
  deliver(reach);
  ask_limit(reach);
}

void Walker::ask_limit(Reach& reach) {
  const double distance = collector_->limit(query_of(reach));
  reach.limit = std::min(reach.limit, segment_->metric().sum_limit(distance));
}

void Walker::deliver(Reach& reach) {
  const size_t query = query_of(reach), count = std::exchange(reach.size, 0);
  uint32_t* rows = reach.rows;
  size_t kept = count;
  if (wanted_ == 0) {
    rows = filtered_.data();
    std::copy_n(reach.rows, count, rows);
    kept = collector_->filter(query, base_, rows, count);
  }
  for (size_t from = 0, to = 0; kept < count && to < kept; ++from) {
    reach.sums[to] = reach.sums[from];
    to += reach.rows[from] == rows[to];
  }
  if (kept == 0) return;
  segment_->metric().finish_sums(reach.sums, kept);
  collector_->collect(query, base_, rows, reach.sums, kept);
}

}  // namespace knn
