// Vector types of KNN_VECTOR_BYTES bytes, and what compilers do well on them without intrinsics.
//
// Everything here and in the per-target kernels lives in knn::KNN_TARGET, so that the linker can
// never hand code built for one instruction set to another. For the same reason these files call
// no inline function of the standard library and keep no vector constant at namespace scope.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "simd/half.hpp"

#define KNN_INLINE inline __attribute__((always_inline))
#define KNN_INLINE_LAMBDA __attribute__((always_inline))
#define KNN_UNROLL _Pragma("GCC unroll 32")

namespace knn::KNN_TARGET {

constexpr size_t vector_bytes = KNN_VECTOR_BYTES;

template <class T>
struct VectorOf {
  typedef T type __attribute__((vector_size(KNN_VECTOR_BYTES)));
};
template <class T>
using Vector = typename VectorOf<T>::type;
template <class T>
constexpr size_t lanes = vector_bytes / sizeof(T);

using Floats = Vector<float>;
using Doubles = Vector<double>;
using Shorts = Vector<int16_t>;
using Ints = Vector<int32_t>;
using Words = Vector<uint32_t>;
using Longs = Vector<uint64_t>;
using Mask = uint32_t;  // One bit a lane.

// A number known at compile time, as a lambda's argument.
template <size_t n>
struct Count {
  static constexpr size_t value = n;
};

// Into the second-level cache. Any address will do, so it is not a pointer.
KNN_INLINE void prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

KNN_INLINE void fetch_bytes(const void* start, size_t bytes) {
  for (size_t byte = 0; byte < bytes; byte += 64) prefetch(uintptr_t(start) + byte);
}

template <class V>
KNN_INLINE V load(const void* from) {
  V value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class V>
KNN_INLINE void store(void* to, V value) {
  __builtin_memcpy(to, &value, sizeof value);
}

template <class T>
KNN_INLINE Vector<T> broadcast(T value) {
  return value - Vector<T>{};
}

template <class V>
KNN_INLINE V min(V a, V b) {
  return a < b ? a : b;
}

template <class V>
KNN_INLINE V max(V a, V b) {
  return a > b ? a : b;
}

KNN_INLINE Floats abs(Floats x) { return Floats(Words(x) & 0x7fffffffu); }
KNN_INLINE Doubles abs(Doubles x) { return Doubles(Longs(x) & 0x7fffffffffffffffu); }
KNN_INLINE Shorts abs(Shorts x) { return x < 0 ? -x : x; }
KNN_INLINE float abs(float x) { return __builtin_fabsf(x); }
KNN_INLINE float sqrt(float x) { return __builtin_sqrtf(x); }
KNN_INLINE double sqrt(double x) { return __builtin_sqrt(x); }
KNN_INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }
KNN_INLINE Floats to_floats(Floats x) { return x; }

KNN_INLINE Ints lane_numbers() {
  Ints numbers;
  KNN_UNROLL
  for (size_t lane = 0; lane < lanes<int32_t>; ++lane) numbers[lane] = int32_t(lane);
  return numbers;
}

// Lane i takes the value of lane i ^ distance.
template <size_t distance, class V, size_t... lane>
KNN_INLINE V swap_lanes(V vector, std::index_sequence<lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(vector, vector, (lane ^ distance)...);
#else
  return __builtin_shuffle(vector, decltype(vector < vector){(lane ^ distance)...});
#endif
}

// The lanes of `a` and `b` in turn, from lane `first` of each on.
template <size_t first, class V, size_t... lane>
KNN_INLINE V interleave(V a, V b, std::index_sequence<lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (first + lane / 2 + lane % 2 * sizeof...(lane))...);
#else
  return __builtin_shuffle(a, b,
                           decltype(a < b){(first + lane / 2 + lane % 2 * sizeof...(lane))...});
#endif
}

template <class V, size_t n>
KNN_INLINE void transpose(V (&vectors)[n]) {
  KNN_UNROLL
  for (size_t round = 1; round < n; round *= 2) {
    V next[n];
    KNN_UNROLL
    for (size_t i = 0; i < n / 2; ++i) {
      next[2 * i] = interleave<0>(vectors[i], vectors[i + n / 2], std::make_index_sequence<n>{});
      next[2 * i + 1] =
          interleave<n / 2>(vectors[i], vectors[i + n / 2], std::make_index_sequence<n>{});
    }
    KNN_UNROLL
    for (size_t i = 0; i < n; ++i) vectors[i] = next[i];
  }
}

// Joins lanes by halves: lane i with lane i + n/2, and so on down. The confirming sum relies on it.
// Taking the halves through memory instead makes GCC keep the whole sum there.
template <class T, size_t distance = lanes<T> / 2, class Join>
KNN_INLINE T fold_lanes(Vector<T> vector, Join join) {
  if constexpr (distance == 0) {
    return vector[0];
  } else {
    const Vector<T> swapped = swap_lanes<distance>(vector, std::make_index_sequence<lanes<T>>{});
    return fold_lanes<T, distance / 2>(join(vector, swapped), join);
  }
}

template <class T>
KNN_INLINE T sum_of(Vector<T> vector) {
  return fold_lanes<T>(vector, [](auto a, auto b) { return a + b; });
}

template <class T>
KNN_INLINE T max_of(Vector<T> vector) {
  return fold_lanes<T>(vector, [](auto a, auto b) { return max(a, b); });
}

template <class T>
KNN_INLINE T min_of(Vector<T> vector) {
  return fold_lanes<T>(vector, [](auto a, auto b) { return min(a, b); });
}

}  // namespace knn::KNN_TARGET
