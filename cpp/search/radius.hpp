// All rows within a radius.
#pragma once

#include <optional>

#include "search/search.hpp"

namespace knn {

// Holds the result until its size is known and the caller has made room for it.
class RadiusSearch {
 public:
  // One radius a query. `own_first_row` is as in search_nearest. Throws std::bad_alloc as soon as
  // the result would need more than `memory` bytes.
  RadiusSearch(const Segments& segments, const Rows& queries, const double* radii,
               std::optional<size_t> own_first_row, size_t memory, const Parallelism& parallelism);

  // Where each query's neighbours start, and the total.
  const std::vector<int64_t>& indptr() const { return indptr_; }

  // Writes each query's neighbours in the contract's order, and forgets them.
  void write(double* distances, int64_t* indices);

 private:
  Metric metric_;
  Parallelism parallelism_;
  size_t slices_;
  std::vector<std::vector<Neighbor>> found_;  // By query, then slice.
  std::vector<int64_t> indptr_;
};

}  // namespace knn
