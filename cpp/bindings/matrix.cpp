// Full matrices, the Mahalanobis map, and selection from a matrix.
#include "bindings/arrays.hpp"
#include "search/nearest.hpp"

namespace knn {
namespace {

void pairwise(const py::array& x, const std::optional<py::array>& y, const std::string& metric,
              size_t threads, py::array out) {
  const Rows x_view = rows_of(x), y_view = y ? rows_of(*y) : x_view;
  require(x_view.columns == y_view.columns, "X and Y differ in columns");
  const Output output = output_of(out, x_view.count, y_view.count);
  const Parallelism parallelism = parallelism_of(threads);
  const ReleasedGil release;
  pairwise_distances(x_view, y ? &y_view : nullptr, Metric::named(metric), output, parallelism);
}

py::array map(const std::string& name, const py::array& rows, const Dense<double>& centre,
              const Dense<double>& factor, size_t threads) {
  const Rows view = rows_of(rows), factor_view = rows_of(factor);
  require(size_t(centre.size()) == view.columns && factor_view.columns == view.columns &&
              factor_view.count > 0,
          "the centre and the factor must have the rows' columns");
  py::array mapped = py::array_t<double>({view.count, factor_view.count});
  const Output output = output_of(mapped, view.count, factor_view.count);
  const Parallelism parallelism = parallelism_of(threads);
  {
    const ReleasedGil release;
    map_rows(name.c_str(), view, centre.data(), factor_view, output, parallelism);
  }
  return mapped;
}

py::tuple select(const py::array& matrix, size_t k, size_t threads) {
  const Rows view = rows_of(matrix);
  require(k <= view.columns, "k is out of range");
  const auto [values, values_out] = new_matrix<double>(view.count, k);
  const auto [indices, indices_out] = new_matrix<int64_t>(view.count, k);
  const Parallelism parallelism = parallelism_of(threads);
  {
    const ReleasedGil release;
    top_k(view, k, parallelism, values_out, indices_out);
  }
  return py::make_tuple(values, indices);
}

}  // namespace

void bind_matrix(py::module_& module) {
  using namespace py::literals;
  module.def("pairwise_distances", pairwise, "x"_a, "y"_a, "metric"_a, "threads"_a,
             "out"_a.noconvert());
  module.def("map_rows", map, "name"_a, "rows"_a, "centre"_a, "factor"_a, "threads"_a);
  module.def("top_k", select, "matrix"_a, "k"_a, "threads"_a);
}

}  // namespace knn
