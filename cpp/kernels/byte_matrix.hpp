// Full matrices between bytes of one type. Integer sums are exact, so |a|^2 + |b|^2 - 2ab loses
// nothing here. Each entry is factor * (the tile's sum) + the query's term + the row's term.
#pragma once

#include <type_traits>

#include "kernels/table.hpp"
#include "kernels/tile.hpp"

namespace knn::KNN_TARGET {

template <class Formula>
struct ByteMatrix {
  static constexpr bool dots = Formula::norm == 2;
  using Step = std::conditional_t<dots, DotStep, SadStep>;
  using Word = typename Step::Word;
  static constexpr size_t panel_rows = Step::panel_rows;
  static constexpr int factor = dots && Formula::of_difference ? -2 : 1;
  // A query's values are split in two where the dot product takes only 7 bits.
  static constexpr size_t halves = dots && query_code_limit < 127 ? 2 : 1;

  // The values, and then the term.
  static size_t row_bytes(size_t columns) { return padded(columns) + sizeof(double); }
  static size_t query_bytes(size_t columns) {
    return halves * padded(columns) + sizeof(double) + 64;
  }

  struct Totals {
    int32_t values, term;
  };

  // Calls keep(column, value) for each value, made signed.
  template <class Keep>
  static KNN_INLINE Totals read(const Rows& rows, size_t row, Keep keep) {
    const uint8_t* bytes = row_at<uint8_t>(rows, row);
    const uint8_t flip = rows.dtype == Dtype::uint8 ? 128 : 0;
    const size_t columns = rows.columns;
    int32_t values = 0, squares = 0;
    for (size_t j = 0; j < columns; ++j) {
      const auto value = int8_t(bytes[j] ^ flip);
      values += value, squares += value * value;
      keep(j, value);
    }
    // Half of what a product loses when 128 is taken from both sides.
    const int32_t shifted = flip * (values + 64 * int32_t(columns));
    return {values, !dots ? 0 : Formula::of_difference ? squares : shifted};
  }

  static void pack_query(const Rows& queries, size_t query, const double*, uint8_t* packed, void*) {
    const size_t width = padded(queries.columns);
    __builtin_memset(packed, 0, halves * width);
    const Totals totals = read(queries, query, [=](size_t j, int8_t value) {
      const int half = halves == 2 ? value >> 1 : 0;
      if (halves == 2) packed[width + j] = uint8_t(half);
      packed[j] = uint8_t(value - half + (dots ? 0 : 128));
    });
    const double bias = dots ? row_code_offset * totals.values : 0;
    store(packed + halves * width, totals.term - factor * bias);
  }

  static void pack_rows(const Rows& rows, size_t first, size_t count, uint8_t* panels,
                        void* scratch) {
    const size_t bytes = row_bytes(rows.columns), width = padded(rows.columns);
    for (size_t done = 0; done < count; done += panel_rows) {
      pack_panel<Step>(count - done, bytes, panels + done * bytes, scratch,
                       [&](size_t i, double*, uint8_t* words) {
                         __builtin_memset(words + width - column_group, 0, 2 * column_group);
                         const Totals totals =
                             read(rows, first + done + i, [=](size_t j, int8_t value) {
                               words[j] = uint8_t(value + (dots ? row_code_offset : 128));
                             });
                         store(words + width, totals.term);
                       });
    }
  }

  static __attribute__((noinline)) void finish(const MatrixBlock& block, size_t query,
                                               size_t first_row, const int32_t* sums) {
    const size_t width = padded(block.columns), count = min(block.rows - first_row, panel_rows);
    const auto* row_terms = reinterpret_cast<const int32_t*>(
        block.panels + first_row * row_bytes(block.columns) + panel_rows * width);
    const auto term =
        load<double>(block.queries + ptrdiff_t(query) * block.query_stride + halves * width);
    double* out =
        reinterpret_cast<double*>(block.out + ptrdiff_t(query) * block.out_stride) + first_row;
    const auto sum = [=](size_t i) {
      return dots ? factor * double(sums[i]) + row_terms[i] + term : sums[i];
    };
    if (block.finish == Finish::root) {
      for (size_t i = 0; i < count; ++i) out[i] = sqrt(sum(i));
    } else {
      for (size_t i = 0; i < count; ++i) out[i] = sum(i);
    }
  }

  static void fill(const MatrixBlock& block) {
    const size_t width = padded(block.columns), bytes = row_bytes(block.columns);
    const size_t group_rows = round_up((256 << 10) / bytes, panel_rows);
    for (size_t group = 0; group < block.rows; group += group_rows) {
      for_each_tile(block.query_count, [&](auto count, size_t first_query) {
        const uint8_t* query = block.queries + ptrdiff_t(first_query) * block.query_stride;
        for (size_t row = group; row < min(group + group_rows, block.rows); row += panel_rows) {
          typename Step::Sum sums[count.value][tile_vectors] = {};
          KNN_UNROLL
          for (size_t half = 0; half < halves; ++half) {
            tile<Step>(block.panels + row * bytes, query + half * width, block.query_stride,
                       width / sizeof(Word), sums, [] {});
          }
          int32_t totals[count.value][panel_rows];
          KNN_UNROLL
          for (size_t q = 0; q < count.value; ++q) {
            KNN_UNROLL
            for (size_t v = 0; v < panel_rows / lanes<float>; ++v)
              store(totals[q] + v * lanes<float>, Step::joined(sums[q], v));
          }
          for (size_t q = 0; q < count.value; ++q) finish(block, first_query + q, row, totals[q]);
        }
      });
    }
  }

  static constexpr MatrixKernels kernels = {panel_rows, row_bytes,  query_bytes,
                                            pack_rows,  pack_query, fill};
};

}  // namespace knn::KNN_TARGET
