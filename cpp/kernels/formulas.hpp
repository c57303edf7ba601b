// The sums that metrics are made of. `term` is the contract's formula for one column; `step` adds
// it to a sum as fast as it can, fused or not. V is a scalar or a vector; the includer provides
// what bounds.hpp asks for. `paired_terms` adds the terms of 16-bit lanes in pairs.
#pragma once

#include "kernels/bounds.hpp"

namespace knn::KNN_TARGET {

struct SquaredL2 {
  static constexpr int norm = 2;               // The norm in which rounding errors are measured.
  static constexpr bool of_difference = true;  // term(a, b) is term(a - b, 0).
  using CodeBounds = CodeL2Bounds;
  using FloatBounds = FloatL2Bounds;

  template <class V>
  static KNN_INLINE V term(V row, V query) {
    const V difference = row - query;
    return difference * difference;
  }
  template <class V>
  static KNN_INLINE V step(V sum, V row, V query) {
    const V difference = row - query;
    return fma(difference, difference, sum);
  }
  template <class V>
  static KNN_INLINE auto paired_terms(V row, V query) {
    return paired_products(row - query, row - query);
  }
};

struct L1 {
  static constexpr int norm = 1;
  static constexpr bool of_difference = true;
  using CodeBounds = CodeL1Bounds;
  using FloatBounds = FloatL1Bounds;

  template <class V>
  static KNN_INLINE V term(V row, V query) {
    return abs(row - query);
  }
  template <class V>
  static KNN_INLINE V step(V sum, V row, V query) {
    return sum + term(row, query);
  }
  template <class V>
  static KNN_INLINE auto paired_terms(V row, V query) {
    return paired_products(term(row, query), V{} + 1);
  }
};

struct Product {
  static constexpr int norm = 2;
  static constexpr bool of_difference = false;
  using CodeBounds = CodeProductBounds;
  using FloatBounds = FloatProductBounds;

  template <class V>
  static KNN_INLINE V term(V row, V query) {
    return row * query;
  }
  template <class V>
  static KNN_INLINE V step(V sum, V row, V query) {
    return fma(row, query, sum);
  }
  template <class V>
  static KNN_INLINE auto paired_terms(V row, V query) {
    return paired_products(row, query);
  }
};

// The Mahalanobis map, which must round alike with and without a fused multiply-add.
struct UnfusedProduct {
  template <class V>
  static KNN_INLINE V step(V sum, V row, V query) {
    return sum + row * query;
  }
};

}  // namespace knn::KNN_TARGET
