// Any CPU: 16-byte vector extensions and no intrinsics.
#pragma once

#define KNN_VECTOR_BYTES 16
#include "simd/vectors.hpp"

namespace knn::KNN_TARGET {

constexpr size_t tile_queries = 3, tile_vectors = 2;
constexpr bool has_paired_products = false;
constexpr int row_code_offset = 128;
constexpr int query_code_limit = 64;  // 2 * 255 * 64 fits 16 bits.

KNN_INLINE Ints dot(Ints sum, Ints rows, Ints query) {
  const auto row_pairs = Vector<uint16_t>(rows), query_pairs = Vector<uint16_t>(query);
  const Shorts products = Shorts(row_pairs & 0xff) * (Shorts(query_pairs << 8) >> 8) +
                          Shorts(row_pairs >> 8) * (Shorts(query_pairs) >> 8);
  return Ints(Words(sum) + Words((Ints(Words(products) << 16) >> 16) + (Ints(products) >> 16)));
}

// Each 64-bit lane holds its sum as two 32-bit halves, which join_sads adds.
KNN_INLINE Longs sad(Longs sum, Longs rows, Longs query) {
  const auto a = Vector<uint8_t>(rows), b = Vector<uint8_t>(query);
  const auto bytes = Vector<uint16_t>(max(a, b) - min(a, b));
  const auto pairs = Words((bytes & 0xff) + (bytes >> 8));
  return Longs(Words(sum) + (pairs & 0xffff) + (pairs >> 16));
}
KNN_INLINE Ints join_sads(Longs even, Longs odd) {
  const Ints a = Ints(even), b = Ints(odd);
  return Ints{a[0] + a[1], b[0] + b[1], a[2] + a[3], b[2] + b[3]};
}

// Nothing that calls fma relies on a single rounding.
template <class V>
KNN_INLINE V fma(V a, V b, V c) {
  return a * b + c;
}
KNN_INLINE Floats sqrt(Floats x) { return Floats{sqrt(x[0]), sqrt(x[1]), sqrt(x[2]), sqrt(x[3])}; }
KNN_INLINE Doubles sqrt(Doubles x) { return Doubles{sqrt(x[0]), sqrt(x[1])}; }

}  // namespace knn::KNN_TARGET

#include "simd/lanewise.hpp"
