#include "search/cluster.hpp"

#include <algorithm>
#include <cmath>

namespace knn {

Cluster::Cluster(const Assignment& job, const Pending& pivot, std::vector<Pending>& others)
    : members{pivot} {
  const Frame whole = job.part.segment->frame();
  const size_t columns = job.queries.columns;
  frame.origin.resize(padded_columns(columns));
  // Under cosine, a zero row's distances are not those of its values.
  if (job.kernels.load_row(job.queries, pivot.query, frame.origin.data()).factor == 0) return;
  if (!has_limit(pivot)) return;

  // Lengths are what the inequality holds for: a screen's limits, or for L2 their roots.
  const bool squared = job.metric.formula == squared_l2;
  const auto length_of = [&](double limit) {
    return squared ? std::sqrt(std::max(limit, 0.0)) : limit;
  };
  const auto own_radius = [&](size_t query) {
    return length_of(job.metric.screen_limit(job.collector->limit(query), whole.unit));
  };
  const double pivot_radius = length_of(pivot.limit);
  double farthest = pivot_radius, all_apart = 0;
  std::vector<double> values(frame.origin.size());
  const Rows as_row = {
      reinterpret_cast<const uint8_t*>(values.data()), Dtype::float64, 1, columns, 0, false};
  size_t kept = 0;
  for (const Pending& other : others) {
    const bool zero = job.kernels.load_row(job.queries, other.query, values.data()).factor == 0;
    const uint32_t only = 0;
    double sum;
    job.kernels.formulas[job.metric.formula].confirm(frame.origin.data(), as_row, nullptr, &only, 1,
                                                     &sum);
    const double apart = length_of(sum) * whole.unit;
    if (zero || apart > 2 * pivot_radius) {
      others[kept++] = other;
      continue;
    }
    members.push_back(other), all_apart += apart;
    // The k rows within the pivot's radius are within apart + pivot_radius of this query.
    farthest = std::max(farthest,
                        apart + (job.wanted > 0 ? apart + pivot_radius : own_radius(other.query)));
  }
  others.resize(kept);
  farthest = farthest * (1 + 0x1p-10) + 0x1p-40;  // Far more than all rounding and underflow.
  limit = float(std::min<double>(squared ? farthest * farthest : farthest, unbounded));

  // L1's grid has the pivot in the middle, and spans six mean differences to either side.
  const double step = all_apart / double(members.size() * columns) * 6 / 128;
  double offset = 0;
  for (size_t j = 0; j < columns; ++j) {
    offset = std::max(offset, std::abs(frame.origin[j] - whole.origin[j]) * whole.unit);
  }
  const double within_reach = row_reach / 2 / (job.part.segment->reach() + offset + 1);
  frame.unit = std::min(whole.unit * std::min(squared || step == 0 ? 1 : 1 / step, within_reach),
                        largest_unit);
  for (size_t j = 0; j < columns && !squared; ++j) frame.origin[j] -= 128 / frame.unit;
}

}  // namespace knn
