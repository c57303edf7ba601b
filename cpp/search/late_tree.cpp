#include "search/late_tree.hpp"

#include <algorithm>
#include <new>

#include "search/nearest.hpp"
#include "search/walker.hpp"

namespace knn {
namespace {

constexpr size_t fewest_rows = 8192, most_copied_bytes = 1 << 30, typical_k = 8;

// Unlike the codes, a tree sorts every one of equal rows.
bool may_have_tree(const Segment& segment) {
  const Rows& rows = segment.rows();
  const size_t value_bytes = Tree::is_narrow(rows) ? sizeof(float) : sizeof(double);
  return segment.metric().formula != product && rows.columns <= most_tree_columns &&
         segment.screened_rows() >= std::max(fewest_rows, rows.count / 4) &&
         rows.count * rows.columns * value_bytes <= most_copied_bytes;
}

Rows every(size_t step, size_t first, const Rows& rows) {
  Rows some = rows;
  some.data = row_start(rows, first), some.count = divide_up(rows.count - first, step);
  some.stride *= ptrdiff_t(step);
  return some;
}

std::unique_ptr<Segment> tree_of_every(size_t step, const Segment& coded, const Parallelism& team) {
  return std::make_unique<Segment>("X", every(step, 0, coded.rows()), nullptr, coded.metric(), team,
                                   true);
}

// The nodes and leaves visited for a typical one of the coded rows. No trial tree has the odd ones.
double typical_visits(const Segment& coded, const Segment& tree, const Parallelism& parallelism) {
  const Rows queries = every(coded.rows().count / 64 * 2, 1, coded.rows());
  Walker walker(queries, typical_k, queries.count);
  Buffer<Neighbor> storage;
  NearestCollector collector(0, queries.count, typical_k, storage);
  double visits = 0;
  parallel_for(1, parallelism, [&](size_t, const Worker& worker) {
    visits = double(walker.search(tree, 0, 0, queries.count, collector, worker));
  });
  return visits / double(queries.count);
}

}  // namespace

LateTree::LateTree(const Segment& coded) : coded_(coded) {}
LateTree::~LateTree() = default;

void LateTree::allow() {
  if (may_have_tree(coded_)) state_ = State::waiting;
}

const Segment* LateTree::for_search(size_t query_count, const Parallelism& parallelism) {
  if (State expected = State::waiting; state_ == expected) {
    const size_t building = 10 * coded_.rows().count * coded_.rows().columns;
    nanoseconds_spent_ += size_t(scan_nanoseconds(query_count));
    if (nanoseconds_spent_ > 3 * building / 2 &&
        state_.compare_exchange_strong(expected, State::building)) {
      try {
        try_building(query_count, parallelism);
      } catch (const std::bad_alloc&) {  // The codes need no more memory.
      } catch (...) {
        state_ = State::waiting;
        throw;
      }
      state_ = State::settled;
    }
  }
  if (state_ != State::settled || !built_) return nullptr;
  return repays(visits_, query_count, parallelism) ? built_.get() : nullptr;
}

// Trees of a 64th and a 16th of the rows show how the visits grow, and one of a quarter settles a
// doubt.
void LateTree::try_building(size_t query_count, const Parallelism& parallelism) {
  const auto visits_among = [&](size_t step) {
    return typical_visits(coded_, *tree_of_every(step, coded_, parallelism), parallelism);
  };
  // There is only one try, so it is for later large searches too.
  const auto is_few = [&](double visits) {
    return repays(visits, query_count, parallelism) || repays(visits, 1000, {});
  };
  const double fewer = visits_among(64), more = visits_among(16);
  const double growth = std::max(more / fewer, 1.0), guess = more * growth * growth;
  if (!is_few(guess / 2.5)) return;
  if (!is_few(6 * guess)) {
    const double most = visits_among(4);
    if (!is_few(most * std::max(most / more, 1.0))) return;
  }
  std::unique_ptr<Segment> tree = tree_of_every(1, coded_, parallelism);
  visits_ = typical_visits(coded_, *tree, parallelism);
  if (is_few(visits_)) built_ = std::move(tree);
}

// A larger k costs the tree about as much more as it does the codes.
double LateTree::scan_nanoseconds(size_t query_count) const {
  return search_nanoseconds({&coded_}, query_count, typical_k);
}

// A large tree does not stay in the cache, which costs a query's first visits most.
double LateTree::walk_nanoseconds(double visits) const {
  const Rows& rows = coded_.rows();
  const double uncached = std::min(double(rows.count * rows.columns) / 4e6, 1.0);
  return (visits + 30 * uncached) * (12 + (1 + uncached) * double(rows.columns));
}

// Threads can share the scan for a few queries, but not their walk.
bool LateTree::repays(double visits, size_t query_count, const Parallelism& parallelism) const {
  const double scan = scan_nanoseconds(query_count);
  const size_t scanners = parallelism.for_nanoseconds(scan).threads;
  const size_t walkers = std::min(scanners, query_count / 24 + 1);
  return walk_nanoseconds(visits) * double(query_count * scanners) < scan * double(walkers);
}

bool LateTree::loses(double visits, size_t query_count) const {
  return walk_nanoseconds(visits) * double(query_count) > 1.5 * scan_nanoseconds(query_count);
}

size_t LateTree::bytes() const { return state_ == State::settled && built_ ? built_->bytes() : 0; }

}  // namespace knn
