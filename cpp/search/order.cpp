#include "search/order.hpp"

#include <algorithm>

#include "kernels/dispatch.hpp"
#include "search/buffer.hpp"
#include "search/parallel.hpp"

// Comparison sorts spend their time on mispredicted branches. Both ways of dealing below leave
// nothing to compare but ties and near ties.

namespace knn {
namespace {

constexpr size_t most_ranked = 32, most_keyed = 1 << 13;

void sort_by_rank(Neighbor* neighbors, size_t count) {
  Neighbor undealt[most_ranked];
  alignas(64) double distances[most_ranked + column_group];
  uint8_t ranks[most_ranked + column_group], tied[most_ranked] = {};
  for (size_t i = 0; i < count; ++i) distances[i] = (undealt[i] = neighbors[i]).distance;
  active_kernels().count_smaller(distances, count, ranks);
  for (size_t i = 0; i < count; ++i) {
    const size_t first = ranks[i];
    size_t place = first + tied[first]++;
    for (; place > first && undealt[i].row < neighbors[place - 1].row; --place) {
      neighbors[place] = neighbors[place - 1];
    }
    neighbors[place] = undealt[i];
  }
}

void sort_by_key(Neighbor* neighbors, size_t count) {
  thread_local struct {
    Buffer<Neighbor> undealt;
    Buffer<double> distances;
    Buffer<uint32_t> keys;
  } kept;
  const size_t room = round_up(count + 16, 512);
  Neighbor* undealt = kept.undealt.reserve(room);
  double* distances = kept.distances.reserve(room);
  uint32_t* keys = kept.keys.reserve(room);
  std::copy_n(neighbors, count, undealt);
  for (size_t i = 0; i < count; ++i) distances[i] = neighbors[i].distance;
  const uint32_t place_mask = UINT32_MAX >> __builtin_clz(uint32_t(count));
  active_kernels().sort_roughly(distances, count, place_mask, keys);

  for (size_t i = 0; i < count; ++i) neighbors[i] = undealt[keys[i] & place_mask];
  const auto nearly_tied = [=](uint32_t a, uint32_t b) { return (a ^ b) <= place_mask; };
  uint32_t* const last = keys + count;
  for (uint32_t *run = keys, *end; (run = std::adjacent_find(run, last, nearly_tied)) != last;
       run = end) {
    end = std::find_if_not(run, last, [&](uint32_t key) { return nearly_tied(key, *run); });
    Neighbor *first = neighbors + (run - keys), *past = neighbors + (end - keys);
    if (!std::is_sorted(first, past)) std::sort(first, past);
  }
}

}  // namespace

void sort_neighbors(Neighbor* neighbors, size_t count) {
  if (count > most_keyed) {
    std::nth_element(neighbors, neighbors + count / 2, neighbors + count);
    sort_neighbors(neighbors, count / 2);
    sort_neighbors(neighbors + count / 2, count - count / 2);
  } else if (count > 1) {
    (count <= most_ranked ? sort_by_rank : sort_by_key)(neighbors, count);
  }
}

}  // namespace knn
