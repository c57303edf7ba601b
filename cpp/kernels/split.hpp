// Sorting rows into a tree. They are stored by column, so that whole vectors of them move at once.
#pragma once

#include "kernels/lanes.hpp"

namespace knn::KNN_TARGET {

template <class Real>
void gather_group(const Rows& given, const double* factors, const Group& group) {
  const Rows rows = given;
  const Group to = group;
  with_dtype(rows.dtype, [&](auto type) {
    for (size_t i = 0; i < to.count; ++i) {
      fetch_bytes(row_at<decltype(type)>(rows, to.rows[min(i + 32, to.count - 1)]),
                  to.columns * sizeof type + 32);
      const auto* stored = row_at<decltype(type)>(rows, to.rows[i]);
      const double factor = rows.normalise ? factors[to.rows[i]] : 1;
      Real* values = static_cast<Real*>(to.values) + i;
      if constexpr (sizeof type >= sizeof(float)) {
        for (size_t j = 0; j < to.columns; ++j) values[j * to.count] = Real(stored[j] * factor);
      } else {
        double working[most_tree_columns];
        load_row(rows, to.rows[i], working);
        for (size_t j = 0; j < to.columns; ++j) values[j * to.count] = Real(working[j]);
      }
    }
  });
}

struct Span {
  double low, high;
};

// Of one vector in every `step` values.
template <class Real>
KNN_INLINE Span span_of(const Real* values, size_t count, size_t step) {
  Doubles low = broadcast<double>(values[0]), high = low;
  for (size_t i = 0; i < count; i += step) {
    const Doubles some = only_before(count - i, 0, widen(values + i), values[0]);
    low = min(low, some), high = max(high, some);
  }
  return {min_of<double>(low), max_of<double>(high)};
}

template <class Real>
void enclose_group(const Group& group, double* box) {
  for (size_t j = 0; j < group.columns; ++j) {
    const Real* values = static_cast<const Real*>(group.values) + j * group.count;
    const Span span = span_of(values, group.count, lanes<double>);
    box[2 * j * tree_fanout] = span.low, box[(2 * j + 1) * tree_fanout] = span.high;
  }
}

// Lists the places whose keys are on one side of `cut`, and returns the list's end. Writes up to a
// vector more.
template <class Real>
KNN_INLINE uint32_t* sift(uint32_t* to, const Real* keys, size_t count, Real cut, bool upper) {
  constexpr size_t step = lanes<uint32_t>;
  for (uint32_t i = 0; i < count; i += step) {
    Mask mask = 0;
    KNN_UNROLL
    for (size_t first = 0; first < step; first += lanes<Real>) {
      mask |= at_most(load<Vector<Real>>(keys + i + first), broadcast(cut)) << first;
    }
    mask = (upper ? ~mask : mask) & ((Mask{1} << min(count - i, step)) - 1);
    compress(to, Words(lane_numbers()) + i, mask);
    to += __builtin_popcount(mask);
  }
  return to;
}

// Two columns at a time share the reading of the places.
template <class Real>
KNN_INLINE void take(Real* to, const Group& from, const uint32_t* places, size_t count) {
  const auto* values = static_cast<const Real*>(from.values);
  const size_t stride = from.count, columns = from.columns;
  for (size_t j = 0; j < columns; j += 2) {
    const size_t next = min(j + 1, columns - 1);
    for (size_t i = 0; i < count; ++i) {
      const Real a = values[j * stride + places[i]], b = values[next * stride + places[i]];
      to[j * count + i] = a, to[next * count + i] = b;
    }
  }
}

template <class Real>
Cut halve_group(const Group& group, void* to_values, uint32_t* to_rows) {
  const auto* values = static_cast<const Real*>(group.values);
  const size_t count = group.count, columns = group.columns;
  // A sample shows the widest column, unless it is one row over and over.
  size_t column = 0;
  Span widest = {};
  const size_t steps[] = {max((count + 7) / 8, lanes<double>), lanes<double>};
  for (size_t look = 0; widest.low == widest.high; ++look) {
    if (look == 2) return {infinity, 0, uint32_t(count)};
    for (size_t j = 0; j < columns; ++j) {
      const Span span = span_of(values + j * count, count, steps[look]);
      if (span.high - span.low > widest.high - widest.low) widest = span, column = j;
    }
  }

  const Real* keys = values + column * count;
  double sample[8 * tried_values];
  const size_t samples = count > 512 ? 8 * tried_values : 2 * tried_values,
               stride = (count << 8) / samples;
  // The first ones, which are tried as the median, are spread over all the rows too.
  for (size_t i = 0; i < samples; ++i) {
    sample[i] =
        keys[(i % tried_values * (samples / tried_values) + i / tried_values) * stride >> 8];
  }
  const double median =
      least_covering(Lanes<tried_values>::at(sample), sample, samples, samples * 15 / 32);
  // Some row must be above the cut.
  Real cut = Real(median);
  if (median >= widest.high) {
    cut = sizeof(Real) == 4 ? Real(__builtin_nextafterf(float(widest.high), -__builtin_inff()))
                            : Real(__builtin_nextafter(widest.high, -infinity));
  }

  const auto later_rows = load<Words>(to_rows + count);  // They belong to other groups.
  const auto lower = size_t(sift(to_rows, keys, count, cut, false) - to_rows);
  store(sift(to_rows + lower, keys, count, cut, true), later_rows);
  take(static_cast<Real*>(to_values), group, to_rows, lower);
  take(static_cast<Real*>(to_values) + lower * columns, group, to_rows + lower, count - lower);
  for (size_t i = 0; i < count; ++i) to_rows[i] = group.rows[to_rows[i]];
  return {cut, uint32_t(column), uint32_t(lower)};
}

template <class Real>
constexpr SplitKernels split_kernels = {gather_group<Real>, enclose_group<Real>, halve_group<Real>};

}  // namespace knn::KNN_TARGET
