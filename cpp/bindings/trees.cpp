// The boosted learner's trees.
#include "learn/trees.hpp"

#include "bindings/arrays.hpp"

namespace knn {
namespace {

py::array sum_of(const Dense<double>& X, const Dense<int64_t>& roots, const Dense<int64_t>& columns,
                 const Dense<double>& thresholds, const Dense<int64_t>& children,
                 const Dense<double>& leaves, size_t threads) {
  const Rows rows = rows_of(X);
  const int64_t splits = columns.size();
  require(thresholds.size() == splits && children.size() == 2 * splits && leaves.ndim() == 2,
          "the trees' arrays do not fit together");
  const Trees trees = {size_t(roots.size()), roots.data(),  columns.data(),         children.data(),
                       thresholds.data(),    leaves.data(), size_t(leaves.shape(1))};
  // A child that comes after its parent cannot lead into a cycle.
  const auto follows = [&, n_leaves = leaves.shape(0)](int64_t node, int64_t parent) {
    return node < 0 ? ~node < n_leaves : parent < node && node < splits;
  };
  bool sound = true;
  for (size_t tree = 0; tree < trees.count; ++tree) sound &= follows(trees.roots[tree], -1);
  for (int64_t split = 0; split < splits; ++split) {
    sound &= size_t(trees.columns[split]) < rows.columns &&
             follows(trees.children[2 * split], split) &&
             follows(trees.children[2 * split + 1], split);
  }
  require(sound, "the trees name a node or a column that does not exist");

  const auto [sums, out] = new_matrix<double>(rows.count, trees.outputs);
  const Parallelism parallelism = parallelism_of(threads);
  {
    const ReleasedGil release;
    sum_trees(trees, rows, parallelism, out);
  }
  return sums;
}

}  // namespace

void bind_trees(py::module_& module) {
  using namespace py::literals;
  module.def("sum_trees", sum_of, "X"_a, "roots"_a, "columns"_a, "thresholds"_a, "children"_a,
             "leaves"_a, "threads"_a);
}

}  // namespace knn
