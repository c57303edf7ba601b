// The steps of a walk through a tree.
#pragma once

#include "kernels/lanes.hpp"

namespace knn::KNN_TARGET {

// OrderedSum's order of additions, over columns first, first + step and so on. term(j) is column
// j's term in every lane. Columns that do not exist would add zero, which changes no bit.
template <size_t first = 0, size_t step = 1, class Term>
KNN_INLINE auto ordered_total(size_t columns, Term term) {
  if constexpr (step == column_group) {
    auto part = term(first);
    for (size_t j = first + step; j < columns; j += step) part = part + term(j);
    return part;
  } else {
    const auto total = ordered_total<first, 2 * step>(columns, term);
    if (first + step >= columns) return total;
    return total + ordered_total<first + step, 2 * step>(columns, term);
  }
}

// The branch to fetch during visit i, if any.
KNN_INLINE const Branch* upcoming(const Walk& walk, const Visit* visits, size_t i, size_t count) {
  const size_t later = i + 24;
  if (!walk.large || later >= count || visits[later].branch == visits[later - 1].branch)
    return nullptr;
  return visits[later].branch;
}

// The sum to each box's nearest point. Rounding is monotonic, so no row inside has a smaller one.
template <class Formula>
void open_nodes(const Walk& given, const Visit* visits, size_t count, Opened* opened) {
  const Walk walk = given;
  for (size_t i = 0; i < count; ++i) {
    if (const Branch* later = upcoming(walk, visits, i, count)) {
      fetch_bytes(later->node, sizeof(TreeNode) + walk.columns * node_column_bytes);
    }
    const auto* boxes = reinterpret_cast<const double*>(visits[i].branch->node + 1);
    const double* query = visits[i].reach->query;
    const auto term = [&](size_t j) KNN_INLINE_LAMBDA {
      const Doubles value = broadcast(query[j]);
      return Lanes<tree_fanout>::of([&](size_t first) KNN_INLINE_LAMBDA {
        const double* low = boxes + 2 * j * tree_fanout + first;
        return Formula::term(max(min(value, widen(low + tree_fanout)), widen(low)), value);
      });
    };
    ordered_total(walk.columns, term).write(opened[i].sums);
  }
}

inline Picked pick_branches(const Visit* visits, size_t count, const Opened* opened, bool nearest,
                            uint32_t* masks, uint32_t* places) {
  Picked picked = {0, false};
  for (size_t i = 0; i < count; ++i) {
    const auto sums = Lanes<tree_fanout>::at(opened[i].sums);
    double limit = visits[i].reach->limit;
    if (nearest || limit == __DBL_MAX__) {
      const double least = sums.least();
      picked.some_left |= least < limit;
      limit = min(limit, least);
    }
    masks[i] = sums.within(limit);
  }
  // Branch by branch, so that visits to one branch follow each other while it is in the cache.
  store(masks + count, Words{});
  for (uint32_t branch = 0; branch < tree_fanout; ++branch) {
    for (uint32_t i = 0; i < count; i += lanes<uint32_t>) {
      const Ints bits = Ints(load<Words>(masks + i) >> branch & 1);
      const Mask mask = at_most(broadcast(1.0f), to_floats(bits));
      compress(places + picked.count, (Words(lane_numbers()) + i) * tree_fanout + branch, mask);
      picked.count += size_t(__builtin_popcount(mask));
    }
  }
  return picked;
}

// Writes the rows within the limit at the end of the reach's list.
template <size_t count>
KNN_INLINE void list_within(Reach& reach, const Lanes<count>& sums, const uint32_t* rows) {
  KNN_UNROLL
  for (size_t first = 0; first < count; first += lanes<uint32_t>) {
    const Doubles low = sums.from(first), high = sums.from(first + lanes<double>);
    const Mask low_mask = at_most(low, broadcast(reach.limit));
    const Mask high_mask = at_most(high, broadcast(reach.limit));
    const Mask mask = low_mask | high_mask << lanes<double>;
    compress(reach.sums + reach.size, low, low_mask);
    compress(reach.sums + reach.size + __builtin_popcount(low_mask), high, high_mask);
    compress(reach.rows + reach.size, load<Words>(rows + first), mask);
    reach.size += uint32_t(__builtin_popcount(mask));
  }
}

template <class Formula, class Real>
size_t scan_leaves(const Walk& given, const Visit* visits, size_t count) {
  const Walk walk = given;
  const auto values_of = [&](const Branch& leaf) {
    return static_cast<const Real*>(walk.values) + leaf.begin * walk.columns;
  };
  for (size_t i = 0; i < count; ++i) {
    if (const Branch* later = upcoming(walk, visits, i, count)) {
      fetch_bytes(values_of(*later), later->count * walk.columns * sizeof(Real));
      fetch_bytes(walk.rows + later->begin, most_leaf_rows * sizeof(uint32_t));
    }
    const Branch leaf = *visits[i].branch;
    Reach& stored = *visits[i].reach;
    Reach reach = stored;
    auto sums = ordered_total(walk.columns, [&](size_t j) KNN_INLINE_LAMBDA {
      const Doubles value = broadcast(reach.query[j]);
      return Lanes<most_leaf_rows>::of([&](size_t first) KNN_INLINE_LAMBDA {
        return Formula::term(widen(values_of(leaf) + j * leaf.count + first), value);
      });
    });
    sums = sums.of([&](size_t first) KNN_INLINE_LAMBDA {
      return only_before(leaf.count, first, sums.from(first), infinity);
    });
    // With more columns, few leaves have a row in reach, so this branch predicts well.
    if (walk.columns > 4 && !sums.within(reach.limit)) continue;
    if (walk.wanted == 1) reach.limit = min(reach.limit, sums.least() * tie_ratio + tie_floor);
    list_within(reach, sums, walk.rows + leaf.begin);
    stored.limit = reach.limit, stored.size = reach.size;
    if (reach.size >= walk.full) return i + 1;
  }
  return count;
}

// Three loops, since one would be too long for the work on several reaches to overlap.
inline void tighten_reaches(Reach* const* reaches, size_t count, size_t wanted) {
  using Tried = Lanes<tried_values>;
  for (size_t r = 0; r < count; ++r) {
    Tried::of([](size_t) {
      return broadcast(infinity);
    }).write(reaches[r]->sums + reaches[r]->size);
  }
  for (size_t r = 0; r < count; ++r) {
    const Reach reach = *reaches[r];
    Tried tried = Tried::at(reach.sums);
    if (reach.size > 2 * tried_values) {
      double spread[tried_values];
      for (size_t i = 0; i < tried_values; ++i)
        spread[i] = reach.sums[i * reach.size / tried_values];
      tried = Tried::at(spread);
    }
    const double sum = least_covering(tried, reach.sums, reach.size, wanted);
    reaches[r]->limit = min(reach.limit, sum * tie_ratio + tie_floor);
  }
  for (size_t r = 0; r < count; ++r) {
    Reach reach = *reaches[r];
    reach.size = 0;
    for (size_t i = 0, size = reaches[r]->size; i < size; i += tried_values) {
      list_within(reach, Tried::at(reach.sums + i), reach.rows + i);
    }
    reaches[r]->size = reach.size, reaches[r]->due = uint32_t(reach.size + wanted / 4 + 1);
  }
}

template <class Formula>
constexpr WalkKernels walk_kernels = {open_nodes<Formula>, pick_branches,
                                      scan_leaves<Formula, float>, scan_leaves<Formula, double>,
                                      tighten_reaches};

}  // namespace knn::KNN_TARGET
