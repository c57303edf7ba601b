#include "search/searcher.hpp"

#include <algorithm>
#include <cmath>

#include "search/cluster.hpp"

namespace knn {
namespace {

// Cycles for each row that is left to some queries, in each way of searching them. They leave out
// confirming the k nearest rows, which is a credit to confirming everything.
struct Costs {
  bool tiles_pairs;
  double confirm, packing, codes, fine_codes, floats, everything;

  Costs(const Assignment& job, size_t query_count) {
    const Rows& rows = job.part.segment->rows();
    const Formula formula = job.metric.formula;
    const auto columns = double(rows.columns), count = double(query_count);
    const auto length = double(job.row_count());
    const bool integers = confirms_in_integers(job.queries, rows);
    const double sum = columns / (integers ? 16 : rows.normalise ? 3.4 : 4);
    const double tiled = columns / (formula == product ? 10 : 9) + columns / 2.5 / count;
    // The tile would confirm what a collector's filter leaves out.
    tiles_pairs = job.wanted > 0 && query_count >= PairConfirmer::fewest_queries && !integers;
    confirm = 36 + sum;
    packing = (60 + columns) / count;
    codes = 0.9 + columns / 100 + 500 / length;
    floats = 0.9 + columns / (formula == l1 ? 15 : 27) + 500 / length + packing;
    // On narrower rows they gain too little to repay the times that they fail in turn.
    const size_t most_fine_columns = job.kernels.formulas[formula].fine_codes.max_columns;
    const bool has_fine = rows.columns >= 1024 && rows.columns <= most_fine_columns && count >= 24;
    fine_codes = has_fine ? floats - columns / 70 : INFINITY;
    everything = (tiles_pairs ? 18 + tiled : 22 + sum) - confirm * double(job.wanted) / length;
  }

  double after_fine_codes() const { return std::min(floats, everything); }
  double after_codes() const { return std::min(fine_codes, after_fine_codes()); }
};

}  // namespace

size_t Searcher::search(const Part& part, size_t first_query, size_t query_count,
                        Collector& collector, const Worker& worker) {
  const Segment& segment = *part.segment;
  std::optional<CopiesCollector> with_copies;
  if (segment.copies()) with_copies.emplace(*segment.copies(), job_.wanted, collector, worker);
  job_.part = part, job_.collector = with_copies ? &*with_copies : &collector;
  job_.worker = &worker, job_.candidates = nullptr;
  job_.route.plan(part.begin, part.end, segment.originals());
  pending_.resize(query_count);
  for (size_t slot = 0; slot < query_count; ++slot) pending_[slot] = {first_query + slot};

  const Costs costs(job_, query_count);
  if (!segment.panels() || costs.codes >= costs.everything) {
    costs.tiles_pairs ? confirm_all_pairs(pending_) : confirm_each(pending_);
    return 0;
  }
  ScreenPlan codes = {&job_.kernels.formulas[job_.metric.formula].codes, segment.frame(),
                      segment.panels(), costs.confirm / costs.after_codes()};
  constexpr size_t fewest_clustered = 32;
  const bool clusters =
      query_count >= 2 * fewest_clustered && job_.metric.formula != product && !part.row_limits;
  if (clusters) codes.rows_per_blind_confirm = costs.confirm / (1.5 * costs.packing + costs.codes);
  search_codes(codes);
  const size_t stepped_down = pending_.size();
  if (clusters && stepped_down >= fewest_clustered) search_clusters(codes);
  if (!pending_.empty() && pending_.size() < std::min(query_count / 2, fewest_clustered)) {
    // The next step costs each of a few queries far more than was reckoned for all of them.
    codes.rows_per_confirm = costs.confirm / Costs(job_, pending_.size()).after_codes();
    codes.rows_per_blind_confirm = 0;
    screening_.run(codes, pending_);
  }
  finish(segment.frame(), pending_);
  return stepped_down;
}

// A pass whose shortlists stay in the cache is best, unless its queries must share the fetching of
// rows: all the codes, or wide rows that survive. The later steps pack rows, and take whole blocks.
void Searcher::search_codes(const ScreenPlan& codes) {
  const size_t rows = job_.route.length(), columns = job_.queries.columns, count = pending_.size();
  const size_t for_codes = rows * columns > 4 << 20 ? 240 : 96;
  // Enough that each row survives for about eight. Wider rows have more survivors.
  const size_t for_rows = row_bytes(job_.part.segment->rows()) < 512
                              ? 0
                              : 8 * rows / (job_.wanted + 1) / (1 + columns / 1024);
  const size_t cached = (1 << 20) / Screening::bytes_per_query(rows, columns, job_.wanted);
  const size_t passes = divide_up(count, std::max({cached, for_codes, for_rows}));
  if (passes == 1) return screening_.run(codes, pending_);
  const size_t size = round_up(divide_up(count, passes), job_.kernels.tile_queries);
  std::vector<Pending> pass;
  size_t failed = 0, first = 0;
  for (; first < count && failed <= first * 7 / 8; first += size) {
    pass.assign(&pending_[first], &pending_[first] + std::min(size, count - first));
    screening_.run(codes, pass);
    failed = size_t(std::copy(pass.begin(), pass.end(), &pending_[failed]) - pending_.data());
  }
  pending_.erase(pending_.begin() + ptrdiff_t(failed),
                 pending_.begin() + ptrdiff_t(std::min(first, count)));
}

// Codes that cannot tell a tight cluster's rows apart can still tell the clusters apart.
void Searcher::search_clusters(const ScreenPlan& codes) {
  const size_t at_first = pending_.size();
  std::vector<Pending> left;
  std::vector<uint32_t> candidates;
  for (size_t tries = 0; tries < 24 && left.size() < at_first / 4 && !pending_.empty(); ++tries) {
    std::vector<Pending> pivot = {pending_.back()};
    pending_.pop_back();
    if (!Cluster::has_limit(pivot[0])) screening_.run(codes, pivot);
    if (pivot.empty()) continue;
    Cluster cluster(job_, pivot[0], pending_);
    const size_t most =
        job_.route.length() * std::min(4 * cluster.members.size(), at_first * 2 / 3) / at_first;
    if (!cluster.is_bounded() ||
        !screening_.find_within(codes, pivot[0].query, cluster.limit, most, candidates)) {
      left.insert(left.end(), cluster.members.begin(), cluster.members.end());
      continue;
    }
    job_.candidates = &candidates;
    // Around the pivot, the codes of the cluster's rows are fine again.
    if (const Costs costs(job_, cluster.members.size());
        costs.codes + costs.packing < costs.after_codes()) {
      screening_.run(
          {codes.screen, cluster.frame.view(), nullptr, costs.confirm / costs.after_codes()},
          cluster.members);
    }
    finish(cluster.frame.view(), cluster.members);
    job_.candidates = nullptr;
  }
  pending_.insert(pending_.end(), left.begin(), left.end());
}

void Searcher::finish(const Frame& frame, std::vector<Pending>& pending) {
  if (pending.empty() || job_.row_count() == 0) return;
  const FormulaKernels& formula = job_.kernels.formulas[job_.metric.formula];
  if (const Costs costs(job_, pending.size()); costs.fine_codes < costs.everything) {
    screening_.run({&formula.fine_codes, frame, nullptr, costs.confirm / costs.after_fine_codes()},
                   pending);
    if (pending.empty()) return;
  }
  if (const Costs costs(job_, pending.size()); costs.floats < costs.everything) {
    screening_.run({&formula.floats, frame, nullptr, costs.confirm / costs.everything}, pending);
    if (pending.empty()) return;
  }
  Costs(job_, pending.size()).tiles_pairs ? confirm_all_pairs(pending) : confirm_each(pending);
}

void Searcher::confirm_all_pairs(const std::vector<Pending>& pending) {
  const Segment& segment = *job_.part.segment;
  if (!pairs_) pairs_.emplace(job_.kernels, job_.metric, job_.queries.columns);
  std::vector<size_t> queries;
  for (size_t first = 0; first < pending.size(); first += queries.size()) {
    queries.resize(std::min(pairs_->most_queries(), pending.size() - first));
    for (size_t i = 0; i < queries.size(); ++i) queries[i] = pending[first + i].query;
    pairs_->load_queries(job_.queries, queries.data(), queries.size());
    for (size_t position = job_.earliest_resume(pending); position < job_.route.length();) {
      job_.worker->checkpoint();
      position = job_.gather(position, pairs_->most_rows());
      const uint32_t* rows = job_.gathered_rows.data();
      const size_t count = job_.gathered_rows.size();
      pairs_->load_rows(segment.rows(), segment.factors(), rows, count);
      for (size_t i = 0; i < queries.size(); ++i) {
        const size_t settled = job_.gathered_before(pending[first + i].resume);
        job_.collector->collect(queries[i], job_.part.base, rows + settled,
                                pairs_->distances(i) + settled, count - settled);
      }
    }
  }
}

void Searcher::confirm_each(const std::vector<Pending>& pending) {
  constexpr size_t cached_bytes = 128 << 10;
  const size_t most = std::clamp<size_t>(cached_bytes / row_bytes(job_.part.segment->rows()), 16,
                                         Route::chunk_rows);
  const std::vector<uint32_t>& rows = job_.gathered_rows;
  for (size_t position = job_.earliest_resume(pending); position < job_.route.length();) {
    job_.worker->checkpoint();
    position = job_.gather(position, most);
    for (const Pending& one : pending) {
      const size_t settled = job_.gathered_before(one.resume);
      job_.batch.start(most);
      std::copy(rows.begin() + ptrdiff_t(settled), rows.end(), job_.batch.next_rows());
      job_.add_to_batch(one.query, rows.size() - settled);
      job_.confirm_batch();
    }
  }
}

}  // namespace knn
