#include "search/merge.hpp"

#include <algorithm>

#include "bindings/arrays.hpp"

namespace knn {
namespace {

using Results = std::vector<std::pair<Dense<double>, Dense<int64_t>>>;

py::tuple merge(const Results& results, size_t most, const std::string& name, size_t threads) {
  require(!results.empty(), "there must be a result to merge");
  std::vector<PartialResult> parts;
  size_t total_width = 0;
  for (const auto& [distances, indices] : results) {
    require(distances.ndim() == 2 && indices.ndim() == 2 &&
                std::equal(distances.shape(), distances.shape() + 2, indices.shape()) &&
                distances.shape(0) == results[0].first.shape(0),
            "each result must be two arrays of one shape, with a row for every query");
    parts.push_back({distances.data(), indices.data(), size_t(distances.shape(1))});
    total_width += parts.back().width;
  }
  const size_t queries = size_t(results[0].first.shape(0)), k = std::min(most, total_width);
  const auto [distances, distances_out] = new_matrix<double>(queries, k);
  const auto [indices, indices_out] = new_matrix<int64_t>(queries, k);
  const Metric metric = Metric::named(name);
  const Parallelism parallelism = parallelism_of(threads);
  {
    const ReleasedGil release;
    merge_nearest(parts, queries, k, metric, parallelism, distances_out, indices_out);
  }
  return py::make_tuple(distances, indices);
}

}  // namespace

void bind_merge(py::module_& module) {
  using namespace py::literals;
  module.def("merge", merge, "results"_a, "k"_a, "metric"_a, "threads"_a);
}

}  // namespace knn
