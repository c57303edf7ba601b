#include "search/radius.hpp"

#include <algorithm>
#include <utility>

namespace knn {
namespace {

struct TooManyNeighbors final : std::bad_alloc {
  const char* what() const noexcept override {
    return "the rows within the radius need more memory than this machine has; pass a smaller "
           "radius or fewer queries at a time";
  }
};

struct RadiusCollector final : Collector {
  Metric metric;
  const double* radii;
  std::optional<size_t> own_first_row;
  std::vector<Neighbor>* found;
  size_t found_stride;
  std::atomic<size_t>* total;
  size_t most_neighbors, uncounted = 0;
  Buffer<Neighbor> sifting;

  double limit(size_t query) override { return metric.outward(radii[query]); }

  void collect(size_t query, int64_t base, const uint32_t* rows, const double* distances,
               size_t count) override {
    const double radius = limit(query);
    const int64_t own_row = own_first_row ? int64_t(*own_first_row + query) : -1;
    std::vector<Neighbor>& kept = found[query * found_stride];
    Neighbor* sifted = sifting.reserve(round_up(count, 256));
    size_t size = 0;
    for (size_t i = 0; i < count; ++i) {
      sifted[size] = {distances[i], base + rows[i]};
      size += (distances[i] <= radius) & (base + rows[i] != own_row);
    }
    kept.insert(kept.end(), sifted, sifted + size);
    if ((uncounted += size) < 4096) return;  // All threads share the total.
    if ((*total += std::exchange(uncounted, 0)) > most_neighbors) throw TooManyNeighbors();
  }
};

}  // namespace

RadiusSearch::RadiusSearch(const Segments& segments, const Rows& queries, const double* radii,
                           std::optional<size_t> own_first_row, size_t memory,
                           const Parallelism& parallelism)
    : metric_(segments.front()->metric()), parallelism_(parallelism) {
  const Search search(segments, "Q", queries, 0, parallelism);
  slices_ = search.slices();
  found_.resize(queries.count * slices_);
  std::atomic<size_t> total{0};
  search.for_each_task([&](const SearchTask& task) {
    RadiusCollector collector;
    collector.metric = metric_;
    collector.radii = radii;
    collector.own_first_row = own_first_row;
    collector.found = &found_[task.slice];
    collector.found_stride = slices_;
    collector.total = &total;
    // Each neighbour is held once here, with room to grow, and once in the output.
    collector.most_neighbors = memory / (3 * sizeof(Neighbor));
    task.run(collector);
    total += collector.uncounted;
  });
  indptr_.assign(queries.count + 1, 0);
  for (size_t query = 0; query < queries.count; ++query) {
    indptr_[query + 1] = indptr_[query];
    for (size_t slice = 0; slice < slices_; ++slice) {
      indptr_[query + 1] += int64_t(found_[query * slices_ + slice].size());
    }
  }
}

void RadiusSearch::write(double* distances, int64_t* indices) {
  const auto write_queries = [&](size_t begin, size_t end, const Worker& worker) {
    for (size_t query = begin; query < end; ++query) {
      std::vector<Neighbor> all = std::move(found_[query * slices_]);
      for (size_t slice = 1; slice < slices_; ++slice) {
        const std::vector<Neighbor> more = std::move(found_[query * slices_ + slice]);
        all.insert(all.end(), more.begin(), more.end());
      }
      if (all.size() > 1024) worker.checkpoint();
      sort_neighbors(all.data(), all.size());
      int64_t place = indptr_[query];
      for (const Neighbor& neighbor : all) {
        distances[place] = metric_.outward(neighbor.distance);
        indices[place++] = neighbor.row;
      }
    }
  };
  const size_t queries = indptr_.size() - 1;
  const Parallelism team = parallelism_.for_nanoseconds(30 * double(indptr_.back()));
  parallel_ranges(queries, std::clamp<size_t>(queries / (8 * team.threads), 1, 256), team,
                  write_queries);
}

}  // namespace knn
