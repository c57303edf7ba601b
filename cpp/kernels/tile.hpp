// The register tile: sums between a few queries and the rows of one panel.
//
// A row is a string of words, each of one or more columns. A panel holds word 0 of all its rows,
// then word 1, and so on, so a vector load gives one word of many rows, and a query's word is
// broadcast. A Step says what a word is and how two vectors of them add to a sum.
#pragma once

#include "kernels/rows.hpp"

namespace knn::KNN_TARGET {

template <class WordType, size_t columns_in_word>
struct StepShape {
  using Word = WordType;
  using Sum = Vector<Word>;
  static constexpr size_t panel_rows = tile_vectors * lanes<Word>;
  static constexpr size_t words(size_t columns) {
    return (columns + columns_in_word - 1) / columns_in_word;
  }
  static constexpr size_t word_columns = columns_in_word;
  static constexpr bool biased = false;  // Whether sums start at the query's bias.
  // Where a row's word goes among its panel's.
  static constexpr size_t slot(size_t row) { return row; }
  // The sums of rows [i * lanes<float>, (i + 1) * lanes<float>).
  static KNN_INLINE Sum joined(const Sum* sums, size_t i) { return sums[i]; }
};

template <class Formula, class Real>
struct RealStep : StepShape<Real, 1> {
  static KNN_INLINE Vector<Real> step(Vector<Real> sum, Vector<Real> rows, Vector<Real> query) {
    return Formula::step(sum, rows, query);
  }
};

struct DotStep : StepShape<int32_t, 4> {
  static constexpr bool biased = row_code_offset != 0;
  static KNN_INLINE Ints step(Ints sum, Ints rows, Ints query) { return dot(sum, rows, query); }
};

// A target with one instruction for this overloads it.
template <class V>
KNN_INLINE Ints add_paired_products(Ints sum, V a, V b) {
  return Ints(Words(sum) + Words(paired_products(a, b)));
}

struct FineDotStep : StepShape<int32_t, 2> {
  static KNN_INLINE Ints step(Ints sum, Ints rows, Ints query) {
    return add_paired_products(sum, Shorts(rows), Shorts(query));
  }
};

// Sums come in 64-bit lanes. Even and odd rows go to separate vectors, which interleave cheaply.
struct SadStep : StepShape<uint64_t, 8> {
  static KNN_INLINE Longs step(Longs sum, Longs rows, Longs query) { return sad(sum, rows, query); }
  static constexpr size_t slot(size_t row) {
    return row / lanes<float> * lanes<float> + row % 2 * lanes<Word> + row % lanes<float> / 2;
  }
  static KNN_INLINE Ints joined(const Longs* sums, size_t i) {
    return join_sads(sums[2 * i], sums[2 * i + 1]);
  }
};

// Adds `words` words to sums[query][vector]. The panel is aligned to a vector. each_word() is
// where a caller prefetches what it needs next, a little at a time.
template <class Step, size_t queries, class EachWord>
KNN_INLINE void tile(const uint8_t* panel, const uint8_t* query, ptrdiff_t query_stride,
                     size_t words, typename Step::Sum (&sums)[queries][tile_vectors],
                     EachWord each_word) {
  using Word = typename Step::Word;
  using Sum = typename Step::Sum;
  size_t word = 0;
  do {
    each_word();
    Sum rows[tile_vectors];
    KNN_UNROLL
    for (size_t v = 0; v < tile_vectors; ++v) {
      rows[v] = load<Sum>(panel + (word * tile_vectors + v) * vector_bytes);
    }
    KNN_UNROLL
    for (size_t q = 0; q < queries; ++q) {
      const Sum spread =
          broadcast(load<Word>(query + ptrdiff_t(q) * query_stride + word * sizeof(Word)));
      KNN_UNROLL
      for (size_t v = 0; v < tile_vectors; ++v)
        sums[q][v] = Step::step(sums[q][v], rows[v], spread);
    }
  } while (++word < words);
}

// Calls visit(Count<n>, first) so that tiles of n queries cover them all.
template <class Visit>
KNN_INLINE void for_each_tile(size_t queries, Visit visit) {
  size_t first = 0;
  for (; first + tile_queries <= queries; first += tile_queries)
    visit(Count<tile_queries>{}, first);
  for (; first + 2 <= queries; first += 2) visit(Count<2>{}, first);
  if (first < queries) visit(Count<1>{}, first);
}

// Rows are staged this many at a time, one after another, before they are spread over a panel.
constexpr size_t staged_rows = lanes<float>;

// Off a multiple of the page size, which would put all staged rows in one cache set.
constexpr size_t staged_stride(size_t row_bytes) { return round_up(row_bytes, 128) + 64; }

// A working row, then the staged rows.
inline size_t scratch_bytes(size_t columns) {
  return (1 + staged_rows) * staged_stride(padded(columns) * sizeof(double));
}

// From one staged row for each lane to one vector for each word of a panel.
template <class Word>
void spread_words(const uint8_t* staged, size_t stride, size_t words, uint8_t* panel) {
  for (size_t first = 0; first < words; first += lanes<Word>) {
    Vector<Word> vectors[lanes<Word>];
    KNN_UNROLL
    for (size_t i = 0; i < lanes<Word>; ++i) {
      vectors[i] = load<Vector<Word>>(staged + i * stride + first * sizeof(Word));
    }
    transpose(vectors);
    KNN_UNROLL
    for (size_t i = 0; i < lanes<Word>; ++i) {
      if (first + i < words) store(panel + (first + i) * tile_vectors * vector_bytes, vectors[i]);
    }
  }
}

// Fills a panel. encode(row, working, words) writes one row's words, padded like a working row;
// rows past `count` are zero.
template <class Step, class Encode>
KNN_INLINE void pack_panel(size_t count, size_t columns, uint8_t* panel, void* scratch,
                           Encode encode) {
  using Word = typename Step::Word;
  const size_t stride = staged_stride(Step::words(padded(columns)) * sizeof(Word));
  auto* working = static_cast<double*>(scratch);
  auto* staged = static_cast<uint8_t*>(scratch) + staged_stride(padded(columns) * sizeof(double));
  for (size_t first = 0; first < Step::panel_rows; first += staged_rows) {
    for (size_t i = 0; i < staged_rows; ++i) {
      if (first + i < count) {
        encode(first + i, working, staged + Step::slot(i) * stride);
      } else {
        __builtin_memset(staged + Step::slot(i) * stride, 0, stride);
      }
    }
    for (size_t i = 0; i < staged_rows; i += lanes<Word>) {
      spread_words<Word>(staged + i * stride, stride, Step::words(columns),
                         panel + (first + i) * sizeof(Word));
    }
  }
}

template <class Step>
double peak_loop(size_t repeats) {
  constexpr size_t words = 64;
  alignas(64) uint8_t data[words * tile_vectors * vector_bytes] = {};
  typename Step::Sum sums[tile_queries][tile_vectors] = {};
  for (size_t repeat = 0; repeat < repeats; ++repeat) {
    asm volatile("" : : "r"(data) : "memory");
    tile<Step>(data, data, 64, words, sums, [] {});
  }
  typename Step::Sum all = {};
  KNN_UNROLL
  for (size_t i = 0; i < tile_queries * tile_vectors; ++i) {
    all = max(all, sums[i / tile_vectors][i % tile_vectors]);
  }
  // The sums are all zero. Using them keeps the loop alive.
  return double(all[0]) +
         double(repeats * words * Step::word_columns * tile_queries * Step::panel_rows);
}

}  // namespace knn::KNN_TARGET
