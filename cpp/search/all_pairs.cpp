#include "search/all_pairs.hpp"

#include <algorithm>

namespace knn {
namespace {

constexpr size_t loaded_query_bytes = 4 << 20, loaded_row_bytes = 512 << 10;

}  // namespace

// An odd number of cache lines spreads a tile's rows over the cache.
PairConfirmer::PairConfirmer(const Kernels& kernels, Metric metric, size_t columns)
    : kernels_(kernels),
      metric_(metric),
      columns_(columns),
      stride_(padded_columns(columns) | column_group),
      most_queries_(round_up(loaded_query_bytes / (8 * stride_) + 1, kernels.tile_queries)),
      most_rows_(round_up(loaded_row_bytes / (8 * stride_ + 1024) + 1, column_group)) {}

void PairConfirmer::load_queries(const Rows& queries, const size_t* listed, size_t count) {
  const size_t room = round_up(count, kernels_.tile_queries);
  double* working = queries_.reserve(room * stride_);
  zero_queries_.resize(count);
  for (size_t i = 0; i < count; ++i) {
    zero_queries_[i] = kernels_.load_row(queries, listed[i], working + i * stride_).factor == 0;
  }
  std::fill(working + count * stride_, working + room * stride_, 0);
}

void PairConfirmer::load_rows(const Rows& rows, const double* factors, const uint32_t* listed,
                              size_t count) {
  const size_t room = round_up(count, column_group);
  double* working = rows_.reserve(room * stride_);
  for (size_t i = 0; i < count; ++i) kernels_.load_row(rows, listed[i], working + i * stride_);
  std::fill(working + count * stride_, working + room * stride_, 0);
  partial_sums_.reserve(room * kernels_.tile_queries * column_group);
  totals_.reserve(room * kernels_.tile_queries);
  factors_ = factors, listed_ = listed, row_count_ = count, summed_queries_ = 0;
}

const double* PairConfirmer::distances(size_t place) {
  const size_t tile = kernels_.tile_queries, first = place / tile * tile;
  if (place >= summed_queries_) {
    kernels_.formulas[metric_.formula].confirm_all({queries_.data() + first * stride_, rows_.data(),
                                                    row_count_, columns_, stride_,
                                                    partial_sums_.data(), totals_.data()});
    summed_queries_ = first + tile;
  }
  double* sums = totals_.data() + (place - first) * row_count_;
  finish_distances(metric_, zero_queries_[place], factors_, listed_, row_count_, sums);
  return sums;
}

}  // namespace knn
