// The confirming sum: the contract's float64 formula, in its one order of additions.
#pragma once

#include "kernels/rows.hpp"

namespace knn::KNN_TARGET {

// Several sums at once hide the latency of the additions and of memory.
constexpr size_t sums_together = OrderedSum::vectors > 2 ? 2 : 4;

// Calls visit(Count<n>, first) so that groups of n cover [begin, end).
template <class Visit>
KNN_INLINE void for_each_group(size_t begin, size_t end, Visit visit) {
  for (; begin + sums_together <= end; begin += sums_together) visit(Count<sums_together>{}, begin);
  for (; begin + 2 <= end; begin += 2) visit(Count<2>{}, begin);
  if (begin < end) visit(Count<1>{}, begin);
}

// Starts fetching listed rows a little before they are needed.
template <class T>
struct RowsAhead {
  const Rows& rows;
  const uint32_t* listed;
  size_t count;
  size_t fetched = 0;

  KNN_INLINE void fetch_for(size_t first) {
    const size_t bytes = min(rows.columns * sizeof(T) + 48, size_t{1024});
    for (; fetched < min(first + 12, count); ++fetched) {
      fetch_bytes(row_at<T>(rows, listed[fetched]), bytes);
    }
  }

  // Prefetching what is in the cache already takes time from the sums.
  static KNN_INLINE RowsAhead of(const Rows& rows, const uint32_t* listed, size_t count) {
    return {rows, listed, rows.count * rows.columns * sizeof(T) > 512 << 10 ? count : 0};
  }
};

// The same term. Taking every other one this way keeps all of a CPU's pipes busy.
template <class Formula>
KNN_INLINE Doubles term_aside(Doubles row, Doubles query) {
  return Formula::of_difference ? Formula::term(subtract_aside(row, query), Doubles{})
                                : Formula::term(row, query);
}

// Some of the columns. Between bands, each sum's parts wait in `partial_sums`, which keeps their
// order.
struct Band {
  size_t first, columns;
  double* partial_sums;
};

// Adds the terms between one band of a working row and of each listed row. Every formula is
// symmetric to the bit, so either side may be the query.
template <class Formula, class T, bool normalised>
void confirm_band(const double* working, const Rows& rows, const double* factors,
                  const uint32_t* listed, size_t count, const Band& band, double* totals) {
  const bool last = band.first + band.columns == rows.columns;
  // Whole rows come from memory, and bands from the cache.
  auto ahead = RowsAhead<T>::of(rows, listed, band.partial_sums ? 0 : count);
  for_each_group(0, count, [&](auto group, size_t first) {
    ahead.fetch_for(first);
    const T* stored[group.value];
    double factor[group.value];
    OrderedSum sums[group.value];
    KNN_UNROLL
    for (size_t i = 0; i < group.value; ++i) {
      stored[i] = row_at<T>(rows, listed[first + i]) + band.first;
      factor[i] = normalised ? factors[listed[first + i]] : 1;
      if (band.first > 0) sums[i].resume(band.partial_sums + (first + i) * column_group);
    }
    for_each_vector(band.columns, [&](size_t column, size_t part, auto read) {
      const Doubles shared = load<Doubles>(working + column);
      KNN_UNROLL
      for (size_t i = 0; i < group.value; ++i) {
        const Doubles values = normalised ? read(stored[i]) * factor[i] : read(stored[i]);
        sums[i].parts[part] +=
            i % 2 ? term_aside<Formula>(values, shared) : Formula::term(values, shared);
      }
    });
    KNN_UNROLL
    for (size_t i = 0; i < group.value; ++i) {
      if (last) {
        totals[first + i] = sums[i].total();
      } else {
        sums[i].suspend(band.partial_sums + (first + i) * column_group);
      }
    }
  });
}

template <class Formula>
KNN_INLINE auto confirm_band_for(const Rows& rows) {
  return with_dtype(rows.dtype, [&](auto type) {
    using T = decltype(type);
    return rows.normalise ? confirm_band<Formula, T, true> : confirm_band<Formula, T, false>;
  });
}

template <class Formula>
void confirm(const double* query, const Rows& rows, const double* factors, const uint32_t* listed,
             size_t count, double* totals) {
  const Band whole = {0, rows.columns, nullptr};
  confirm_band_for<Formula>(rows)(query, rows, factors, listed, count, whole, totals);
}

inline void take_roots(double* sums, size_t count) {
  for (size_t i = 0; i < count; ++i) sums[i] = sqrt(sums[i]);
}

// Reads a band of one row into `working`, and starts fetching the same band of another.
inline void load_band(const Rows& rows, size_t row, size_t later_row, double factor, size_t first,
                      size_t columns, double* working) {
  with_dtype(rows.dtype, [&](auto type) {
    const auto* stored = row_at<decltype(type)>(rows, row) + first;
    const auto later = uintptr_t(row_at<decltype(type)>(rows, later_row) + first);
    for_each_vector(columns, [&](size_t column, size_t part, auto read) {
      if (part == 0) prefetch(later + column * sizeof type);
      store(working + column, read(stored) * factor);
    });
  });
}

// One band at a time, so that the queries' bands stay in the second-level cache while each row
// comes from memory once.
template <class Formula>
void confirm_shared(const SharedRows& job) {
  constexpr size_t rows_ahead = 8;
  const Rows& rows = *job.rows;
  const auto against_queries = confirm_band_for<Formula>(*job.queries);
  alignas(64) double working[most_band_columns];
  for (size_t first = 0; first < rows.columns; first += job.band) {
    const size_t columns = min(rows.columns - first, job.band);
    for (size_t r = 0; r < job.row_count; ++r) {
      const size_t row = job.listed[r], later = job.listed[min(r + rows_ahead, job.row_count - 1)];
      load_band(rows, row, later, rows.normalise ? job.factors[row] : 1, first, columns, working);
      const size_t pair = job.starts[r];
      const Band band = {first, columns, job.partial_sums + (pair - job.starts[0]) * column_group};
      against_queries(working, *job.queries, job.query_factors, job.slots + pair,
                      job.starts[r + 1] - pair, band, job.totals + pair);
    }
  }
}

}  // namespace knn::KNN_TARGET
