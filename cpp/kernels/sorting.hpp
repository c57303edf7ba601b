// Sorting without a branch that depends on the values.
#pragma once

#include "kernels/rows.hpp"

namespace knn::KNN_TARGET {

// A bitonic network on 32-bit values. Every comparison sends the smaller value to the front, so
// places past the end can be left out as if they held infinity.
template <class V>
struct Network {
  static constexpr size_t width = lanes<float>;

  // Compares lane i with lane i ^ distance. Those with `larger` set in their number take the
  // larger.
  template <size_t distance, int32_t larger>
  static KNN_INLINE V exchange(V values) {
    const V others = swap_lanes<distance>(values, std::make_index_sequence<width>{});
    return (lane_numbers() & larger) != 0 ? max(values, others) : min(values, others);
  }

  // Sorts runs of 2 * half lanes that each rise and then fall.
  template <size_t half = width / 2>
  static KNN_INLINE V finish(V values) {
    if constexpr (half > 0) values = finish<half / 2>(exchange<half, half>(values));
    return values;
  }

  template <size_t run = width>
  static KNN_INLINE V sorted(V values) {
    if constexpr (run > 1) {
      values = finish<run / 4>(exchange<run - 1, run / 2>(sorted<run / 2>(values)));
    }
    return values;
  }

  static KNN_INLINE V reversed(V values) {
    return swap_lanes<width - 1>(values, std::make_index_sequence<width>{});
  }

  static void sort(V* vectors, size_t count) {
    for (size_t i = 0; i < count; ++i) vectors[i] = sorted(vectors[i]);
    for (size_t run = 1; run < count; run *= 2) {
      for (size_t i = run; i < count; i = (i + 1) | run) {
        V& mirror = vectors[i ^ (2 * run - 1)];
        const V a = mirror, b = reversed(vectors[i]);
        // The larger ones may stay reversed: what follows sorts them either way.
        mirror = min(a, b), vectors[i] = max(a, b);
      }
      for (size_t half = run / 2; half > 0; half /= 2) {
        for (size_t i = half; i < count; i = (i + 1) | half) {
          const V a = vectors[i - half], b = vectors[i];
          vectors[i - half] = min(a, b), vectors[i] = max(a, b);
        }
      }
      for (size_t i = 0; i < count; ++i) vectors[i] = finish(vectors[i]);
    }
  }
};

// The keys grow like the logarithm of the distance from the least value, so that an outlier leaves
// room to tell the others apart.
inline void sort_roughly(double* values, size_t count, uint32_t place_mask, uint32_t* keys) {
  store(values + count, broadcast(values[0]));
  Doubles lows = load<Doubles>(values), highs = lows;
  for (size_t i = lanes<double>; i < count; i += lanes<double>) {
    lows = min(lows, load<Doubles>(values + i)), highs = max(highs, load<Doubles>(values + i));
  }
  const double low = min_of<double>(lows) / 2, range = max_of<double>(highs) / 2 - low;
  const double scale = 0x1p31 / max(range, 0x1p-990);
  for (size_t i = 0; i < count; i += lanes<double>) {
    store_as<float>(keys, i, (load<Doubles>(values + i) * 0.5 - low) * scale + 1);
  }
  const size_t vectors = (count + lanes<float> - 1) / lanes<float>;
  auto* sorted = reinterpret_cast<Words*>(keys);
  for (size_t i = 0; i < vectors; ++i) {
    const Words places = Words(lane_numbers()) + uint32_t(i * lanes<float>);
    // From 1 to 2^31, five bits of a float's exponent are in use.
    const Words key = ((sorted[i] - 0x3f800000) << 4 & ~place_mask) | places;
    sorted[i] = places < uint32_t(count) ? key : ~Words{};
  }
  Network<Words>::sort(sorted, vectors);
}

}  // namespace knn::KNN_TARGET
