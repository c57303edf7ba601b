#include "search/screening.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace knn {
namespace {

// Rows that are packed on the way stay in the cache while a block reads them again and again.
constexpr size_t packed_bytes = 128 << 10, most_opening_packed_bytes = 2 << 20;

// Wider rows have wider bounds, and cost more to confirm early.
size_t shortlist_capacity(size_t rows, size_t columns, size_t wanted) {
  const size_t width = std::min<size_t>(columns, 4096);
  return std::min(rows + 1, (wanted > 0 ? 384 : 1280) + width / 2 + wanted * (4 + width / 96));
}

size_t shortlist_stride(size_t capacity) {
  return round_up(capacity + shortlist_headroom, 32) + 16;
}

// Enough that few later rows pass the gate, and few enough to stay in the cache.
size_t opening_rows(size_t left, size_t wanted, size_t row_bytes, bool packs) {
  const size_t most = std::min({384 + 64 * wanted, std::clamp<size_t>(8 * wanted, 4096, 16384),
                                std::max((size_t{1} << 20) / row_bytes, 4 * wanted)});
  const size_t rows = left < most * 3 / 2 ? left : most;
  return round_up(packs ? std::min(rows, most_opening_packed_bytes / row_bytes + 1) : rows, 64);
}

// The bounds of a group of queries. Wide rows need a large group to share the fetching of codes.
size_t opening_bytes(size_t columns) {
  return std::clamp<size_t>(columns << 9, 24 << 10, 384 << 10);
}

// The limit is the k-th upper bound. The k-th exact distance will be about half a bound's width
// below it, and rows with lower bounds under that must be confirmed.
bool likely_needed(const Shortlist& list, size_t i) {
  return list.lower[i] + list.upper[i] <= 2 * list.limit;
}

}  // namespace

size_t Screening::bytes_per_query(size_t rows, size_t columns, size_t wanted) {
  const size_t capacity = shortlist_capacity(rows, columns, wanted);
  return 12 * shortlist_stride(capacity) + Batch::bytes_per_pair * capacity / 4 + 6 * columns;
}

void Screening::run(const ScreenPlan& plan, std::vector<Pending>& pending) {
  start(plan, pending.data(), pending.size());
  const size_t length = job_.route.length();
  size_t position =
      job_.earliest_resume(pending) / plan.screen->panel_rows * plan.screen->panel_rows;
  if (wanted_ > 0 && open_ > 0 && std::isinf(job_.collector->limit(pending[0].query))) {
    position = open(position);
  }
  if (position < length) {
    scan_rest(position, [&](size_t slot, size_t seen) { review(slot, seen); });
    for (size_t slot = 0; slot < progress_.size(); ++slot) review(slot, length);
  }
  settle(0, progress_.size());
  pending.clear();
  for (const Progress& progress : progress_) {
    if (progress.stepped_down) pending.push_back(progress);
  }
}

bool Screening::find_within(const ScreenPlan& plan, size_t query, float limit, size_t most,
                            std::vector<uint32_t>& positions) {
  const Pending alone = {query};
  start(plan, &alone, 1, false);
  Shortlist& list = shortlists_[0];
  plan.screen->tighten(list, limit);
  list.due = uint32_t(capacity_);
  positions.clear();
  const auto drain = [&](size_t, size_t) {
    positions.insert(positions.end(), list.positions, list.positions + list.size);
    list.size = 0;
    if (positions.size() > most) step_down(0);
  };
  scan_rest(0, drain);
  drain(0, 0);
  return open_ > 0;
}

void Screening::start(const ScreenPlan& plan, const Pending* pending, size_t count,
                      bool with_limits) {
  plan_ = plan;
  const size_t columns = job_.queries.columns;
  capacity_ = shortlist_capacity(job_.row_count(), columns, wanted_);
  const size_t stride = shortlist_stride(capacity_),
               query_bytes = plan.screen->query_bytes(columns);
  float* bounds = bounds_.reserve(2 * count * stride);
  uint32_t* positions = positions_.reserve(count * stride);
  uint8_t* packed = packed_queries_.reserve(count * query_bytes);
  // Queries need only a working row.
  void* scratch = scratch_.reserve(plan.panels ? 8 * padded_columns(columns)
                                               : job_.kernels.scratch_bytes(columns));
  due_.reserve(count + 1);
  shortlists_.resize(count), progress_.resize(count);
  open_ = count;
  for (size_t slot = 0; slot < count; ++slot) {
    const size_t query = pending[slot].query;
    progress_[slot] = {pending[slot]};
    Shortlist& list = shortlists_[slot];
    list.lower = bounds + 2 * slot * stride;
    list.upper = list.lower + stride;
    list.positions = positions + slot * stride;
    list.due = uint32_t(std::min(capacity_, wanted_ > 0 ? 2 * wanted_ + 16 : 128));
    if (!plan.screen->pack_query(job_.queries, query, plan.frame, packed + slot * query_bytes, list,
                                 scratch)) {
      list.terms = {};
      std::fill_n(packed + slot * query_bytes, query_bytes, 0);
      step_down(slot);
    } else if (with_limits && job_.collector->limit(query) < INFINITY) {
      adopt_limit(slot);
    }
  }
}

// The scan of up to `most` rows from `position` on, which it moves past them.
Scan Screening::next_stretch(size_t& position, size_t most) {
  const ScreenKernels& screen = *plan_.screen;
  const size_t columns = job_.queries.columns, panel_bytes = screen.panel_bytes(columns);
  Scan scan = {};
  scan.columns = columns;
  scan.queries = packed_queries_.data(), scan.query_stride = screen.query_bytes(columns);
  scan.query_count = progress_.size();
  scan.shortlists = shortlists_.data(), scan.due = due_.data();
  if (plan_.panels) {
    scan.panels = plan_.panels + job_.route.place(position) / screen.panel_rows * panel_bytes;
    scan.first_position = uint32_t(position);
    scan.rows = std::min(job_.route.chunk_end(position) - position, most);
    position += scan.rows;
  } else {
    position = job_.gather(position, most);
    scan.rows = job_.gathered_rows.size();
    uint8_t* packed = packed_rows_.reserve(divide_up(scan.rows, screen.panel_rows) * panel_bytes);
    screen.pack_rows(job_.part.segment->rows(), job_.gathered_rows.data(), scan.rows, plan_.frame,
                     packed, nullptr, scratch_.data());
    job_.gathered_positions.resize(round_up(scan.rows, screen.panel_rows));
    scan.panels = packed, scan.positions = job_.gathered_positions.data();
  }
  if (const Part& part = job_.part; part.row_limits) {
    float* limits = row_limits_.reserve(round_up(scan.rows, screen.panel_rows));
    for (size_t i = 0; i < scan.rows; ++i) {
      const size_t row =
          job_.route.row(scan.positions ? scan.positions[i] : scan.first_position + i);
      limits[i] = job_.metric.screen_limit(part.row_limits[row - part.begin], plan_.frame.unit);
    }
    std::fill(limits + scan.rows, limits + round_up(scan.rows, screen.panel_rows), 0);
    scan.row_limits = limits;
  }
  return scan;
}

// With no limit, every row would pass the gate and most would be dropped again. So a few queries at
// a time get the bounds of all the first rows, and list only those within the limit that they give.
// Returns the position after these rows.
size_t Screening::open(size_t position) {
  const Kernels& kernels = job_.kernels;
  const size_t most = opening_rows(
      std::min(job_.route.length() - position, job_.row_count()), wanted_,
      plan_.screen->panel_bytes(job_.queries.columns) / plan_.screen->panel_rows, !plan_.panels);
  uint32_t* positions = opening_positions_.reserve(most);
  size_t size = 0;
  for (stretches_.clear(); size < most && position < job_.route.length();) {
    const Scan& scan = stretches_.emplace_back(next_stretch(position, most - size));
    if (scan.positions) {
      std::copy_n(scan.positions, scan.rows, positions + size);
    } else {
      std::iota(positions + size, positions + size + scan.rows, scan.first_position);
    }
    size += scan.rows;
  }

  const size_t stride = shortlist_stride(size);
  const size_t tiles = std::max<size_t>(
      opening_bytes(job_.queries.columns) / (8 * stride * kernels.tile_queries), 1);
  const size_t group = std::min(tiles * kernels.tile_queries, progress_.size());
  float* scratch = opening_bounds_.reserve((2 * group + 1) * stride);
  for (size_t first = 0; first < progress_.size(); first += group) {
    job_.worker->checkpoint();
    const size_t end = std::min(first + group, progress_.size());
    float* bounds = scratch + stride;
    for (Scan scan : stretches_) {
      scan.queries += first * scan.query_stride, scan.shortlists += first;
      scan.query_count = end - first;
      scan.opening = bounds, scan.opening_stride = stride;
      bounds += plan_.screen->scan(scan);
    }
    for (size_t slot = first; slot < end; ++slot) {
      if (progress_[slot].stepped_down) continue;
      float* lower = scratch + (2 * (slot - first) + 1) * stride;
      const Opening opening = {lower, lower + stride, positions, size};
      Shortlist& list = shortlists_[slot];
      lower_limit(slot, kernels.opening_limit(opening, wanted_, list.limit, scratch));
      for (size_t place = 0; place < size && !progress_[slot].stepped_down;) {
        list.due = uint32_t(capacity_);
        place = kernels.list_opening(opening, place, list);
        const size_t seen = place < size ? positions[place] : position;
        review(slot, seen);
      }
    }
    // If the screen has failed nearly all queries so far, the rest need not try.
    if (end >= 12 && progress_.size() - open_ >= end * 7 / 8) {
      for (size_t slot = end; slot < progress_.size(); ++slot) step_down(slot);
      break;
    }
  }
  return position;
}

// Lists the survivors from `position` on. Calls on_due(slot, seen) for a shortlist that is due
// after `seen` positions.
template <class OnDue>
void Screening::scan_rest(size_t position, OnDue on_due) {
  const ScreenKernels& screen = *plan_.screen;
  const size_t panel_bytes = screen.panel_bytes(job_.queries.columns);
  const size_t most =
      plan_.panels ? Route::chunk_rows : divide_up(packed_bytes, panel_bytes) * screen.panel_rows;
  while (position < job_.route.length() && open_ > 0) {
    job_.worker->checkpoint();
    for (Scan scan = next_stretch(position, most); scan.rows > 0 && open_ > 0;) {
      const size_t done = screen.scan(scan);
      scan.rows -= done;
      scan.panels += done / screen.panel_rows * panel_bytes;
      scan.first_position += uint32_t(done);
      if (scan.positions) scan.positions += done;
      if (scan.row_limits) scan.row_limits += done;
      const size_t seen = scan.rows == 0   ? position
                          : scan.positions ? *scan.positions
                                           : scan.first_position;
      for (size_t i = 0; i < scan.due_count; ++i) on_due(scan.due[i], seen);
    }
  }
}

// Prunes a shortlist after `seen` positions, and then steps down, makes room, or goes on.
void Screening::review(size_t slot, size_t seen) {
  Progress& progress = progress_[slot];
  Shortlist& list = shortlists_[slot];
  if (progress.stepped_down) return;
  if (wanted_ > 0 && list.size > wanted_ + spare_rows_) {
    const size_t surplus = wanted_ / (seen < job_.route.length() ? 8 : 32);
    lower_limit(slot, job_.kernels.kth_least(list.upper, list.size, wanted_, surplus, list.limit));
  }

  // Survivors thin out as the limit falls, so the early part of the route is allowed more of them
  // than its share, and some multiple of k besides.
  const double length = double(job_.row_count()),
               share = double(seen) / double(job_.route.length());
  const double allowed = 8 + double(2 * wanted_ + 32) * (1 - share) +
                         std::sqrt(share) * length / plan_.rows_per_confirm;
  if (is_blind(list, share * length)) return step_down(slot);
  const bool crowded =
      list.size > capacity_ * 3 / 4 && seen < job_.route.length() && capacity_ <= job_.row_count();
  if (crowded || double(progress.wasted + list.size) > allowed + double(wanted_)) {
    size_t doubtful = 0;
    for (size_t i = 0; i < list.size; ++i) {
      doubtful += progress.exact_limit ? list.upper[i] > list.limit : likely_needed(list, i);
    }
    doubtful -= std::min(doubtful, wanted_);
    const bool hopeless = crowded && double(doubtful) * plan_.rows_per_confirm > 3 * share * length;
    if (hopeless || double(progress.wasted + doubtful) > allowed) return step_down(slot);
    if (crowded) {
      settle(slot, slot + 1);
      adopt_limit(slot);
      progress.wasted += doubtful;
      progress.resume = std::max(progress.resume, seen);
    }
  }
  list.due = uint32_t(std::min(capacity_, list.size + std::max<size_t>(list.size * 3 / 4, 16)));
}

bool Screening::is_blind(const Shortlist& list, double rows_seen) const {
  const auto too_many = [&](size_t count) {
    return count > 2 * wanted_ + 32 &&
           double(count - wanted_) * plan_.rows_per_blind_confirm > rows_seen;
  };
  const auto no_bound = [](float lower) { return lower <= 0; };
  return too_many(list.size) &&
         too_many(size_t(std::count_if(list.lower, list.lower + list.size, no_bound)));
}

void Screening::step_down(size_t slot) {
  Progress& progress = progress_[slot];
  if (progress.stepped_down) return;
  progress.stepped_down = true, --open_;
  if (plan_.panels) progress.limit = std::min(progress.limit, shortlists_[slot].limit);
  plan_.screen->tighten(shortlists_[slot], -INFINITY);
}

void Screening::lower_limit(size_t slot, float kth_upper) {
  if (kth_upper == shortlists_[slot].limit) return;
  progress_[slot].exact_limit = false;
  plan_.screen->tighten(shortlists_[slot], kth_upper);
}

// Confirms the likely rows first. The exact limit that they give spares most of the others.
void Screening::settle(size_t first_slot, size_t end_slot) {
  size_t listed = 0;
  for (size_t slot = first_slot; slot < end_slot; ++slot) listed += shortlists_[slot].size;
  const size_t few = wanted_ + (2 + wanted_ / 16) * spare_rows_;
  if (wanted_ > 0 && listed > few * (end_slot - first_slot)) {
    sweep(first_slot, end_slot, true);
    for (size_t slot = first_slot; slot < end_slot; ++slot) adopt_limit(slot);
  }
  sweep(first_slot, end_slot, false);
  for (size_t slot = first_slot; slot < end_slot; ++slot) shortlists_[slot].size = 0;
}

// Confirms listed rows, and marks them to be dropped.
void Screening::sweep(size_t first_slot, size_t end_slot, bool likely_only) {
  size_t listed = 0;
  for (size_t slot = first_slot; slot < end_slot; ++slot) listed += shortlists_[slot].size;
  job_.batch.start(listed);
  for (size_t slot = first_slot; slot < end_slot; ++slot) {
    const Shortlist list = shortlists_[slot];
    const size_t resume = progress_[slot].resume;
    uint32_t* rows = job_.batch.next_rows();
    size_t count = 0;
    if (likely_only || resume > 0) {
      for (size_t i = 0; i < list.size; ++i) {
        const bool taken = likely_needed(list, i) | !likely_only;
        rows[count] = list.positions[i];
        count += taken & (list.positions[i] >= resume);
        constexpr float mark[] = {0, INFINITY};
        list.lower[i] += mark[taken];
      }
    } else {
      count = size_t(std::copy_n(list.positions, list.size, rows) - rows);
    }
    job_.route.to_rows(rows, count);
    job_.add_to_batch(progress_[slot].query, count);
  }
  job_.confirm_batch();
}

void Screening::adopt_limit(size_t slot) {
  const double limit = job_.collector->limit(progress_[slot].query);
  plan_.screen->tighten(shortlists_[slot], job_.metric.screen_limit(limit, plan_.frame.unit));
  progress_[slot].exact_limit = true;
}

}  // namespace knn
