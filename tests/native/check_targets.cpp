// Compares every target that this CPU runs with plain loops. Prints each target's name and a digest
// of its searches and maps, which must be the same for every target, compiler and architecture.
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>

#include "kernels/dispatch.hpp"
#include "samples.hpp"
#include "search/matrix.hpp"
#include "search/nearest.hpp"
#include "search/radius.hpp"

namespace {

using knn::Dtype;
using Row = std::vector<double>;
using Ranking = std::vector<std::pair<double, int64_t>>;

constexpr size_t query_count = 9, k = 7;
const knn::Parallelism two_threads = {2, nullptr};

void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

// FNV-1a, a value at a time.
struct Digest {
  uint64_t state = 0xcbf29ce484222325;

  void add(const Row& values) {
    for (const double value : values) {
      uint64_t bits;
      std::memcpy(&bits, &value, sizeof bits);
      state = (state ^ bits ^ bits >> 32) * 0x100000001b3;
    }
  }
};

// Adds in the contract's order, so that a search must match it to the bit.
template <class Term>
double ordered_sum(const Row& a, const Row& b, Term term) {
  double s[8] = {};
  for (size_t j = 0; j < a.size(); ++j) s[j % 8] += term(a[j], b[j]);
  return ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]));
}

double dot(const Row& a, const Row& b) { return ordered_sum(a, b, std::multiplies<>()); }

Row scaled(Row row, double factor) {
  for (double& value : row) value *= factor;
  return row;
}

double distance(const std::string& metric, const Row& a, const Row& b) {
  if (metric == "inner_product") return dot(a, b);
  if (metric == "euclidean") return std::sqrt(distance("sqeuclidean", a, b));
  if (metric == "sqeuclidean") {
    return ordered_sum(a, b, [](double x, double y) { return (x - y) * (x - y); });
  }
  if (metric == "manhattan") {
    return ordered_sum(a, b, [](double x, double y) { return std::abs(x - y); });
  }
  const double a_norm = std::sqrt(dot(a, a)), b_norm = std::sqrt(dot(b, b));
  if (a_norm == 0 || b_norm == 0) return 1;
  return distance("sqeuclidean", scaled(a, 1 / a_norm), scaled(b, 1 / b_norm)) / 2;
}

// The first rows of the sample are the queries, and all of them are the rows.
struct Problem {
  const Sample& sample;
  std::string metric;
  size_t row_count = sample.values.size();
  knn::Rows queries = sample.rows(0, query_count), rows = sample.rows(0, row_count);
  Matrix exact = Matrix(query_count);
  std::vector<Ranking> rankings = std::vector<Ranking>(query_count);

  Problem(const Sample& sample, const std::string& metric) : sample(sample), metric(metric) {
    for (size_t q = 0; q < query_count; ++q) {
      for (const Row& row : sample.values) {
        exact[q].push_back(distance(metric, sample.values[q], row));
        rankings[q].emplace_back(exact[q].back(), rankings[q].size());
      }
      std::stable_sort(rankings[q].begin(), rankings[q].end(), [&](const auto& a, const auto& b) {
        return metric == "inner_product" ? a.first > b.first : a.first < b.first;
      });
    }
  }

  bool starts_ranking(size_t q, size_t count, const double* values, const int64_t* indices) const {
    for (size_t i = 0; i < count; ++i) {
      if (rankings[q].at(i) != std::pair(values[i], indices[i])) return false;
    }
    return true;
  }

  void check_searches(Digest& digest) const {
    const knn::Segment segment("X", rows, nullptr, knn::Metric::named(metric), two_threads);
    Row values(query_count * k), radii;
    std::vector<int64_t> indices(values.size());
    knn::search_nearest({&segment}, queries, k, {}, two_threads, values.data(), indices.data());
    for (size_t q = 0; q < query_count; ++q) {
      require(starts_ranking(q, k, &values[q * k], &indices[q * k]), "wrong nearest rows");
      radii.push_back(rankings[q][2 * k].first);
    }
    digest.add(values);

    knn::RadiusSearch search({&segment}, queries, radii.data(), {}, SIZE_MAX, two_threads);
    const std::vector<int64_t> indptr = search.indptr();
    values.resize(indptr.back()), indices.resize(indptr.back());
    search.write(values.data(), indices.data());
    for (size_t q = 0; q < query_count; ++q) {
      const size_t first = indptr[q], count = indptr[q + 1] - first;
      require(count > 2 * k && starts_ranking(q, count, &values[first], &indices[first]) &&
                  rankings[q][count - 1].first == radii[q] &&
                  (count == row_count || rankings[q][count].first != radii[q]),
              "wrong rows within the radius");
    }
    digest.add(values);
  }

  template <class Real>
  void check_matrix(Dtype dtype, double relative_error) const {
    std::vector<Real> out(query_count * row_count);
    knn::pairwise_distances(queries, &rows, knn::Metric::named(metric), output(out, dtype),
                            two_threads);
    for (size_t q = 0; q < query_count; ++q) {
      for (size_t i = 0; i < row_count; ++i) {
        const Row &a = sample.values[q], &b = sample.values[i];
        const double size =
            metric == "inner_product" ? std::sqrt(dot(a, a) * dot(b, b)) : exact[q][i];
        require(std::abs(out[q * row_count + i] - exact[q][i]) <= relative_error * size,
                "wrong entry in the full matrix");
      }
    }
  }

  // The queries, mapped by the matrix of all rows around the last of them.
  void check_map(Digest& digest) const {
    const Row& centre = sample.values.back();
    Row out(query_count * row_count);
    knn::map_rows("X", queries, centre.data(), rows, output(out, Dtype::float64), two_threads);
    for (size_t q = 0; q < query_count; ++q) {
      Row centred = sample.values[q];
      for (size_t j = 0; j < centred.size(); ++j) centred[j] -= centre[j];
      for (size_t i = 0; i < row_count; ++i) {
        const Row& factor = sample.values[i];
        require(std::abs(out[q * row_count + i] - dot(centred, factor)) <=
                    1e-13 * std::sqrt(dot(centred, centred) * dot(factor, factor)),
                "wrong mapped value");
      }
    }
    digest.add(out);
  }

  template <class Real>
  knn::Output output(std::vector<Real>& out, Dtype dtype) const {
    return {reinterpret_cast<uint8_t*>(out.data()), dtype, ptrdiff_t(row_count * sizeof(Real))};
  }
};

void check_every_target(const Sample& sample, std::map<std::string, Digest>& digests) {
  for (const char* metric : {"euclidean", "manhattan", "cosine", "inner_product"}) {
    const Problem problem(sample, metric);
    for (const knn::Kernels* kernels : knn::available_kernels()) {
      try {
        knn::use_isa(kernels->name);
        problem.check_searches(digests[kernels->name]);
        if (sample.dtype == Dtype::float32) {
          problem.check_matrix<float>(Dtype::float32, 3e-5);
        } else {
          problem.check_matrix<double>(Dtype::float64, 1e-13);
        }
        if (problem.metric == "euclidean") problem.check_map(digests[kernels->name]);
      } catch (const std::exception& error) {
        std::fprintf(stderr, "%s, %s, type %d, %zu columns: %s\n", kernels->name, metric,
                     int(sample.dtype), sample.columns, error.what());
        std::exit(1);
      }
    }
  }
}

}  // namespace

int main() {
  std::map<std::string, Digest> digests;
  size_t columns = 1;  // Steps through every remainder of a vector's width.
  for (const Dtype dtype :
       {Dtype::float64, Dtype::float32, Dtype::float16, Dtype::uint8, Dtype::int8}) {
    for (const Kind kind : {Kind::spread, Kind::clusters, Kind::twins}) {
      check_every_target(Sample(dtype, kind, 601, columns += 3), digests);
      check_every_target(Sample(dtype, kind, 301, 2), digests);  // Narrow rows get a tree.
    }
  }
  check_every_target(Sample(Dtype::float32, Kind::spread, 70, knn::matrix_depth + 11), digests);
  for (const auto& [name, digest] : digests) {
    std::printf("%s %016llx\n", name.c_str(), static_cast<unsigned long long>(digest.state));
  }
}
