// The confirming sums of all pairs of some working rows, a register tile at a time.
#pragma once

#include "kernels/confirm.hpp"

namespace knn::KNN_TARGET {

// Adds columns [first, end) to one part of each pair's OrderedSum.
template <class Formula>
KNN_INLINE void confirm_tile(const AllPairs& job, size_t first_row, size_t first, size_t end) {
  const size_t stride = job.stride;
  const double *queries = job.queries, *rows = job.rows + first_row * stride;
  double* partial =
      job.partial_sums + first_row * tile_queries * column_group + first % column_group;
  Doubles sums[tile_vectors][tile_queries] = {};
  if (first >= column_group) {
    KNN_UNROLL
    for (size_t i = 0; i < tile_vectors * tile_queries; ++i) {
      sums[i / tile_queries][i % tile_queries] = load<Doubles>(partial + i * column_group);
    }
  }
  do {
    Doubles values[tile_vectors];
    KNN_UNROLL
    for (size_t r = 0; r < tile_vectors; ++r) values[r] = load<Doubles>(rows + r * stride + first);
    KNN_UNROLL
    for (size_t q = 0; q < tile_queries; ++q) {
      const Doubles query = load<Doubles>(queries + q * stride + first);
      KNN_UNROLL
      for (size_t r = 0; r < tile_vectors; ++r) {
        sums[r][q] +=
            r % 2 ? term_aside<Formula>(values[r], query) : Formula::term(values[r], query);
      }
    }
  } while ((first += column_group) < end);
  KNN_UNROLL
  for (size_t i = 0; i < tile_vectors * tile_queries; ++i) {
    store(partial + i * column_group, sums[i / tile_queries][i % tile_queries]);
  }
}

template <class Formula>
void confirm_all(const AllPairs& given) {
  static_assert(column_group % tile_vectors == 0);
  constexpr size_t band = 512;  // The queries' share of it stays in the nearest cache.
  const AllPairs job = given;
  const size_t columns = padded(job.columns);
  for (size_t first = 0; first < columns; first += band) {
    for (size_t first_row = 0; first_row < job.row_count; first_row += tile_vectors) {
      for (size_t part = 0; part < column_group; part += lanes<double>) {
        confirm_tile<Formula>(job, first_row, first + part, min(first + band, columns));
      }
      if (first + band < columns) continue;
      for (size_t row = first_row; row < min(first_row + tile_vectors, job.row_count); ++row) {
        KNN_UNROLL
        for (size_t q = 0; q < tile_queries; ++q) {
          OrderedSum sum;
          sum.resume(job.partial_sums + (row * tile_queries + q) * column_group);
          job.totals[q * job.row_count + row] = sum.total();
        }
      }
    }
  }
}

}  // namespace knn::KNN_TARGET
