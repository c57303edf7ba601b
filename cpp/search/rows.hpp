// Checking stored rows, and the exact distances from a query to some of them.
#pragma once

#include <vector>

#include "kernels/table.hpp"
#include "search/buffer.hpp"
#include "search/metric.hpp"
#include "search/parallel.hpp"

namespace knn {

constexpr size_t item_bytes(Dtype dtype) {
  return dtype == Dtype::float64   ? 8
         : dtype == Dtype::float32 ? 4
         : dtype == Dtype::float16 ? 2
                                   : 1;
}

inline size_t row_bytes(const Rows& rows) { return rows.columns * item_bytes(rows.dtype); }

inline const uint8_t* row_start(const Rows& rows, size_t row) {
  return rows.data + ptrdiff_t(row) * rows.stride;
}

constexpr size_t padded_columns(size_t columns) { return round_up(columns, column_group); }

// Throws std::invalid_argument, naming the argument, unless an Extent's `largest` is finite.
void require_finite(const char* name, double largest);

// Returns the largest magnitude after require_finite. Writes each row's factor, unless that is
// null.
double measure_rows(const char* name, const Kernels& kernels, const Rows& rows, double* factors,
                    const Parallelism& parallelism);

// Turns a query's confirmed sums into distances. `factors` are those of all the rows.
void finish_distances(Metric metric, bool zero_query, const double* factors, const uint32_t* listed,
                      size_t count, double* sums);

inline bool confirms_in_integers(const Rows& queries, const Rows& rows) {
  return item_bytes(rows.dtype) == 1 && queries.dtype == rows.dtype && !rows.normalise &&
         rows.columns >= fewest_byte_columns && rows.columns <= most_byte_columns;
}

// Computes the contract's distances from one query at a time. One thread uses one Confirmer.
class Confirmer {
 public:
  Confirmer(const Kernels& kernels, Metric metric, const Rows& queries)
      : kernels_(kernels), metric_(metric), queries_(queries) {}

  // The distances to the listed rows, valid until the next call. `factors` are those of all `rows`.
  const double* distances(size_t query, const Rows& rows, const double* factors,
                          const uint32_t* listed, size_t count);

 private:
  const Kernels& kernels_;
  Metric metric_;
  Rows queries_;
  Buffer<double> working_, distances_;
  size_t loaded_ = SIZE_MAX;
  bool zero_query_ = false;
};

}  // namespace knn
