// The k nearest rows.
#pragma once

#include <optional>

#include "search/search.hpp"

namespace knn {

// The k least of a stream of neighbours. It appends under a threshold and sorts when full,
// which beats a heap for all but the smallest k.
class NearestSet {
 public:
  static size_t room(size_t k) { return 2 * k + 16; }

  // `storage` has room(k) places.
  NearestSet(size_t k, Neighbor* storage) : k_(k), kept_(storage) {}

  void offer(double distance, int64_t row) {
    kept_[size_] = {distance, row};
    size_ += kept_[size_] < kth_;
    if (size_ == room(k_)) limit();
  }

  void offer_all(const double* distances, int64_t base, const uint32_t* rows, size_t count);

  // The k-th least distance so far, or infinity.
  double limit();

  // What limit() last found.
  double known_limit() const { return kth_.distance; }

  // Orders what is kept, and returns how many that is: k, unless fewer were offered.
  size_t sort();

  // Writes all k, or with an `own_row` that is not negative, k - 1 others. Call it last.
  void write(Metric metric, int64_t own_row, double* distances, int64_t* indices);

  const Neighbor* data() const { return kept_; }

 private:
  size_t k_, size_ = 0, sorted_ = 0;
  Neighbor kth_ = {__builtin_inf(), INT64_MAX};
  Neighbor* kept_;
};

class NearestCollector final : public Collector {
 public:
  NearestCollector(size_t first_query, size_t query_count, size_t k, Buffer<Neighbor>& storage);

  NearestSet& of(size_t query) { return sets_[query - first_query_]; }

  double limit(size_t query) override { return of(query).limit(); }

  void collect(size_t query, int64_t base, const uint32_t* rows, const double* distances,
               size_t count) override {
    of(query).offer_all(distances, base, rows, count);
  }

 private:
  size_t first_query_;
  std::vector<NearestSet> sets_;
};

// Writes queries.count x k distances and indices. With `own_first_row`, the queries are the index's
// rows from that one on, and each is left out of its own result.
void search_nearest(const Segments& segments, const Rows& queries, size_t k,
                    std::optional<size_t> own_first_row, const Parallelism& parallelism,
                    double* distances, int64_t* indices);

// The k least values of each row of a matrix, in the contract's order.
void top_k(const Rows& matrix, size_t k, const Parallelism& parallelism, double* values,
           int64_t* indices);

}  // namespace knn
