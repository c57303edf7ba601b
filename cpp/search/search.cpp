#include "search/search.hpp"

#include <algorithm>
#include <optional>
#include <stdexcept>

#include "search/searcher.hpp"
#include "search/walker.hpp"

namespace knn {

double search_nanoseconds(const Segments& segments, size_t query_count, size_t wanted) {
  const size_t columns = segments.front()->rows().columns;
  const auto queries = double(query_count);
  double total = queries * (double(wanted) + 10) / 8 * double(columns + 256);
  for (const Segment* segment : segments) {
    const auto rows = double(segment->screened_rows());
    // Fewer than about ten queries wait for memory, not for the tile.
    total += segment->tree() ? queries * (20 << std::min<size_t>(columns, 8)) + rows / 1000
                             : std::max(queries, 10.0) * rows / 500 * double(columns + 16);
  }
  return total;
}

size_t most_block_queries(size_t rows, size_t columns, size_t wanted, size_t threads) {
  constexpr size_t all_threads_bytes = 64 << 20, least_thread_bytes = 6 << 20,
                   most_thread_bytes = 32 << 20;
  const size_t query_bytes =
      Screening::bytes_per_query(rows, columns, wanted) + 2 * wanted * sizeof(Neighbor);
  // Each block reads all the codes, so many threads with small blocks would wait for memory.
  const size_t share =
      std::clamp(all_threads_bytes / threads, least_thread_bytes, most_thread_bytes);
  const size_t cached = (512 << 10) / (2 * wanted * sizeof(Neighbor) + 1);
  return std::clamp<size_t>(std::min(share / query_bytes, std::max<size_t>(cached, 240)), 1, 720);
}

Search::Search(const Segments& segments, const char* name, const Rows& queries, size_t wanted,
               const Parallelism& parallelism)
    : segments_(segments), searched_(segments), name_(name), queries_(queries), wanted_(wanted) {
  const size_t columns = queries.columns;
  size_t coded = 0;
  for (const Segment* segment : segments) {
    if (segment->rows().columns != columns) {
      throw std::invalid_argument(std::string(name) + " has " + std::to_string(columns) +
                                  " columns, but the index has " +
                                  std::to_string(segment->rows().columns));
    }
    rows_ += segment->rows().count;
    largest_ = std::max(largest_, segment->largest());
    if (!segment->tree()) coded += segment->screened_rows();
  }
  if (queries.count == 0) return;
  const Kernels& kernels = segments.front()->kernels();
  queries_.normalise = metric().normalise;
  // With few rows, reading the queries is much of the work, so each task checks its own.
  checked_ = coded > 4096 || coded == 0;
  if (checked_) check(0, queries.count, parallelism);

  // If each query visits many leaves of a large tree, a longer block shares their fetching.
  bool many_leaves = false;
  for (const Segment*& segment : searched_) {
    if (const Segment* late = segment->late_tree().for_search(queries.count, parallelism)) {
      segment = late;
    }
    if (segment->tree()) {
      many_leaves |= columns > 5 && segment->tree()->bytes() > 4 << 20;
    } else {
      screened_ += segment->screened_rows();
    }
  }

  team_ = parallelism.for_nanoseconds(search_nanoseconds(segments, queries.count, wanted));
  const size_t threads = team_.threads;

  const size_t fewest_block_queries = std::clamp<size_t>(4 * threads, 24, 96);
  most_screened_queries_ =
      std::max(most_block_queries(coded, columns, wanted, threads), kernels.tile_queries) /
      kernels.tile_queries * kernels.tile_queries;
  const size_t most = most_screened_queries_ * (many_leaves && wanted <= 16 ? 3 : 1);
  size_t blocks = std::max(divide_up(queries.count, most),
                           std::min(threads, queries.count / fewest_block_queries));
  const size_t slice_rows = std::clamp<size_t>((1 << 18) / columns, 64, 2048);
  slices_ = std::clamp<size_t>(threads / blocks, 1,
                               std::max<size_t>(screened_ / (slice_rows + 8 * wanted), 1));
  blocks = round_up(blocks, threads / slices_);
  block_queries_ = divide_up(queries.count, blocks);
  if (block_queries_ > fewest_block_queries) {
    block_queries_ = round_up(block_queries_, kernels.tile_queries);
  }
}

void Search::check(size_t first, size_t count, const Parallelism& parallelism) const {
  Rows some = queries_;
  some.data = row_start(queries_, first), some.count = count;
  const double largest =
      measure_rows(name_, segments_.front()->kernels(), some, nullptr, parallelism);
  metric().refuse_overflow(name_, largest, largest_, some.columns);
}

void Search::for_each_task(const std::function<void(const SearchTask&)>& body) const {
  std::vector<std::optional<Searcher>> searchers(team_.threads);
  std::vector<std::optional<Walker>> walkers(team_.threads);
  const size_t tasks = divide_up(queries_.count, block_queries_) * slices_;
  parallel_for(tasks, team_, [&](size_t task, const Worker& worker) {
    std::optional<Searcher>& searcher = searchers[worker.number()];
    if (!searcher) searcher.emplace(segments_.front()->kernels(), metric(), queries_, wanted_);
    const size_t slice = task % slices_, first_query = task / slices_ * block_queries_;
    const size_t query_count = std::min(block_queries_, queries_.count - first_query);
    if (!checked_) check(first_query, query_count, {});

    const std::function<void(Collector&)> run = [&](Collector& collector) {
      // A block that is long for a tree's sake would take too much memory to screen at once.
      const auto screen = [&](const Part& part, size_t first, size_t count) {
        const size_t step = divide_up(count, divide_up(count, most_screened_queries_));
        for (size_t done = 0; done < count; done += step) {
          searcher->search(part, first + done, std::min(step, count - done), collector, worker);
        }
      };
      // `tree` is `own`, or its late tree.
      const auto walk = [&](const Segment& tree, const Segment& own, int64_t base) {
        std::optional<Walker>& walker = walkers[worker.number()];
        if (!walker) walker.emplace(queries_, wanted_, block_queries_);
        size_t next = first_query, left = query_count;
        // Queries unlike the rows can make a late tree slow, so a few go ahead to find out.
        if (&tree != &own && left >= 8) {
          const size_t ahead = left / 64 + 1;
          const size_t visits = walker->search(tree, base, next, ahead, collector, worker);
          next += ahead, left -= ahead;
          if (own.late_tree().loses(double(visits / ahead), left)) {
            return screen({&own, base, 0, own.screened_rows()}, next, left);
          }
        }
        walker->search(tree, base, next, left, collector, worker);
      };
      size_t base = 0, before = 0;
      for (size_t i = 0; i < segments_.size(); ++i) {
        const Segment* segment = searched_[i];
        const size_t count = segment->tree() ? 0 : segment->screened_rows();
        const auto border = [&](size_t of_slice) {
          const size_t row = std::max(screened_ * of_slice / slices_, before) - before;
          return std::min(round_up(row, 64), count);
        };
        const Part part = {segment, int64_t(base), border(slice), border(slice + 1)};
        if (part.begin < part.end) {
          screen(part, first_query, query_count);
        } else if (segment->tree() && slice == 0) {
          walk(*segment, *segments_[i], part.base);
        }
        base += segment->rows().count, before += count;
      }
    };
    body({first_query, query_count, slice, worker, run});
  });
}

}  // namespace knn
