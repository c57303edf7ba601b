// Some rows spread over a segment, from which its frame and layout are chosen.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "search/rows.hpp"

namespace knn {

struct Sample {
  size_t count = 1, width;
  std::vector<double> values, low, high, median;

  // `count` is a power of three, for the median of medians.
  Sample(const Kernels& kernels, const Rows& rows) : width(padded_columns(rows.columns)) {
    while (count < 243 && 3 * count <= std::min(rows.count, 27 + rows.count / 32)) count *= 3;
    values.resize(count * width);
    for (size_t i = 0; i < count; ++i) {
      // Golden-ratio steps fall in with no period of the data.
      const double place = std::fmod(double(i) * 0.6180339887498949, 1.0);
      kernels.load_row(rows, size_t(place * double(rows.count)), &values[i * width]);
    }
    low = high = {values.begin(), values.begin() + ptrdiff_t(width)};
    for (size_t i = 1; i < count; ++i) {
      for (size_t j = 0; j < width; ++j) {
        low[j] = std::min(low[j], values[i * width + j]);
        high[j] = std::max(high[j], values[i * width + j]);
      }
    }
    median = median_of_medians(0, count);
  }

  // A column's range without its highest and lowest value, either of which may be an outlier.
  double trimmed_width(size_t column) const {
    double lowest = INFINITY, second_lowest = INFINITY, highest = -INFINITY,
           second_highest = -INFINITY;
    for (size_t i = 0; i < count; ++i) {
      const double value = values[i * width + column];
      second_lowest = std::min(second_lowest, std::max(lowest, value));
      second_highest = std::max(second_highest, std::min(highest, value));
      lowest = std::min(lowest, value), highest = std::max(highest, value);
    }
    return second_highest - second_lowest;
  }

  // Unlike the mean, it ignores outliers and keeps a column's usual value, often zero, exact.
  std::vector<double> median_of_medians(size_t first, size_t rows) const {
    if (rows == 1) return {&values[first * width], &values[first * width] + width};
    std::vector<double> a = median_of_medians(first, rows / 3);
    const std::vector<double> b = median_of_medians(first + rows / 3, rows / 3);
    const std::vector<double> c = median_of_medians(first + rows / 3 * 2, rows / 3);
    for (size_t j = 0; j < width; ++j) {
      const double x = a[j], y = b[j], z = c[j];
      a[j] = std::max(std::min(x, y), std::min(std::max(x, y), z));
    }
    return a;
  }
};

}  // namespace knn
