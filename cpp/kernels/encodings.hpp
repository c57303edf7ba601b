// How the screens turn a working row into words and Terms.
#pragma once

#include "kernels/tile.hpp"
//
#include "kernels/bounds.hpp"

namespace knn::KNN_TARGET {

// A row in the frame, ready to encode.
struct FramedRow {
  const double* y;
  size_t columns;
  double reach;  // The largest |y|.
  double lift;
  bool whole;
  // A stored row to fetch meanwhile.
  uintptr_t later;
  size_t item_bytes;

  template <class Visit>
  KNN_INLINE void for_each(Visit visit) const {
    const FramedRow row = *this;  // A copy that stores of bytes cannot change.
    for_each_in_chains(padded(columns), [&](size_t column, size_t chain) {
      if (chain * lanes<double> % column_group == 0) prefetch(row.later + column * row.item_bytes);
      visit(column, chain, load<Doubles>(row.y + column));
    });
  }
};

KNN_INLINE FramedRow put_in_frame(const Rows& rows, size_t later_row, RowSize size,
                                  const Frame& frame, double* working) {
  const size_t columns = rows.columns;
  const double* origin = frame.origin;
  const double unit = frame.unit;
  Doubles reach[chains] = {};
  for_each_in_chains(padded(columns), [&](size_t column, size_t chain) {
    const Doubles y = (load<Doubles>(working + column) - load<Doubles>(origin + column)) * unit;
    store(working + column, y);
    reach[chain] = max(reach[chain], abs(y));
  });
  const size_t item_bytes = with_dtype(rows.dtype, [](auto type) { return sizeof type; });
  return {working,
          columns,
          max_of<double>(max_of_chains(reach)),
          size.factor == 0 ? 1.0 : 0.0,
          frame.whole && item_bytes == 1,
          uintptr_t(rows.data) + later_row * size_t(rows.stride),
          item_bytes};
}

// An encoding gives a row's Sums, and makes Terms of them apart, since their roots and quotients
// would hold up the next row.

// Adding this rounds to a whole number and leaves it in the low bits.
constexpr double rounder = 0x1.8p52;

// Signed 8-bit codes with one scale a row.
struct ScaledCodes {
  using Step = DotStep;
  static constexpr size_t max_columns = 130000;  // 128 * 128 * columns fits 32 bits.
  struct Sums {
    double yy, yc, cc, lift;
  };

  template <bool is_query>
  static KNN_INLINE Sums encode(const FramedRow& row, uint8_t* words, int32_t& bias) {
    constexpr double highest = is_query ? query_code_limit : 127;
    constexpr double lowest = highest == 127 ? -128 : -highest;
    constexpr double shifted_rounder = rounder + (is_query ? 0 : row_code_offset);
    const double inverse_step =
        row.whole && row.reach <= -lowest ? 1 : highest / max(row.reach, 0x1p-33);
    Doubles yy[chains] = {}, yc[chains] = {}, cc[chains] = {}, total[chains] = {};
    row.for_each([&](size_t column, size_t chain, Doubles y) {
      const Doubles rounded = min(y * inverse_step, broadcast(highest)) + shifted_rounder;
      const Doubles code = rounded - shifted_rounder;
      store_low_bytes(words + column, Longs(rounded));
      yy[chain] = fma(y, y, yy[chain]);
      yc[chain] = fma(y, code, yc[chain]);
      cc[chain] = fma(code, code, cc[chain]);
      if (is_query) total[chain] += code;
    });
    if (is_query && row.reach <= query_reach) {
      bias = -row_code_offset * int32_t(sum_of_chains(total));
    }
    return {sum_of_chains(yy), sum_of_chains(yc), sum_of_chains(cc), row.lift};
  }

  static KNN_INLINE Terms<float> terms(const Sums& sums, size_t columns) {
    return projection_terms(sums.yy, sums.yc, sums.cc, sums.lift, columns);
  }
};

// Signed 16-bit codes with one scale a row. No row of them is longer than the root of 2^31, so no
// dot product overflows.
struct FineCodes : ScaledCodes {
  using Step = FineDotStep;

  template <bool>
  static KNN_INLINE Sums encode(const FramedRow& row, uint8_t* words, int32_t&) {
    constexpr double longest = 46000;  // Rounding adds at most 181.
    Doubles yy[chains] = {}, yc[chains] = {}, cc[chains] = {};
    row.for_each([&](size_t, size_t chain, Doubles y) { yy[chain] = fma(y, y, yy[chain]); });
    const double squared_norm = sum_of_chains(yy);
    const double inverse_step =
        1 / max(max(row.reach / INT16_MAX, sqrt(squared_norm) / longest), 0x1p-48);
    row.for_each([&](size_t column, size_t chain, Doubles y) {
      const Doubles rounded = y * inverse_step + rounder, code = rounded - rounder;
      store_as<int16_t>(words, column, Longs(rounded));
      yc[chain] = fma(y, code, yc[chain]);
      cc[chain] = fma(code, code, cc[chain]);
    });
    return {squared_norm, sum_of_chains(yc), sum_of_chains(cc), row.lift};
  }
};

// Unsigned 8-bit codes on the frame's own grid, clipped to it.
struct GridCodes {
  using Step = SadStep;
  static constexpr size_t max_columns = 1 << 20;
  struct Sums {
    double rounded_off, clipped_off;
  };

  template <bool>
  static KNN_INLINE Sums encode(const FramedRow& row, uint8_t* words, int32_t&) {
    Doubles rounded_off[chains] = {}, clipped_off[chains] = {};
    row.for_each([&](size_t column, size_t chain, Doubles y) {
      const Doubles clipped = min(max(y, Doubles{}), broadcast(255.0)), rounded = clipped + rounder;
      store_low_bytes(words + column, Longs(rounded));
      rounded_off[chain] += abs(clipped - (rounded - rounder));
      clipped_off[chain] += abs(y - clipped);
    });
    return {sum_of_chains(rounded_off), sum_of_chains(clipped_off)};
  }

  static KNN_INLINE Terms<float> terms(const Sums& sums, size_t columns) {
    return grid_terms(sums.rounded_off, sums.clipped_off, columns);
  }
};

template <class Formula>
struct Float32Values {
  using Step = RealStep<Formula, float>;
  static constexpr size_t max_columns = 1 << 20;
  struct Sums {
    double of_norm, lift;
  };

  template <bool>
  static KNN_INLINE Sums encode(const FramedRow& row, uint8_t* words, int32_t&) {
    Doubles sums[chains] = {};
    row.for_each([&](size_t column, size_t chain, Doubles y) {
      store_as<float>(words, column, y);
      sums[chain] = Formula::norm == 1 ? sums[chain] + abs(y) : fma(y, y, sums[chain]);
    });
    return {sum_of_chains(sums), row.lift};
  }

  static KNN_INLINE Terms<float> terms(const Sums& sums, size_t columns) {
    return float_terms(Formula::norm == 1 ? sums.of_norm : sqrt(sums.of_norm), sums.lift, columns);
  }
};

}  // namespace knn::KNN_TARGET
