// Lane-by-lane forms of operations that only some instruction sets have. A target's header
// includes this file last, and its own overloads win over these templates.
#pragma once

#include "simd/vectors.hpp"

namespace knn::KNN_TARGET {

template <class T>
KNN_INLINE double to_double(T value) {
  return double(value);
}

KNN_INLINE double to_double(Half value) {
  const uint64_t magnitude = value.bits & 0x7fff;
  const uint64_t shifted = magnitude << 42;
  // Moving the exponent by a product handles subnormal halves too.
  const double size = magnitude >= 0x7c00 ? __builtin_inf() : load<double>(&shifted) * 0x1p1008;
  return value.bits & 0x8000 ? -size : size;
}

// One vector of stored values, as float64.
template <class T>
KNN_INLINE Doubles widen(const T* values) {
  Doubles wide;
  KNN_UNROLL
  for (size_t lane = 0; lane < lanes<double>; ++lane) wide[lane] = to_double(values[lane]);
  return wide;
}

// The first `count` values, then zeros. Reads nothing past them.
template <class T>
KNN_INLINE Doubles widen_first(const T* values, size_t count) {
  Doubles wide;
  KNN_UNROLL
  for (size_t lane = 0; lane < lanes<double>; ++lane) {
    wide[lane] = lane < count ? to_double(values[lane]) : 0.0;
  }
  return wide;
}

// The products of 16-bit lanes, added in pairs.
template <class V>
KNN_INLINE Ints paired_products(V a, V b) {
  const auto even = [](V values) { return Ints(Words(values) << 16) >> 16; };
  return even(a) * even(b) + (Ints(a) >> 16) * (Ints(b) >> 16);
}

// a - b to the bit. Where a CPU's adders are apart from its multipliers, it runs on the latter.
template <class V>
KNN_INLINE V subtract_aside(V a, V b) {
  return a - b;
}

template <class V>
KNN_INLINE Mask at_most(V a, V b) {
  const auto holds = a <= b;
  Mask mask = 0;
  KNN_UNROLL
  for (size_t lane = 0; lane < sizeof a / sizeof a[0]; ++lane) {
    mask |= Mask(holds[lane]) & (1u << lane);
  }
  return mask;
}

// Stores the lanes in `mask` side by side. May write a whole vector.
template <class T, class V>
KNN_INLINE void compress(T* to, V values, Mask mask) {
  KNN_UNROLL
  for (size_t lane = 0; lane < lanes<T>; ++lane) {
    *to = T(values[lane]);
    to += mask >> lane & 1;
  }
}

template <class V>
KNN_INLINE void store_low_bytes(uint8_t* to, V values) {
  KNN_UNROLL
  for (size_t lane = 0; lane < lanes<uint64_t>; ++lane) to[lane] = uint8_t(values[lane]);
}

}  // namespace knn::KNN_TARGET
