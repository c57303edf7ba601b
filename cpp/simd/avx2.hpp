// AVX2 with FMA and F16C.
#pragma once

#include <immintrin.h>

#define KNN_VECTOR_BYTES 32
#include "simd/vectors.hpp"

namespace knn::KNN_TARGET {

constexpr size_t tile_queries = 5, tile_vectors = 2;
constexpr bool has_paired_products = true;
constexpr int row_code_offset = 128;
constexpr int query_code_limit = 64;  // 2 * 255 * 64 does not saturate 16 bits.

KNN_INLINE Ints dot(Ints sum, Ints rows, Ints query) {
  const __m256i pairs = _mm256_maddubs_epi16(__m256i(rows), __m256i(query));
  return Ints(Words(sum) + Words(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1))));
}

KNN_INLINE Ints paired_products(Shorts a, Shorts b) {
  return Ints(_mm256_madd_epi16(__m256i(a), __m256i(b)));
}

KNN_INLINE Longs sad(Longs sum, Longs rows, Longs query) {
  return sum + Longs(_mm256_sad_epu8(__m256i(rows), __m256i(query)));
}
KNN_INLINE Ints join_sads(Longs even, Longs odd) { return Ints(even | odd << 32); }

KNN_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
KNN_INLINE Doubles fma(Doubles a, Doubles b, Doubles c) { return _mm256_fmadd_pd(a, b, c); }
KNN_INLINE Doubles subtract_aside(Doubles a, Doubles b) {
  Doubles one = broadcast(1.0);
  asm("" : "+v"(one));
  return _mm256_fmsub_pd(a, one, b);
}
KNN_INLINE Floats sqrt(Floats x) { return _mm256_sqrt_ps(x); }
KNN_INLINE Doubles sqrt(Doubles x) { return _mm256_sqrt_pd(x); }
KNN_INLINE Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
KNN_INLINE Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
KNN_INLINE Doubles min(Doubles a, Doubles b) { return _mm256_min_pd(a, b); }
KNN_INLINE Doubles max(Doubles a, Doubles b) { return _mm256_max_pd(a, b); }
KNN_INLINE Mask at_most(Floats a, Floats b) {
  return Mask(_mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_LE_OQ)));
}
KNN_INLINE Mask at_most(Doubles a, Doubles b) {
  return Mask(_mm256_movemask_pd(_mm256_cmp_pd(a, b, _CMP_LE_OQ)));
}

// For each mask, the numbers of its lanes, one a byte.
struct CompressOrders {
  uint64_t of[256] = {};
  constexpr CompressOrders() {
    for (int mask = 0; mask < 256; ++mask) {
      for (int lane = 7; lane >= 0; --lane) {
        if (mask >> lane & 1) of[mask] = of[mask] << 8 | uint64_t(lane);
      }
    }
  }
};

KNN_INLINE void compress(void* to, __m256 values, Mask mask, const CompressOrders& orders) {
  const __m256i order = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(int64_t(orders.of[mask])));
  store(to, _mm256_permutevar8x32_ps(values, order));
}
constexpr CompressOrders compress_orders;
KNN_INLINE void compress(float* to, Floats values, Mask mask) {
  compress(to, values, mask, compress_orders);
}
KNN_INLINE void compress(uint32_t* to, Words values, Mask mask) {
  compress(to, __m256(values), mask, compress_orders);
}
KNN_INLINE void compress(double* to, Doubles values, Mask mask) {
  mask = (mask | mask << 2) & 0x33;  // Each lane moves as two halves.
  compress(to, __m256(values), ((mask | mask << 1) & 0x55) * 3, compress_orders);
}

KNN_INLINE void store_low_bytes(uint8_t* to, Longs values) {
  const __m256i words = _mm256_permutevar8x32_epi32(__m256i(values),  //
                                                    _mm256_setr_epi32(0, 2, 4, 6, 0, 0, 0, 0));
  const __m128i bytes = _mm_shuffle_epi8(_mm256_castsi256_si128(words), _mm_set1_epi32(0x0c080400));
  store(to, _mm_cvtsi128_si32(bytes));
}

KNN_INLINE Doubles widen(const double* values) { return load<Doubles>(values); }
KNN_INLINE Doubles widen(const float* values) { return _mm256_cvtps_pd(load<__m128>(values)); }
KNN_INLINE Doubles widen(const Half* values) {
  return _mm256_cvtps_pd(_mm_cvtph_ps(_mm_cvtsi64_si128(load<int64_t>(values))));
}
KNN_INLINE Doubles widen(const uint8_t* values) {
  return _mm256_cvtepi32_pd(_mm_cvtepu8_epi32(_mm_cvtsi32_si128(load<int32_t>(values))));
}
KNN_INLINE Doubles widen(const int8_t* values) {
  return _mm256_cvtepi32_pd(_mm_cvtepi8_epi32(_mm_cvtsi32_si128(load<int32_t>(values))));
}

}  // namespace knn::KNN_TARGET

#include "simd/lanewise.hpp"
