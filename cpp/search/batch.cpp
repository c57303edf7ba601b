#include "search/batch.hpp"

#include <algorithm>

namespace knn {
namespace {

constexpr size_t shared_row_bytes = 512;  // Narrower rows are as quick to fetch again.
constexpr size_t cached_bytes = 1 << 20;  // So are rows that all stay in the cache.
constexpr size_t query_band_bytes = 512 << 10;
constexpr size_t pairs_at_a_time = 16384;

}  // namespace

void Batch::start(size_t most_pairs) {
  rows_.reserve(round_up(most_pairs + 1, 4096));
  entries_.clear();
  pairs_ = 0;
}

void Batch::add(size_t query, size_t count) {
  if (count > 0) entries_.push_back({query, pairs_, count});
  pairs_ += count;
}

void Batch::confirm(const Segment& segment, int64_t base, size_t begin, size_t end,
                    Collector& collector, const Worker& worker) {
  const size_t bytes = row_bytes(segment.rows());
  const bool by_row = !confirms_in_integers(queries_, segment.rows()) &&
                      bytes >= shared_row_bytes && bytes * (end - begin) > cached_bytes &&
                      entries_.size() >= 8 && pairs_ >= (end - begin) / 8 && pairs_ < UINT32_MAX &&
                      group_by_row(begin, end);
  if (by_row) confirm_by_row(segment, worker);
  for (size_t slot = 0; slot < entries_.size(); ++slot) {
    const Entry& entry = entries_[slot];
    const uint32_t* rows = rows_.data() + entry.first_pair;
    const double* distances;
    if (by_row) {
      double* sums = distances_.reserve(round_up(entry.count, 1024));
      const uint32_t* places = places_.data() + entry.first_pair;
      for (size_t i = 0; i < entry.count; ++i) sums[i] = totals_.data()[places[i]];
      const bool zero_query = queries_.normalise && query_factors_.data()[slot] == 0;
      finish_distances(segment.metric(), zero_query, segment.factors(), rows, entry.count, sums);
      distances = sums;
    } else {
      if (entry.count * queries_.columns > 1 << 13) worker.checkpoint();
      distances =
          confirmer_.distances(entry.query, segment.rows(), segment.factors(), rows, entry.count);
    }
    collector.collect(entry.query, base, rows, distances, entry.count);
  }
}

// A counting sort of the pairs. Returns false if too few of them share a row.
bool Batch::group_by_row(size_t begin, size_t end) {
  const uint32_t* rows = rows_.data();
  next_of_row_.assign(end - begin, 0);
  for (size_t pair = 0; pair < pairs_; ++pair) ++next_of_row_[rows[pair] - begin];
  distinct_rows_.resize(pairs_ + 1), starts_.resize(pairs_ + 1);
  size_t distinct = 0;
  for (uint32_t row = 0, start = 0; row < end - begin; ++row) {
    const uint32_t count = next_of_row_[row];
    distinct_rows_[distinct] = uint32_t(begin + row);
    starts_[distinct] = next_of_row_[row] = start;
    distinct += count > 0, start += count;
  }
  if (pairs_ < distinct * 3 / 2) return false;
  distinct_rows_.resize(distinct);
  starts_[distinct] = uint32_t(pairs_);

  uint32_t* slots = slots_.reserve(round_up(pairs_, 4096));
  uint32_t* places = places_.reserve(round_up(pairs_, 4096));
  for (size_t slot = 0; slot < entries_.size(); ++slot) {
    const Entry& entry = entries_[slot];
    for (size_t pair = entry.first_pair; pair < entry.first_pair + entry.count; ++pair) {
      const uint32_t sorted = next_of_row_[rows[pair] - begin]++;
      slots[sorted] = uint32_t(slot), places[pair] = sorted;
    }
  }
  return true;
}

void Batch::confirm_by_row(const Segment& segment, const Worker& worker) {
  const Kernels& kernels = segment.kernels();
  // An odd number of cache lines spreads the queries' bands over the cache.
  const size_t columns = queries_.columns, stride = round_up(row_bytes(queries_), 128) + 64;
  uint8_t* copies = copied_queries_.reserve(entries_.size() * stride);
  double* factors = query_factors_.reserve(entries_.size());
  double* partial_sums = partial_sums_.reserve(
      std::max((pairs_at_a_time + entries_.size()) * column_group, padded_columns(columns)));
  for (size_t slot = 0; slot < entries_.size(); ++slot) {
    const size_t query = entries_[slot].query;
    std::copy_n(row_start(queries_, query), row_bytes(queries_), copies + slot * stride);
    if (queries_.normalise) factors[slot] = kernels.load_row(queries_, query, partial_sums).factor;
  }
  Rows queries = queries_;
  queries.data = copies, queries.stride = ptrdiff_t(stride);
  const size_t widest = std::clamp<size_t>(
      query_band_bytes / item_bytes(queries.dtype) / entries_.size(), 128, most_band_columns - 16);
  const size_t band = round_up(divide_up(columns, divide_up(columns, widest)), 16);
  double* totals = totals_.reserve(round_up(pairs_, 4096));

  const uint32_t *starts = starts_.data(), *last = starts + distinct_rows_.size();
  for (const uint32_t* first = starts; first < last;) {
    worker.checkpoint();
    const uint32_t* next = std::lower_bound(first, last, size_t{*first} + pairs_at_a_time);
    kernels.formulas[segment.metric().formula].confirm_shared(
        {&segment.rows(), segment.factors(), &distinct_rows_[size_t(first - starts)], first,
         size_t(next - first), &queries, factors, slots_.data(), band, partial_sums, totals});
    first = next;
  }
}

}  // namespace knn
