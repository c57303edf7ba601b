// A row or a box in each lane, for the tree.
#pragma once

#include "kernels/rows.hpp"
#include "kernels/table.hpp"

namespace knn::KNN_TARGET {

constexpr double infinity = __builtin_inf();

// `values` are those from number `first` on. Those from number `count` on become `other`.
KNN_INLINE Doubles only_before(size_t count, size_t first, Doubles values, double other) {
  Doubles numbers;
  KNN_UNROLL
  for (size_t lane = 0; lane < lanes<double>; ++lane) numbers[lane] = double(first + lane);
  return numbers < double(uint32_t(count)) ? values : broadcast(other);
}

// A float64 value for each of `count` rows or boxes.
template <size_t count>
struct Lanes {
  static constexpr size_t vectors = count / lanes<double>;
  Doubles parts[vectors];

  // part(first) is the vector from value `first` on.
  template <class Part>
  static KNN_INLINE Lanes of(Part part) {
    Lanes values;
    KNN_UNROLL
    for (size_t v = 0; v < vectors; ++v) values.parts[v] = part(v * lanes<double>);
    return values;
  }

  template <class Real>
  static KNN_INLINE Lanes at(const Real* values) {
    return of([&](size_t first) KNN_INLINE_LAMBDA { return widen(values + first); });
  }

  KNN_INLINE Doubles from(size_t first) const { return parts[first / lanes<double>]; }

  KNN_INLINE void write(double* to) const {
    KNN_UNROLL
    for (size_t v = 0; v < vectors; ++v) store(to + v * lanes<double>, parts[v]);
  }

  KNN_INLINE Lanes operator+(const Lanes& other) const {
    return of([&](size_t first) KNN_INLINE_LAMBDA { return from(first) + other.from(first); });
  }

  KNN_INLINE Mask within(double limit) const {
    Mask mask = 0;
    KNN_UNROLL
    for (size_t v = 0; v < vectors; ++v) {
      mask |= at_most(parts[v], broadcast(limit)) << v * lanes<double>;
    }
    return mask;
  }

  KNN_INLINE double least() const {
    Doubles least = parts[0];
    KNN_UNROLL
    for (size_t v = 1; v < vectors; ++v) least = min(least, parts[v]);
    return min_of<double>(least);
  }
};

constexpr size_t tried_values = 16;

// The least of `tried` that at least `wanted` values are at or below, or infinity. Each lane counts
// for one, so no branch depends on a value. Reads up to a multiple of 8 values.
KNN_INLINE double least_covering(const Lanes<tried_values>& tried, const double* values,
                                 size_t count, size_t wanted) {
  constexpr size_t vectors = Lanes<tried_values>::vectors;
  Vector<int64_t> counts[vectors] = {};
  for (size_t i = 0; i < count; i += 8) {
    KNN_UNROLL
    for (size_t v = 0; v < vectors; ++v) {
      Vector<int64_t> some = {};
      KNN_UNROLL
      for (size_t j = 0; j < 8; ++j) some = values[i + j] <= tried.parts[v] ? some + 1 : some;
      counts[v] += some;
    }
  }
  const auto covering = [&](size_t first) KNN_INLINE_LAMBDA {
    return counts[first / lanes<double>] >= int64_t(wanted) ? tried.from(first)
                                                            : broadcast(infinity);
  };
  return tried.of(covering).least();
}

}  // namespace knn::KNN_TARGET
