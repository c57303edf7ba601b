// The nearest rows of a segment's own rows. Distances are symmetric, so one scan of a pair of
// blocks serves both.
#pragma once

#include "search/segment.hpp"

namespace knn {

// Does what search_nearest does, and returns true, if the queries equal the segment's rows and the
// symmetry repays its cost. Otherwise the outputs hold nothing of use.
bool search_mutually(const Segment& segment, const Rows& queries, size_t k, bool without_own_rows,
                     const Parallelism& parallelism, double* distances, int64_t* indices);

}  // namespace knn
