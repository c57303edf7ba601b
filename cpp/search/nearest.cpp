#include "search/nearest.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <stdexcept>

#include "kernels/dispatch.hpp"
#include "search/mutual.hpp"

namespace knn {

void NearestSet::offer_all(const double* distances, int64_t base, const uint32_t* rows,
                           size_t count) {
  for (size_t i = 0; i < count;) {
    Neighbor* next = kept_ + size_;
    const size_t end = std::min(count, i + room(k_) - size_);
    if (const Neighbor kth = kth_; kth.row == INT64_MAX) {
      for (; i < end; ++i) {
        *next = {distances[i], base + rows[i]};
        next += !std::isnan(distances[i]);  // Shared rows may have been changed.
      }
    } else {
      for (; i < end; ++i) {
        const Neighbor offered = *next = {distances[i], base + rows[i]};
        next += offered < kth;
      }
    }
    size_ = size_t(next - kept_);
    if (size_ == room(k_)) limit();
  }
}

double NearestSet::limit() {
  if (size_ >= k_) {
    sort();
    kth_ = kept_[k_ - 1];
  }
  return kth_.distance;
}

size_t NearestSet::sort() {
  if (size_ != sorted_) sort_neighbors(kept_, size_);
  return sorted_ = size_ = std::min(size_, k_);
}

void NearestSet::write(Metric metric, int64_t own_row, double* distances, int64_t* indices) {
  size_t count = k_;
  if (sort() < count) {
    throw std::runtime_error("the rows that this index shares have changed since it was built");
  }
  if (own_row >= 0) {
    // Equal rows, or larger inner products, can push a row out of its own result.
    const auto is_own = [&](const Neighbor& neighbor) { return neighbor.row == own_row; };
    Neighbor* own = std::find_if(kept_, kept_ + --count, is_own);
    std::copy(own + 1, kept_ + k_, own);
  }
  for (size_t i = 0; i < count; ++i) {
    distances[i] = metric.outward(kept_[i].distance), indices[i] = kept_[i].row;
  }
}

NearestCollector::NearestCollector(size_t first_query, size_t query_count, size_t k,
                                   Buffer<Neighbor>& storage)
    : first_query_(first_query) {
  Neighbor* places = storage.reserve(query_count * NearestSet::room(k));
  sets_.reserve(query_count);
  for (size_t i = 0; i < query_count; ++i) sets_.emplace_back(k, places + i * NearestSet::room(k));
}

void search_nearest(const Segments& segments, const Rows& queries, size_t k,
                    std::optional<size_t> own_first_row, const Parallelism& parallelism,
                    double* distances, int64_t* indices) {
  const size_t wanted = own_first_row ? k + 1 : k;
  if (k > 0 && segments.size() == 1 && own_first_row.value_or(0) == 0 &&
      search_mutually(*segments[0], queries, k, own_first_row.has_value(), parallelism, distances,
                      indices)) {
    return;
  }
  const Search search(segments, "Q", queries, wanted, parallelism);
  if (k == 0 || wanted > search.rows()) throw std::invalid_argument("k is out of range");
  const auto write = [&](size_t query, NearestSet& set) {
    const int64_t own_row = own_first_row ? int64_t(*own_first_row + query) : -1;
    set.write(search.metric(), own_row, distances + query * k, indices + query * k);
  };

  // With several slices, each leaves its part of a query's result here.
  const size_t slices = search.slices(), query_parts = slices * wanted;
  std::vector<Neighbor> parts(slices > 1 ? queries.count * query_parts : 0, Neighbor{NAN, 0});
  std::vector<Buffer<Neighbor>> storage(search.team().threads);
  search.for_each_task([&](const SearchTask& task) {
    NearestCollector collector(task.first_query, task.query_count, wanted,
                               storage[task.worker.number()]);
    task.run(collector);
    for (size_t query = task.first_query; query < task.first_query + task.query_count; ++query) {
      NearestSet& set = collector.of(query);
      if (wanted > 1024) task.worker.checkpoint();
      if (slices == 1) {
        write(query, set);
      } else {
        std::copy_n(set.data(), set.sort(), &parts[query * query_parts + task.slice * wanted]);
      }
    }
  });
  if (slices == 1) return;
  const Parallelism team = search.team().for_nanoseconds(10 * double(parts.size()));
  parallel_for(queries.count, team, [&](size_t query, const Worker& worker) {
    NearestSet set(wanted, storage[worker.number()].reserve(NearestSet::room(wanted)));
    for (size_t i = query * query_parts; i < (query + 1) * query_parts; ++i) {
      set.offer(parts[i].distance, parts[i].row);
    }
    write(query, set);
  });
}

void top_k(const Rows& matrix, size_t k, const Parallelism& parallelism, double* values,
           int64_t* indices) {
  if (k == 0 || k > matrix.columns) throw std::invalid_argument("k is out of range");
  const Kernels& kernels = active_kernels();
  const size_t cost = matrix.columns + 256 * k;
  const auto select = [&](size_t begin, size_t end, const Worker&) {
    Buffer<Neighbor> storage;
    alignas(64) double working[1024];
    std::array<uint32_t, std::size(working)> places;
    std::iota(places.begin(), places.end(), 0);
    for (size_t row = begin; row < end; ++row) {
      NearestSet set(k, storage.reserve(NearestSet::room(k)));
      for (size_t first = 0; first < matrix.columns; first += std::size(working)) {
        Rows piece = matrix;
        piece.data += first * item_bytes(matrix.dtype);
        piece.columns = std::min(std::size(working), matrix.columns - first);
        require_finite("distances", kernels.load_row(piece, row, working).largest);
        if (first + piece.columns < 32 * k) {
          set.offer_all(working, int64_t(first), places.data(), piece.columns);
          continue;
        }
        for (size_t i = 0; i < piece.columns; ++i) {
          // Later columns lose ties, and most are far enough for this branch to predict well.
          if (working[i] < set.known_limit()) set.offer(working[i], int64_t(first + i));
        }
      }
      set.write(Metric{}, -1, values + row * k, indices + row * k);
    }
  };
  parallel_ranges(matrix.count, divide_up(1 << 18, cost),
                  parallelism.for_nanoseconds(0.3 * double(matrix.count * cost)), select);
}

}  // namespace knn
