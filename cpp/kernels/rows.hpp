// Reading stored rows as float64.
#pragma once

#include KNN_SIMD_HEADER
#include "kernels/types.hpp"

namespace knn::KNN_TARGET {

constexpr size_t round_up(size_t value, size_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

constexpr size_t padded(size_t columns) { return round_up(columns, column_group); }

// Calls `visit` with a value of the stored type.
template <class Visit>
KNN_INLINE auto with_dtype(Dtype dtype, Visit visit) {
  switch (dtype) {
    case Dtype::float32:
      return visit(float{});
    case Dtype::float16:
      return visit(Half{});
    case Dtype::uint8:
      return visit(uint8_t{});
    case Dtype::int8:
      return visit(int8_t{});
    default:
      return visit(double{});
  }
}

template <class T>
KNN_INLINE const T* row_at(const Rows& rows, size_t row) {
  return reinterpret_cast<const T*>(rows.data + ptrdiff_t(row) * rows.stride);
}

template <class T, class V>
KNN_INLINE void store_as(void* row, size_t column, V values) {
  typedef T Narrow __attribute__((vector_size(lanes<double> * sizeof(T))));
  const Narrow narrow = __builtin_convertvector(values, Narrow);
  __builtin_memcpy(static_cast<uint8_t*>(row) + column * sizeof(T), &narrow, sizeof narrow);
}

// The contract's order of additions: column j goes to partial sum j mod 8, in rising order of j,
// and the partial sums join as ((0+4) + (2+6)) + ((1+5) + (3+7)).
struct OrderedSum {
  static constexpr size_t vectors = column_group / lanes<double>;
  Doubles parts[vectors] = {};

  KNN_INLINE void suspend(double* to) const {
    KNN_UNROLL
    for (size_t part = 0; part < vectors; ++part) store(to + part * lanes<double>, parts[part]);
  }

  KNN_INLINE void resume(const double* from) {
    KNN_UNROLL
    for (size_t part = 0; part < vectors; ++part)
      parts[part] = load<Doubles>(from + part * lanes<double>);
  }

  KNN_INLINE double total() {
    KNN_UNROLL
    for (size_t half = vectors / 2; half > 0; half /= 2) {
      KNN_UNROLL
      for (size_t part = 0; part < half; ++part) parts[part] += parts[part + half];
    }
    return sum_of<double>(parts[0]);
  }
};

// Calls visit(column, part, read) for each vector of a padded row. read(row) gives that vector of a
// stored row, and `part` is its place in an OrderedSum.
template <class Visit>
KNN_INLINE void for_each_vector(size_t columns, Visit visit) {
  size_t group = 0;
  for (; group + column_group <= columns; group += column_group) {
    KNN_UNROLL
    for (size_t part = 0; part < OrderedSum::vectors; ++part) {
      const size_t column = group + part * lanes<double>;
      visit(column, part, [=](const auto* row) { return widen(row + column); });
    }
  }
  if (group == columns) return;
  KNN_UNROLL
  for (size_t part = 0; part < OrderedSum::vectors; ++part) {
    const size_t column = group + part * lanes<double>, start = min(column, columns);
    const size_t count = min(columns - start, lanes<double>);
    visit(column, part, [=](const auto* row) { return widen_first(row + start, count); });
  }
}

// Several running values, so that a step does not wait for the one before it.
constexpr size_t chains = 4;

// Calls visit(column, chain) for each whole vector before column `end`.
template <class Visit>
KNN_INLINE void for_each_in_chains(size_t end, Visit visit) {
  size_t column = 0;
  for (; column + chains * lanes<double> <= end; column += chains * lanes<double>) {
    KNN_UNROLL
    for (size_t chain = 0; chain < chains; ++chain) visit(column + chain * lanes<double>, chain);
  }
  for (; column + lanes<double> <= end; column += lanes<double>) visit(column, 0);
}

KNN_INLINE double sum_of_chains(const Doubles (&sums)[chains]) {
  return sum_of<double>((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

template <class V>
KNN_INLINE V max_of_chains(const V (&values)[chains]) {
  return max(max(values[0], values[1]), max(values[2], values[3]));
}

inline double normalise(double* working, size_t columns, double largest) {
  if (largest == 0) return 0;
  // A power of two keeps the squares in range.
  const double shift = largest > 0x1p400 ? 0x1p-600 : largest < 0x1p-400 ? 0x1p600 : 1;
  OrderedSum squares;
  for_each_vector(padded(columns), [&](size_t, size_t part, auto read) {
    const Doubles values = read(working) * shift;
    squares.parts[part] += values * values;
  });
  const double factor = shift / sqrt(squares.total());
  for (size_t column = 0; column < padded(columns); column += lanes<double>) {
    store(working + column, load<Doubles>(working + column) * factor);
  }
  return factor;
}

inline RowSize load_row(const Rows& rows, size_t row, double* working) {
  // As integers, magnitudes keep their order, and NaN and infinity come last.
  using Bits = Vector<int64_t>;
  const size_t columns = rows.columns;
  const int64_t bits = with_dtype(rows.dtype, [&](auto type) {
    const auto* stored = row_at<decltype(type)>(rows, row);
    Bits sizes[chains] = {};
    const auto keep = [&](size_t column, size_t chain, Doubles values) {
      store(working + column, values);
      sizes[chain] = max(sizes[chain], Bits(abs(values)));
    };
    const size_t whole = columns / column_group * column_group;
    for_each_in_chains(
        whole, [&](size_t column, size_t chain) { keep(column, chain, widen(stored + column)); });
    for_each_vector(columns - whole, [&](size_t column, size_t, auto read) {
      keep(whole + column, 1, read(stored + whole));
    });
    return max_of<int64_t>(max_of_chains(sizes));
  });
  const double largest = load<double>(&bits);
  const double size = largest <= __DBL_MAX__ ? largest : __builtin_nan("");
  return {size, rows.normalise ? normalise(working, rows.columns, size) : 1};
}

}  // namespace knn::KNN_TARGET
