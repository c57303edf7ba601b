#include "search/inspect.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <numeric>
#include <stdexcept>

#include "kernels/dispatch.hpp"

namespace knn {

void screen_bounds(const Segment& segment, const Rows& given_queries, const std::string& name,
                   double* lower, double* upper) {
  const Kernels& kernels = segment.kernels();
  const Metric metric = segment.metric();
  const FormulaKernels& formula = kernels.formulas[metric.formula];
  const std::map<std::string, ScreenKernels> screens = {
      {"codes", formula.codes}, {"fine_codes", formula.fine_codes}, {"floats", formula.floats}};
  if (!screens.count(name)) throw std::invalid_argument("unknown screen " + name);
  const ScreenKernels& screen = screens.at(name);
  const Rows& rows = segment.rows();
  Rows queries = given_queries;
  queries.normalise = metric.normalise;
  metric.refuse_overflow("Q", measure_rows("Q", kernels, queries, nullptr, {}), segment.largest(),
                         rows.columns);
  std::fill_n(lower, queries.count * rows.count, -INFINITY);
  std::fill_n(upper, queries.count * rows.count, INFINITY);
  if (!segment.panels() || rows.columns > screen.max_columns) return;

  const Frame frame = segment.frame();
  const size_t columns = rows.columns, panel_bytes = screen.panel_bytes(columns);
  Buffer<uint8_t> scratch, panels, packed;
  scratch.reserve(kernels.scratch_bytes(columns));
  packed.reserve(screen.query_bytes(columns));
  std::vector<uint32_t> all(rows.count), positions(shortlist_headroom);
  std::iota(all.begin(), all.end(), 0);
  std::vector<double> factors(rows.count);
  screen.pack_rows(rows, all.data(), rows.count, frame,
                   panels.reserve(divide_up(rows.count, screen.panel_rows) * panel_bytes),
                   factors.data(), scratch.data());
  std::vector<float> lowers(shortlist_headroom), uppers(shortlist_headroom);
  Shortlist open = {{}, {}, 0, 0, 0, UINT32_MAX, lowers.data(), uppers.data(), positions.data()};
  const auto unframed = [&](float bound) {
    return double(bound) / frame.unit / (metric.formula == l1 ? 1 : frame.unit);
  };

  Confirmer confirmer(kernels, metric, queries);
  for (size_t query = 0; query < queries.count; ++query) {
    if (!screen.pack_query(queries, query, frame, packed.data(), open, scratch.data())) continue;
    const double* distances =
        confirmer.distances(query, rows, factors.data(), all.data(), rows.count);
    for (size_t row = 0; row < rows.count; ++row) {
      Shortlist list = open;
      screen.tighten(list, metric.screen_limit(distances[row], frame.unit));
      uint32_t due[2];
      const size_t lane = row % screen.panel_rows;
      Scan scan = {};
      scan.panels = panels.data() + row / screen.panel_rows * panel_bytes;
      scan.rows = lane + 1, scan.columns = columns;
      scan.queries = packed.data(), scan.query_count = 1;
      scan.shortlists = &list, scan.due = due;
      screen.scan(scan);
      const bool kept = list.size > 0 && positions[list.size - 1] == lane;
      lower[query * rows.count + row] = kept ? unframed(lowers[list.size - 1]) : NAN;
      upper[query * rows.count + row] = kept ? unframed(uppers[list.size - 1]) : NAN;
    }
  }
}

double peak_rate(const std::string& step) {
  const auto& peak = active_kernels().peak;
  const std::map<std::string, PeakLoop> loops = {{"dot8", peak.dot8},   {"sad8", peak.sad8},
                                                 {"fma32", peak.fma32}, {"fma64", peak.fma64},
                                                 {"l1_32", peak.l1_32}, {"l1_64", peak.l1_64}};
  const auto loop = loops.find(step);
  if (loop == loops.end()) throw std::invalid_argument("unknown step " + step);
  double best = 0;
  for (int attempt = 0; attempt < 10; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    const double pairs = loop->second(10000);
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    best = std::max(best, pairs / seconds.count());
  }
  return best;
}

}  // namespace knn
