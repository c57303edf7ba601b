// The confirming sums between bytes. No step of the float64 sum rounds, so integers give its bits.
#pragma once

#include "kernels/confirm.hpp"

namespace knn::KNN_TARGET {

// The even and the odd bytes of a vector, as 16-bit numbers.
template <class T>
struct Widened {
  Shorts even, odd;

  KNN_INLINE explicit Widened(Vector<uint16_t> pairs) {
    if constexpr (T(-1) < 0) {
      even = Shorts(pairs << 8) >> 8, odd = Shorts(pairs) >> 8;
    } else {
      even = Shorts(pairs & 0xff), odd = Shorts(pairs >> 8);
    }
  }
};

template <class Formula, class T>
void confirm_bytes_as(const uint8_t* query, const Rows& rows, const uint32_t* listed, size_t count,
                      double* totals) {
  using Pairs = Vector<uint16_t>;
  // The last vector overlaps the one before it, and `fresh` masks what that has not covered.
  const size_t last = rows.columns - vector_bytes;
  Vector<uint8_t> numbers;
  for (size_t byte = 0; byte < vector_bytes; ++byte) numbers[byte] = uint8_t(byte);
  const auto fresh = Pairs(numbers >= uint8_t(round_up(last, vector_bytes) - last));
  auto ahead = RowsAhead<T>::of(rows, listed, count);
  for_each_group(0, count, [&](auto group, size_t first) {
    ahead.fetch_for(first);
    const T* stored[group.value];
    Ints sums[group.value] = {};
    KNN_UNROLL
    for (size_t i = 0; i < group.value; ++i) stored[i] = row_at<T>(rows, listed[first + i]);
    const auto add = [&](size_t column, Pairs mask) __attribute__((always_inline)) {
      const Widened<T> shared(load<Pairs>(query + column) & mask);
      KNN_UNROLL
      for (size_t i = 0; i < group.value; ++i) {
        const Widened<T> values(load<Pairs>(stored[i] + column) & mask);
        sums[i] += Formula::paired_terms(values.even, shared.even) +
                   Formula::paired_terms(values.odd, shared.odd);
      }
    };
    for (size_t column = 0; column < last; column += vector_bytes) add(column, ~Pairs{});
    add(last, fresh);
    KNN_UNROLL
    for (size_t i = 0; i < group.value; ++i) totals[first + i] = sum_of<int32_t>(sums[i]);
  });
}

template <class Formula>
void confirm_bytes(const uint8_t* query, const Rows& rows, const uint32_t* listed, size_t count,
                   double* totals) {
  static_assert(vector_bytes <= fewest_byte_columns);
  (rows.dtype == Dtype::int8
       ? confirm_bytes_as<Formula, int8_t>
       : confirm_bytes_as<Formula, uint8_t>)(query, rows, listed, count, totals);
}

}  // namespace knn::KNN_TARGET
