// The queries that lie close to one of them, the pivot. By the triangle inequality, the rows that
// they need lie close to it too.
#pragma once

#include "search/assignment.hpp"

namespace knn {

struct Cluster {
  static constexpr float unbounded = 0x1p100f;  // A screen with no limit has one above this.
  static bool has_limit(const Pending& pending) { return pending.limit < unbounded; }

  // Takes the members out of `others`. The metric is not a product.
  Cluster(const Assignment& job, const Pending& pivot, std::vector<Pending>& others);

  // Only then do `limit` and `frame` hold.
  bool is_bounded() const { return limit < unbounded; }

  std::vector<Pending> members;  // With the pivot.
  // No member needs a row beyond this from the pivot, as a screen's limit in the segment's frame.
  float limit = __builtin_inff();
  OwnedFrame frame;  // Centred on the pivot.
};

}  // namespace knn
