// Full matrices: the tile in float32 or float64, with every sum finished and stored.
#pragma once

#include "kernels/table.hpp"
#include "kernels/tile.hpp"

namespace knn::KNN_TARGET {

// Packing is the same for every formula.
template <class Real>
struct MatrixPacking {
  static size_t row_bytes(size_t columns) { return columns * sizeof(Real); }
  static size_t query_bytes(size_t columns) { return padded(columns) * sizeof(Real) + 64; }

  static void pack_query(const Rows& queries, size_t query, const double* origin, uint8_t* packed,
                         void* scratch) {
    auto* working = static_cast<double*>(scratch);
    load_row(queries, query, working);
    for (size_t column = 0, end = padded(queries.columns); column < end; column += lanes<double>) {
      const Doubles values = load<Doubles>(working + column);
      store_as<Real>(packed, column, origin ? values - load<Doubles>(origin + column) : values);
    }
  }

  static void pack_rows(const Rows& rows, size_t first, size_t count, uint8_t* panels,
                        void* scratch) {
    using Shape = StepShape<Real, 1>;
    for (size_t done = 0; done < count; done += Shape::panel_rows) {
      pack_panel<Shape>(count - done, rows.columns, panels + done * rows.columns * sizeof(Real),
                        scratch, [&](size_t i, double* working, uint8_t* words) {
                          pack_query(rows, first + done + i, nullptr, words, working);
                        });
    }
  }
};

template <class Formula, class Real>
struct Matrix {
  using Step = RealStep<Formula, Real>;
  using Reals = Vector<Real>;
  static constexpr size_t panel_rows = Step::panel_rows;
  static constexpr Real largest = sizeof(Real) == 4 ? __FLT_MAX__ : __DBL_MAX__;

  static KNN_INLINE Reals finish(Reals sums, Finish how) {
    return how == Finish::root ? sqrt(sums) : how == Finish::half ? sums * Real(0.5) : sums;
  }

  static KNN_INLINE Mask in_range(Reals sums, Real floor) {
    return at_most(broadcast(floor), abs(sums)) & at_most(abs(sums), broadcast(largest));
  }

  static KNN_INLINE uint8_t* entry(const MatrixBlock& block, size_t query, size_t row) {
    return block.out + ptrdiff_t(query) * block.out_stride + row * sizeof(Real);
  }

  // For the last panel, and for sums out of range.
  static __attribute__((noinline)) void store_with_care(const MatrixBlock& block, size_t query,
                                                        size_t first_row, const Reals* sums) {
    const size_t end = min(first_row + panel_rows, block.rows);
    for (size_t row = first_row; row < end; row += lanes<Real>, ++sums) {
      const size_t count = min(end - row, lanes<Real>);
      const Reals values = finish(*sums, block.finish);
      __builtin_memcpy(entry(block, query, row), &values, count * sizeof(Real));
      Mask suspect = ~in_range(*sums, Real(block.floor)) & ((Mask{1} << count) - 1);
      for (; suspect; suspect &= suspect - 1) {
        block.repair(block.context, query, row + size_t(__builtin_ctz(suspect)));
      }
    }
  }

  // One tile over columns [column, column + matrix_depth).
  template <size_t queries>
  static KNN_INLINE void fill_tile(const MatrixBlock& block, size_t first_query, size_t first_row,
                                   size_t column) {
    const uint8_t* panel =
        block.panels + (first_row * block.columns + column * panel_rows) * sizeof(Real);
    const size_t end = min(block.columns, first_row + panel_rows - 1 + block.diagonal);
    if (column >= end) return;
    const size_t depth = min(end - column, matrix_depth);
    const bool last = column + depth == end;
    const ptrdiff_t stride = block.query_stride;
    const uint8_t* query = block.queries + ptrdiff_t(first_query) * stride + column * sizeof(Real);

    // What follows this stretch of the panel is fetched over the course of all the queries.
    constexpr size_t word_bytes = panel_rows * sizeof(Real);
    const size_t step = word_bytes * queries / block.query_count + 1;
    uintptr_t ahead = uintptr_t(panel) + first_query * depth * word_bytes / block.query_count +
                      (last ? matrix_group_rows * block.columns * sizeof(Real) - column * word_bytes
                            : depth * word_bytes);
    Reals sums[queries][tile_vectors] = {};
    tile<Step>(panel, query, stride, depth, sums, [&] { prefetch(ahead += step); });

    Reals careful[queries][tile_vectors];
    unsigned needs_care = 0;
    const Finish how = block.finish;
    const Real floor = Real(block.floor);
    const bool whole_panel = first_row + panel_rows <= block.rows;
    KNN_UNROLL
    for (size_t q = 0; q < queries; ++q) {
      Real* partial = static_cast<Real*>(block.partial_sums) +
                      (first_query + q) * matrix_group_rows + first_row % matrix_group_rows;
      Mask fine = ~Mask{0};
      KNN_UNROLL
      for (size_t v = 0; v < tile_vectors; ++v) {
        if (column > 0) sums[q][v] += load<Reals>(partial + v * lanes<Real>);
        if (!last) store(partial + v * lanes<Real>, sums[q][v]);
        fine &= in_range(sums[q][v], floor);
      }
      if (!last) continue;
      if (whole_panel && fine == (Mask{1} << lanes<Real>)-1) {
        uint8_t* out = entry(block, first_query + q, first_row);
        KNN_UNROLL
        for (size_t v = 0; v < tile_vectors; ++v) {
          store(out + v * vector_bytes, finish(sums[q][v], how));
        }
      } else {
        KNN_UNROLL
        for (size_t v = 0; v < tile_vectors; ++v) careful[q][v] = sums[q][v];
        needs_care |= 1u << q;
      }
    }
    for (; needs_care; needs_care &= needs_care - 1) {
      const size_t q = size_t(__builtin_ctz(needs_care));
      store_with_care(block, first_query + q, first_row, careful[q]);
    }
  }

  // A group of panels stays in the second-level cache while all queries pass over it.
  static void fill(const MatrixBlock& block) {
    constexpr size_t group_bytes = 256 << 10;
    const size_t group_rows =
        block.columns > matrix_depth
            ? matrix_group_rows
            : round_up(group_bytes / (block.columns * sizeof(Real)), matrix_group_rows);
    for (size_t group = 0; group < block.rows; group += group_rows) {
      const size_t end = min(group + group_rows, block.rows);
      for (size_t column = 0; column < block.columns; column += matrix_depth) {
        for_each_tile(block.query_count, [&](auto count, size_t first_query) {
          for (size_t row = group; row < end; row += panel_rows) {
            fill_tile<count.value>(block, first_query, row, column);
          }
        });
      }
    }
  }

  static constexpr MatrixKernels kernels = {panel_rows,
                                            MatrixPacking<Real>::row_bytes,
                                            MatrixPacking<Real>::query_bytes,
                                            MatrixPacking<Real>::pack_rows,
                                            MatrixPacking<Real>::pack_query,
                                            fill};
};

}  // namespace knn::KNN_TARGET
