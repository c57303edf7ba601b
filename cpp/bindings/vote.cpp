#include "search/vote.hpp"

#include <algorithm>

#include "bindings/arrays.hpp"

namespace knn {
namespace {

using Weights = std::optional<Dense<double>>;
using Starts = std::optional<Dense<int64_t>>;

Ballots ballots_of(const Dense<int64_t>& classes, size_t class_count, const Weights& weights,
                   bool inverse, const Starts& starts) {
  require(weights ? weights->size() == classes.size() : !inverse,
          "there must be one weight a neighbour");
  require(class_count < size_t{1} << 48, "there are too many classes");
  Ballots ballots = {classes.data(), weights ? weights->data() : nullptr, inverse, nullptr, 0, 0,
                     class_count};
  if (starts) {
    const int64_t *begin = starts->data(), *end = begin + starts->size();
    require(begin != end && *begin == 0 && std::is_sorted(begin, end) && end[-1] == classes.size(),
            "starts must rise from 0 to the number of neighbours");
    ballots.starts = begin, ballots.queries = size_t(starts->size() - 1);
  } else {
    require(classes.ndim() == 2, "classes must be queries x k");
    ballots.queries = size_t(classes.shape(0)), ballots.k = size_t(classes.shape(1));
  }
  return ballots;
}

py::array winners(const Dense<int64_t>& classes, size_t class_count, const Weights& weights,
                  bool inverse, const Starts& starts, bool nearest_breaks_ties, size_t threads) {
  const Ballots ballots = ballots_of(classes, class_count, weights, inverse, starts);
  py::array_t<int64_t> result(py::ssize_t(ballots.queries));
  int64_t* out = result.mutable_data();
  const Parallelism parallelism = parallelism_of(threads);
  {
    const ReleasedGil release;
    vote(ballots, nearest_breaks_ties, parallelism, out);
  }
  return std::move(result);
}

py::array totals(const Dense<int64_t>& classes, size_t class_count, const Weights& weights,
                 bool inverse, const Starts& starts, size_t threads) {
  const Ballots ballots = ballots_of(classes, class_count, weights, inverse, starts);
  const auto [result, out] = new_matrix<double>(ballots.queries, class_count);
  const Parallelism parallelism = parallelism_of(threads);
  {
    const ReleasedGil release;
    tally(ballots, parallelism, out);
  }
  return result;
}

}  // namespace

void bind_vote(py::module_& module) {
  using namespace py::literals;
  module.def("vote", winners, "classes"_a, "class_count"_a, "weights"_a, "inverse"_a, "starts"_a,
             "nearest_breaks_ties"_a, "threads"_a);
  module.def("tally", totals, "classes"_a, "class_count"_a, "weights"_a, "inverse"_a, "starts"_a,
             "threads"_a);
}

}  // namespace knn
