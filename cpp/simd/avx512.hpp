// AVX-512 (F, BW, DQ, VL), with or without the VNNI dot product.
#pragma once

#include <immintrin.h>

#define KNN_VECTOR_BYTES 64
#include "simd/vectors.hpp"

namespace knn::KNN_TARGET {

constexpr size_t tile_queries = 6, tile_vectors = 4;
constexpr bool has_paired_products = true;
constexpr int row_code_offset = 128;

#ifdef __AVX512VNNI__
constexpr int query_code_limit = 127;

KNN_INLINE Ints dot(Ints sum, Ints rows, Ints query) {
  return Ints(_mm512_dpbusd_epi32(__m512i(sum), __m512i(rows), __m512i(query)));
}
KNN_INLINE Ints add_paired_products(Ints sum, Shorts a, Shorts b) {
  return Ints(_mm512_dpwssd_epi32(__m512i(sum), __m512i(a), __m512i(b)));
}
#else
constexpr int query_code_limit = 64;  // 2 * 255 * 64 does not saturate 16 bits.

KNN_INLINE Ints dot(Ints sum, Ints rows, Ints query) {
  const __m512i pairs = _mm512_maddubs_epi16(__m512i(rows), __m512i(query));
  return Ints(Words(sum) + Words(_mm512_madd_epi16(pairs, _mm512_set1_epi16(1))));
}
#endif

KNN_INLINE Ints paired_products(Shorts a, Shorts b) {
  return Ints(_mm512_madd_epi16(__m512i(a), __m512i(b)));
}

KNN_INLINE Longs sad(Longs sum, Longs rows, Longs query) {
  return sum + Longs(_mm512_sad_epu8(__m512i(rows), __m512i(query)));
}
KNN_INLINE Ints join_sads(Longs even, Longs odd) { return Ints(even | odd << 32); }

KNN_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
KNN_INLINE Doubles fma(Doubles a, Doubles b, Doubles c) { return _mm512_fmadd_pd(a, b, c); }
KNN_INLINE Doubles subtract_aside(Doubles a, Doubles b) {
  Doubles one = broadcast(1.0);
  asm("" : "+v"(one));
  return _mm512_fmsub_pd(a, one, b);
}
KNN_INLINE Floats sqrt(Floats x) { return _mm512_sqrt_ps(x); }
KNN_INLINE Doubles sqrt(Doubles x) { return _mm512_sqrt_pd(x); }
KNN_INLINE Floats min(Floats a, Floats b) { return _mm512_min_ps(a, b); }
KNN_INLINE Floats max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
KNN_INLINE Doubles min(Doubles a, Doubles b) { return _mm512_min_pd(a, b); }
KNN_INLINE Doubles max(Doubles a, Doubles b) { return _mm512_max_pd(a, b); }
KNN_INLINE Mask at_most(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ); }
KNN_INLINE Mask at_most(Doubles a, Doubles b) { return _mm512_cmp_pd_mask(a, b, _CMP_LE_OQ); }

KNN_INLINE void compress(float* to, Floats values, Mask mask) {
  store(to, _mm512_maskz_compress_ps(__mmask16(mask), values));
}
KNN_INLINE void compress(uint32_t* to, Words values, Mask mask) {
  store(to, _mm512_maskz_compress_epi32(__mmask16(mask), __m512i(values)));
}
KNN_INLINE void compress(double* to, Doubles values, Mask mask) {
  store(to, _mm512_maskz_compress_pd(__mmask8(mask), values));
}
KNN_INLINE void store_low_bytes(uint8_t* to, Longs values) {
  _mm_storel_epi64(reinterpret_cast<__m128i*>(to), _mm512_cvtepi64_epi8(__m512i(values)));
}

KNN_INLINE __mmask8 first_lanes(size_t count) { return __mmask8((1u << count) - 1); }
KNN_INLINE Doubles widen_first(const double* values, size_t count) {
  return _mm512_maskz_loadu_pd(first_lanes(count), values);
}
KNN_INLINE Doubles widen_first(const float* values, size_t count) {
  return _mm512_cvtps_pd(_mm256_maskz_loadu_ps(first_lanes(count), values));
}
KNN_INLINE Doubles widen_first(const Half* values, size_t count) {
  return _mm512_cvtps_pd(_mm256_cvtph_ps(_mm_maskz_loadu_epi16(first_lanes(count), values)));
}
KNN_INLINE Doubles widen_first(const uint8_t* values, size_t count) {
  return _mm512_cvtepi64_pd(_mm512_cvtepu8_epi64(_mm_maskz_loadu_epi8(first_lanes(count), values)));
}
KNN_INLINE Doubles widen_first(const int8_t* values, size_t count) {
  return _mm512_cvtepi64_pd(_mm512_cvtepi8_epi64(_mm_maskz_loadu_epi8(first_lanes(count), values)));
}

KNN_INLINE Doubles widen(const double* values) { return load<Doubles>(values); }
KNN_INLINE Doubles widen(const float* values) { return _mm512_cvtps_pd(load<__m256>(values)); }
KNN_INLINE Doubles widen(const Half* values) {
  return _mm512_cvtps_pd(_mm256_cvtph_ps(load<__m128i>(values)));
}
KNN_INLINE Doubles widen(const uint8_t* values) {
  return _mm512_cvtepi64_pd(_mm512_cvtepu8_epi64(_mm_cvtsi64_si128(load<int64_t>(values))));
}
KNN_INLINE Doubles widen(const int8_t* values) {
  return _mm512_cvtepi64_pd(_mm512_cvtepi8_epi64(_mm_cvtsi64_si128(load<int64_t>(values))));
}

}  // namespace knn::KNN_TARGET
