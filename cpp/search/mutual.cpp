#include "search/mutual.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <mutex>
#include <thread>

#include "search/nearest.hpp"
#include "search/searcher.hpp"

namespace knn {
namespace {

// How many blocks to cut the rows into, or 0 if a plain search is as quick. Small blocks leave more
// pairs to share, but start with looser limits, and each row that beats one is confirmed at once.
size_t block_count(size_t row_count, size_t columns, size_t wanted) {
  const auto rows = double(row_count), width = double(columns);
  const double pair = 0.1 + width / 115, shared_pair = 0.54 * (pair + 0.15);  // In cycles.
  const double improving =
      double(wanted) * (1.4 + width / 1500) * (100 + width / 4 + double(wanted));
  const double block = std::max({2 * improving / pair, 512.0, std::min(rows / 16, 8192.0)});
  const double shared =
      block * pair + (rows - block) * shared_pair + improving * std::log(rows / block);
  return rows >= 2 * block && shared < 0.92 * rows * pair ? size_t(rows / block + 0.5) : 0;
}

bool same_rows(const Rows& a, const Rows& b, const Parallelism& parallelism) {
  if (a.dtype != b.dtype || a.count != b.count || a.columns != b.columns) return false;
  if (a.data == b.data && a.stride == b.stride) return true;
  std::atomic<bool> same{true};
  parallel_ranges(a.count, divide_up(1 << 20, row_bytes(a)), parallelism,
                  [&](size_t begin, size_t end, const Worker&) {
                    for (size_t row = begin; row < end && same; ++row) {
                      if (std::memcmp(row_start(a, row), row_start(b, row), row_bytes(a)) != 0)
                        same = false;
                    }
                  });
  return same;
}

// Improves the results where they lie, in the outputs. All threads share it.
class MutualCollector final : public Collector {
 public:
  MutualCollector(Metric metric, size_t rows, size_t k, double* distances, int64_t* indices)
      : metric_(metric), k_(k), distances_(distances), indices_(indices), locks_(rows) {}

  double limit(size_t row) override {
    const std::lock_guard lock(locks_[row]);
    return metric_.outward(distances_[row * k_ + k_ - 1]);
  }

  void collect(size_t query, int64_t, const uint32_t* rows, const double* distances,
               size_t count) override {
    for (size_t i = 0; i < count; ++i) __builtin_prefetch(distances_ + rows[i] * k_ + k_ - 1);
    for (size_t i = 0; i < count; ++i) {
      offer(query, {distances[i], rows[i]});
      offer(rows[i], {distances[i], int64_t(query)});
    }
  }

 private:
  // A byte a row. It is held for a few nanoseconds, and seldom wanted twice.
  struct Lock {
    std::atomic<bool> held{false};
    void lock() {
      while (held.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
    }
    void unlock() { held.store(false, std::memory_order_release); }
  };

  void offer(size_t row, Neighbor offered) {
    double* distances = distances_ + row * k_;
    int64_t* indices = indices_ + row * k_;
    const std::lock_guard lock(locks_[row]);
    const auto beats = [&](size_t place) {
      return offered < Neighbor{metric_.outward(distances[place]), indices[place]};
    };
    size_t place = k_ - 1;
    if (!beats(place)) return;
    for (; place > 0 && beats(place - 1); --place) {
      distances[place] = distances[place - 1], indices[place] = indices[place - 1];
    }
    distances[place] = metric_.outward(offered.distance), indices[place] = offered.row;
  }

  const Metric metric_;
  const size_t k_;
  double* const distances_;
  int64_t* const indices_;
  std::vector<Lock> locks_;
};

}  // namespace

bool search_mutually(const Segment& segment, const Rows& queries, size_t k, bool without_own_rows,
                     const Parallelism& parallelism, double* distances, int64_t* indices) {
  const Rows& rows = segment.rows();
  if (queries.count != rows.count || !segment.panels() || segment.copies()) return false;
  const size_t wanted = k + without_own_rows,
               blocks = block_count(rows.count, rows.columns, wanted);
  const Parallelism team =
      parallelism.for_nanoseconds(double(rows.count) * double(rows.count * rows.columns) / 1000);
  if (blocks == 0 || !same_rows(rows, queries, team)) return false;
  if (segment.late_tree().for_search(rows.count, parallelism)) return false;
  const Metric metric = segment.metric();
  metric.refuse_overflow("Q", segment.largest(), segment.largest(), rows.columns);

  const auto block = [&](size_t number) {
    const auto border = [&](size_t of) {
      return std::min(round_up(rows.count * of / blocks, 64), rows.count);
    };
    return Part{&segment, 0, border(number), border(number + 1)};
  };
  // A task is one piece of a block, as queries, against a whole block.
  const size_t most = most_block_queries(rows.count / blocks, rows.columns, wanted, team.threads);
  const size_t pieces =
      std::max(divide_up(rows.count / blocks + 64, most), divide_up(2 * team.threads, blocks));
  const auto piece = [&](size_t number) {
    const Part of = block(number / pieces);
    const size_t size =
        round_up(divide_up(of.end - of.begin, pieces), segment.kernels().tile_queries);
    const size_t first = std::min(of.begin + number % pieces * size, of.end);
    return std::pair(first, std::min(size, of.end - first));
  };
  std::vector<std::optional<Searcher>> searchers(team.threads);
  std::atomic<size_t> tried{0}, stepped_down{0};
  std::atomic<bool> given_up{false};
  // Where the codes fail, or rows lie far from their own block, a plain search does better.
  const auto search = [&](const Part& part, size_t first, size_t count, size_t with_wanted,
                          Collector& collector, const Worker& worker) {
    std::optional<Searcher>& searcher = searchers[worker.number()];
    if (!searcher) searcher.emplace(segment.kernels(), metric, rows, with_wanted);
    const size_t failed = searcher->search(part, first, count, collector, worker);
    const size_t all = tried += count;
    if ((stepped_down += failed) > all / 8) given_up = true;
  };

  // Each row's nearest within its own block give it a limit.
  std::vector<Buffer<Neighbor>> storage(team.threads);
  parallel_for(blocks * pieces, team, [&](size_t task, const Worker& worker) {
    const auto [first, count] = piece(task);
    if (count == 0 || given_up) return;
    NearestCollector collector(first, count, wanted, storage[worker.number()]);
    search(block(task / pieces), first, count, wanted, collector, worker);
    for (size_t row = first; row < first + count; ++row) {
      collector.of(row).write(metric, without_own_rows ? int64_t(row) : -1, distances + row * k,
                              indices + row * k);
    }
  });
  if (given_up) return false;

  // Each block meets the next half of them, around a circle.
  for (std::optional<Searcher>& searcher : searchers) searcher.reset();
  tried = stepped_down = 0;
  MutualCollector collector(metric, rows.count, k, distances, indices);
  const auto meet = [&](size_t task, const Worker& worker) {
    const size_t own_piece = task % (blocks * pieces), step = task / (blocks * pieces) + 1;
    const auto [first, count] = piece(own_piece);
    if (count == 0 || given_up) return;
    Part other = block((own_piece / pieces + step) % blocks);
    std::vector<double> limits(other.end - other.begin);
    for (size_t i = 0; i < limits.size(); ++i) limits[i] = collector.limit(other.begin + i);
    other.row_limits = limits.data();
    search(other, first, count, 0, collector, worker);
  };
  parallel_for(blocks * (blocks - 1) / 2 * pieces, team, meet);
  return !given_up;
}

}  // namespace knn
