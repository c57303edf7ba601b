// No bound tells equal rows apart. A segment with many of them screens and confirms one row for
// each value, and the others take its distance.
#pragma once

#include <optional>
#include <vector>

#include "search/collector.hpp"
#include "search/rows.hpp"

namespace knn {

class Copies {
 public:
  // Whether a sample shows enough equal rows to repay finding them all.
  static bool abound(const Rows& rows);

  Copies(const Rows& rows, const Parallelism& parallelism);

  // The first row of each value, in rising order.
  const std::vector<uint32_t>& originals() const { return originals_; }

  // The rows equal to an original, itself included, in rising order.
  const uint32_t* of(uint32_t original) const { return &members_[starts_[original]]; }
  size_t count_of(uint32_t original) const { return starts_[original + 1] - starts_[original]; }

  size_t bytes() const { return 4 * (originals_.size() + starts_.size() + members_.size()); }

 private:
  std::vector<uint32_t> originals_, starts_, members_;
};

// Takes originals, and hands their copies to another collector.
class CopiesCollector final : public Collector {
 public:
  // `wanted` is as for Search.
  CopiesCollector(const Copies& copies, size_t wanted, Collector& next, const Worker& worker)
      : copies_(copies), wanted_(wanted), next_(next), worker_(worker) {}

  double limit(size_t query) override { return next_.limit(query); }
  void collect(size_t query, int64_t base, const uint32_t* rows, const double* distances,
               size_t count) override;

 private:
  const Copies& copies_;
  const size_t wanted_;
  Collector& next_;
  const Worker& worker_;
  std::vector<Neighbor> originals_;
  std::vector<uint32_t> rows_;
  std::vector<double> distances_;
};

}  // namespace knn
