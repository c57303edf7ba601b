// Selection on shortlists, by counting whole vectors: no branch depends on a single entry.
#pragma once

#include "kernels/sorting.hpp"

namespace knn::KNN_TARGET {

KNN_INLINE Mask first_bits(size_t count) { return (Mask{1} << min(count, lanes<float>)) - 1; }

// Writes the lanes in `mask` at place `size`, and returns the new size.
KNN_INLINE uint32_t append(const Shortlist& list, uint32_t size, Floats lower, Floats upper,
                           Words positions, Mask mask) {
  compress(list.lower + size, lower, mask);
  compress(list.upper + size, upper, mask);
  compress(list.positions + size, positions, mask);
  return size + uint32_t(__builtin_popcount(mask));
}

inline void drop_beyond_limit(Shortlist& shortlist) {
  const Shortlist list = shortlist;
  uint32_t kept = 0;
  for (size_t i = 0; i < list.size; i += lanes<float>) {
    const Floats lower = load<Floats>(list.lower + i);
    const Mask mask = at_most(lower, broadcast(list.limit)) & first_bits(list.size - i);
    kept = append(list, kept, lower, load<Floats>(list.upper + i), load<Words>(list.positions + i),
                  mask);
  }
  shortlist.size = kept;
}

inline float kth_least(float* values, size_t size, size_t k, size_t surplus, float limit) {
  const Floats infinite = broadcast(__builtin_inff());
  store(values + size, infinite);
  if (k == 1) {
    Floats least = broadcast(limit);
    for (size_t i = 0; i < size; i += lanes<float>) least = min(least, load<Floats>(values + i));
    return min_of<float>(least);
  }
  if (size < k) return limit;
  if (constexpr size_t few = 4; size <= few * lanes<float>) {
    Floats sorted[few];
    size_t vectors = 0;
    for (size_t i = 0; i < size; i += lanes<float>) sorted[vectors++] = load<Floats>(values + i);
    Network<Floats>::sort(sorted, vectors);
    return min(load<float>(reinterpret_cast<const uint8_t*>(sorted) + 4 * (k - 1)), limit);
  }

  const auto count_to = [&](float value) {
    size_t count = 0;
    for (size_t i = 0; i < size; i += lanes<float>) {
      count += size_t(__builtin_popcount(at_most(load<Floats>(values + i), broadcast(value))));
    }
    return count;
  };
  const auto largest_to = [&](float value) {
    Floats largest = -infinite;
    for (size_t i = 0; i < size; i += lanes<float>) {
      const Floats these = load<Floats>(values + i);
      largest = max(largest, these <= value ? these : -infinite);
    }
    return max_of<float>(largest);
  };
  size_t count = count_to(limit);
  if (count < k) return limit;
  Floats least = infinite;
  for (size_t i = 0; i < size; i += lanes<float>) least = min(least, load<Floats>(values + i));
  float low = min_of<float>(least), high = largest_to(limit);
  // At least k are at or below `high` throughout. Ties can keep the count up, hence the cap.
  for (int round = 1; round <= 24 && count > k + surplus && low < high; ++round) {
    const float middle = low + (high - low) / 2;
    const size_t below = count_to(middle);
    const bool enough = below >= k;
    high = enough ? middle : high, low = enough ? low : middle, count = enough ? below : count;
    if (round % 6 == 0) high = largest_to(high);  // Leaps over the gap below an outlier.
  }
  return largest_to(high);
}

// The k-th least of the minima of a few times k groups is seldom far above the k-th least of all.
inline float opening_limit(const Opening& opening, size_t k, float limit, float* scratch) {
  store(opening.upper + opening.size, broadcast(__builtin_inff()));
  float* values = opening.upper;
  size_t vectors = (opening.size + lanes<float> - 1) / lanes<float>;
  while (vectors > 1 && (vectors + 1) / 2 * lanes<float> >= 2 * k + 4) {
    const size_t half = (vectors + 1) / 2;
    for (size_t i = 0; i < half; ++i) {
      const Floats other = load<Floats>(values + min(i + half, vectors - 1) * lanes<float>);
      const Floats these = load<Floats>(values + i * lanes<float>);
      store(scratch + i * lanes<float>, i + half < vectors ? min(these, other) : these);
    }
    values = scratch, vectors = half;
  }
  return kth_least(values, min(vectors * lanes<float>, opening.size), k, k / 16, limit);
}

inline size_t list_opening(const Opening& given, size_t first, Shortlist& shortlist) {
  const Opening opening = given;
  const Shortlist list = shortlist;
  store(opening.lower + opening.size, broadcast(__builtin_inff()));
  size_t size = list.size;
  Words places = Words(lane_numbers()) + uint32_t(first);
  for (; first < opening.size && size < list.due; first += lanes<float>) {
    const Mask mask = at_most(load<Floats>(opening.lower + first), broadcast(list.limit));
    compress(list.positions + size, places, mask);
    size += size_t(__builtin_popcount(mask));
    places += lanes<float>;
  }
  for (size_t i = list.size; i < size; ++i) {
    const uint32_t place = list.positions[i];
    list.lower[i] = opening.lower[place], list.upper[i] = opening.upper[place];
    list.positions[i] = opening.positions[place];
  }
  shortlist.size = uint32_t(size);
  return min(first, opening.size);
}

inline void count_smaller(double* values, size_t count, uint8_t* smaller) {
  store(values + count, broadcast(__builtin_inf()));
  for (size_t first = 0; first < count; first += lanes<double>) {
    const Doubles these = load<Doubles>(values + first);
    Longs even = {}, odd = {};
    for (size_t other = 0; other < count; other += 2) {
      even = values[other] < these ? even + 1 : even;
      odd = values[other + 1] < these ? odd + 1 : odd;
    }
    store_low_bytes(smaller + first, even + odd);
  }
}

}  // namespace knn::KNN_TARGET
