#include "search/rows.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace knn {

void require_finite(const char* name, double largest) {
  if (std::isnan(largest))
    throw std::invalid_argument(std::string(name) + " contains NaN or infinity");
  if (std::isinf(largest)) {
    throw std::invalid_argument(std::string(name) +
                                " has a row so short that normalising it would overflow float64");
  }
}

double measure_rows(const char* name, const Kernels& kernels, const Rows& rows, double* factors,
                    const Parallelism& parallelism) {
  // Normalising fails only for float64 rows, so others need it only for their factors. Without it,
  // adjacent rows can be read as one.
  Rows read = rows;
  read.normalise &= factors || rows.dtype == Dtype::float64;
  const bool adjacent = !read.normalise && rows.stride == ptrdiff_t(row_bytes(rows));
  const size_t run = adjacent ? divide_up(512, rows.columns) : 1;
  const size_t cost = rows.columns + 64 / run;
  const Parallelism team = parallelism.for_nanoseconds(0.05 * double(rows.count * cost));
  std::atomic<double> largest{0};
  const auto measure = [&](size_t begin, size_t end, const Worker&) {
    Buffer<double> working;
    working.reserve(padded_columns(std::min(run, end - begin) * rows.columns));
    double seen = 0;
    for (size_t row = begin; row < end; row += run) {
      Rows piece = read;
      piece.columns *= std::min(run, end - row);
      const RowSize size = kernels.load_row(piece, row, working.data());
      if (!std::isfinite(size.largest)) require_finite(name, size.largest);
      if (std::isinf(size.factor)) require_finite(name, size.factor);
      if (read.normalise && factors) factors[row] = size.factor;
      seen = std::max(seen, size.largest);
    }
    for (double known = largest; known < seen && !largest.compare_exchange_weak(known, seen);) {
    }
  };
  parallel_ranges(rows.count, divide_up(1 << 18, cost), team, std::cref(measure));
  return largest;
}

void finish_distances(Metric metric, bool zero_query, const double* factors, const uint32_t* listed,
                      size_t count, double* sums) {
  metric.finish_sums(sums, count);
  if (!metric.normalise) return;
  for (size_t i = 0; i < count; ++i) {
    if (zero_query || factors[listed[i]] == 0) sums[i] = 1;
  }
}

const double* Confirmer::distances(size_t query, const Rows& rows, const double* factors,
                                   const uint32_t* listed, size_t count) {
  double* distances = distances_.reserve(round_up(count, 256));
  const FormulaKernels& formula = kernels_.formulas[metric_.formula];
  if (confirms_in_integers(queries_, rows)) {
    formula.confirm_bytes(row_start(queries_, query), rows, listed, count, distances);
    metric_.finish_sums(distances, count);
    return distances;
  }
  double* working = working_.reserve(padded_columns(queries_.columns));
  if (query != loaded_) {
    zero_query_ = kernels_.load_row(queries_, query, working).factor == 0;
    loaded_ = query;
  }
  formula.confirm(working, rows, factors, listed, count, distances);
  finish_distances(metric_, zero_query_, factors, listed, count, distances);
  return distances;
}

}  // namespace knn
