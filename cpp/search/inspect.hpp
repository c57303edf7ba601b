// Windows into the engine, for tests and benchmarks.
#pragma once

#include <string>

#include "search/segment.hpp"

namespace knn {

// Writes the bounds that a screen ("codes", "fine_codes" or "floats") puts on the formula's sum
// (for a product, on its negative), for each query and row. They are infinite where the screen does
// not apply. The gate is tried too: a pair that it drops at a limit equal to its own distance gets
// a NaN.
void screen_bounds(const Segment& segment, const Rows& queries, const std::string& screen,
                   double* lower, double* upper);

// Coordinate pairs a second on one core, for a step named as in Kernels::peak.
double peak_rate(const std::string& step);

}  // namespace knn
