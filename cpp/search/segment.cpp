#include "search/segment.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <stdexcept>

#include "kernels/dispatch.hpp"

namespace knn {
namespace {

constexpr size_t fewest_screened_rows = 24;

void include(Extent& extent, const Extent& other) {
  if (other.largest > extent.largest || std::isnan(other.largest)) extent.largest = other.largest;
  extent.reach = std::max(extent.reach, other.reach);
}

}  // namespace

Segment::Segment(const char* name, const Rows& rows, uint8_t* copy, Metric metric,
                 const Parallelism& parallelism, bool needs_tree)
    : kernels_(active_kernels()), metric_(metric), rows_(rows) {
  if (rows.count > max_rows) {
    throw std::invalid_argument(std::string(name) + " has more than 2^31 rows; add it in parts");
  }
  rows_.normalise = metric.normalise;
  const Rows given = rows_;
  if (copy) rows_.data = copy, rows_.stride = ptrdiff_t(row_bytes(rows));
  if (metric.normalise) factors_.reserve(rows.count);

  const bool has_tree = needs_tree || Tree::suits(kernels_, given, metric);
  const bool screened = !has_tree && rows.count >= fewest_screened_rows &&
                        rows.columns <= kernels_.formulas[metric.formula].codes.max_columns;
  const bool repetitive = screened && Copies::abound(given);
  const bool copied_in_packing = copy && screened && !repetitive;
  if (copy && !copied_in_packing) {
    parallel_ranges(rows.count, divide_up(4 << 20, row_bytes(rows)), parallelism,
                    [&](size_t begin, size_t end, const Worker&) { copy_rows(given, begin, end); });
  }
  if (!screened) {
    largest_ = measure_rows(name, kernels_, rows_, factors_.data(), parallelism);
    metric.refuse_overflow(name, largest_, 0, rows.columns);
    if (has_tree) tree_.emplace(kernels_, rows_, factors(), parallelism);
    return;
  }
  if (repetitive) copies_.emplace(rows_, parallelism);
  frame_ = choose_frame(kernels_, given, metric);
  const Extent extent = pack(copied_in_packing ? &given : nullptr, parallelism);
  largest_ = extent.largest, reach_ = extent.reach;
  require_finite(name, largest_);
  metric.refuse_overflow(name, largest_, 0, rows.columns);
  if (extent.reach > row_reach) {
    widen_frame(frame_, largest_);
    reach_ = pack(nullptr, parallelism).reach;
  }
  late_tree_.allow();
}

void Segment::copy_rows(const Rows& from, size_t begin, size_t end) {
  const size_t bytes = row_bytes(from);
  const size_t run = from.stride == rows_.stride ? end - begin : 1;
  for (size_t row = begin; row < end; row += run) {
    std::memcpy(const_cast<uint8_t*>(row_start(rows_, row)), row_start(from, row), run * bytes);
  }
}

// Copying, checking and coding are one pass, so each row comes from memory once.
Extent Segment::pack(const Rows* copied_from, const Parallelism& parallelism) {
  const ScreenKernels& codes = kernels_.formulas[metric_.formula].codes;
  const size_t count = screened_rows(), columns = rows_.columns, panel_rows = codes.panel_rows;
  const size_t panel_bytes = codes.panel_bytes(columns);
  uint8_t* panels = panels_.reserve(divide_up(count, panel_rows) * panel_bytes);

  const Parallelism team = parallelism.for_nanoseconds(0.3 * double(count * (columns + 64)));
  // Long ranges keep two threads from faulting in the same huge page.
  const size_t longest = divide_up(4 << 20, columns + 16);
  const size_t tasks = round_up(divide_up(count, longest), team.threads);
  std::vector<Extent> extents(team.threads, Extent{0, 0});
  const auto pack_range = [&](size_t begin, size_t end, const Worker& worker) {
    Buffer<uint8_t> scratch;
    scratch.reserve(kernels_.scratch_bytes(columns));
    std::vector<uint32_t> listed(panel_rows);
    Extent extent = {0, 0};
    for (size_t first = begin; first < end; first += panel_rows) {
      const size_t last = std::min(first + panel_rows, end);
      if (copied_from) copy_rows(*copied_from, first, last);
      std::iota(listed.begin(), listed.end(), uint32_t(first));
      include(extent,
              codes.pack_rows(rows_, copies_ ? originals() + first : listed.data(), last - first,
                              frame(), panels + first / panel_rows * panel_bytes, factors_.data(),
                              scratch.data()));
    }
    include(extents[worker.number()], extent);
  };
  parallel_ranges(count, round_up(divide_up(count, tasks), panel_rows), team, pack_range);
  for (const Extent& extent : extents) include(extents[0], extent);
  return extents[0];
}

}  // namespace knn
