// AArch64 NEON with the dot-product extension.
#pragma once

#include <arm_neon.h>

#define KNN_VECTOR_BYTES 16
#include "simd/vectors.hpp"

namespace knn::KNN_TARGET {

constexpr size_t tile_queries = 6, tile_vectors = 4;
constexpr bool has_paired_products = false;
constexpr int row_code_offset = 0;  // SDOT takes signed bytes on both sides.
constexpr int query_code_limit = 127;

KNN_INLINE Ints dot(Ints sum, Ints rows, Ints query) {
  return Ints(vdotq_s32(int32x4_t(sum), int8x16_t(rows), int8x16_t(query)));
}

// Each 64-bit lane holds its sum as two 32-bit halves, which join_sads adds.
KNN_INLINE Longs sad(Longs sum, Longs rows, Longs query) {
  const uint8x16_t differences = vabdq_u8(uint8x16_t(rows), uint8x16_t(query));
  return Longs(vdotq_u32(uint32x4_t(sum), differences, vdupq_n_u8(1)));
}
KNN_INLINE Ints join_sads(Longs even, Longs odd) {
  const uint32x4_t a = uint32x4_t(even), b = uint32x4_t(odd);
  return Ints(vaddq_u32(vtrn1q_u32(a, b), vtrn2q_u32(a, b)));
}

KNN_INLINE Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
KNN_INLINE Doubles fma(Doubles a, Doubles b, Doubles c) { return vfmaq_f64(c, a, b); }
KNN_INLINE Floats sqrt(Floats x) { return vsqrtq_f32(x); }
KNN_INLINE Doubles sqrt(Doubles x) { return vsqrtq_f64(x); }
KNN_INLINE Floats min(Floats a, Floats b) { return vminq_f32(a, b); }
KNN_INLINE Floats max(Floats a, Floats b) { return vmaxq_f32(a, b); }
KNN_INLINE Mask at_most(Floats a, Floats b) {
  return vaddvq_u32(vandq_u32(vcleq_f32(a, b), uint32x4_t{1, 2, 4, 8}));
}

KNN_INLINE Doubles widen(const double* values) { return load<Doubles>(values); }
KNN_INLINE Doubles widen(const float* values) { return vcvt_f64_f32(vld1_f32(values)); }
KNN_INLINE Doubles widen(const Half* values) {
  const float16x4_t halves = vreinterpret_f16_u32(vdup_n_u32(load<uint32_t>(values)));
  return vcvt_f64_f32(vget_low_f32(vcvt_f32_f16(halves)));
}

}  // namespace knn::KNN_TARGET

#include "simd/lanewise.hpp"
