// A screen: an encoding, the tile, and bounds applied while the tile's sums are in registers.
//
// A panel is the four arrays of its rows' Terms, then their words.
#pragma once

#include "kernels/encodings.hpp"
#include "kernels/shortlist.hpp"
#include "kernels/table.hpp"

namespace knn::KNN_TARGET {

template <class Encoding, class Bounds>
struct Screen {
  using Step = typename Encoding::Step;
  using Word = typename Step::Word;
  using Sum = typename Step::Sum;
  static constexpr size_t panel_rows = Step::panel_rows;
  static constexpr size_t float_vectors = panel_rows / lanes<float>;
  static constexpr size_t terms_bytes = panel_rows * sizeof(Terms<float>);
  static_assert(panel_rows + lanes<float> <= shortlist_headroom);

  static size_t panel_bytes(size_t columns) {
    return terms_bytes + panel_rows * Step::words(columns) * sizeof(Word);
  }

  static size_t query_bytes(size_t columns) {
    const size_t bytes = Step::words(padded(columns)) * sizeof(Word);
    return bytes % 1024 ? bytes : bytes + 64;  // Keeps a tile's queries in different cache sets.
  }

  static Extent pack_rows(const Rows& rows, const uint32_t* listed, size_t count,
                          const Frame& frame, uint8_t* panels, double* factors, void* scratch) {
    Extent extent = {0, 0};
    const size_t ahead = 2 + 256 / (rows.columns + 16);
    for (size_t first = 0; first < count; first += panel_rows) {
      typename Encoding::Sums sums[panel_rows] = {};
      const auto encode = [&](size_t i, double* working, uint8_t* words) {
        const RowSize size = load_row(rows, listed[first + i], working);
        const FramedRow row =
            put_in_frame(rows, listed[min(first + i + ahead, count - 1)], size, frame, working);
        int32_t unused;
        sums[i] = Encoding::template encode<false>(row, words, unused);
        if (factors) factors[listed[first + i]] = size.factor;
        const double largest = size.factor == __builtin_inf() ? size.factor : size.largest;
        if (largest > extent.largest || largest != largest) extent.largest = largest;
        extent.reach = max(extent.reach, row.reach);
      };
      pack_panel<Step>(count - first, rows.columns, panels + terms_bytes, scratch, encode);
      auto* terms = reinterpret_cast<float*>(panels);
      for (size_t i = 0, columns = rows.columns; i < panel_rows; ++i) {
        const Terms<float> row_terms = Encoding::terms(sums[i], columns);
        terms[i] = row_terms.scale;
        terms[i + panel_rows] = row_terms.length;
        terms[i + 2 * panel_rows] = row_terms.error;
        terms[i + 3 * panel_rows] = row_terms.extra;
      }
      panels += panel_bytes(rows.columns);
    }
    return extent;
  }

  static bool pack_query(const Rows& queries, size_t query, const Frame& frame, uint8_t* packed,
                         Shortlist& list, void* scratch) {
    auto* working = static_cast<double*>(scratch);
    const FramedRow row =
        put_in_frame(queries, query + 2, load_row(queries, query, working), frame, working);
    list.bias = 0;
    list.terms =
        Encoding::terms(Encoding::template encode<true>(row, packed, list.bias), queries.columns);
    list.size = 0;
    list.limit = no_limit;
    list.gate = Bounds::gate(list.terms, no_limit);
    return row.reach <= query_reach;
  }

  static void tighten(Shortlist& list, float limit) {
    list.limit = min(list.limit, limit);
    list.gate = Bounds::gate(list.terms, list.limit);
    if (list.limit < -no_limit) list.gate.threshold = -__builtin_inff();
    drop_beyond_limit(list);
  }

  static KNN_INLINE Terms<Floats> row_terms(const uint8_t* panel, size_t vector) {
    const auto* terms = reinterpret_cast<const float*>(panel) + vector * lanes<float>;
    return {load<Floats>(terms), load<Floats>(terms + panel_rows),
            load<Floats>(terms + 2 * panel_rows), load<Floats>(terms + 3 * panel_rows)};
  }

  // The sums of a query for which some row of the panel passed the gate. Whether one does is a coin
  // toss early in a scan, so hits are queued and sifted without branching on it.
  struct Hits {
    static constexpr size_t batch = 24, room = batch + tile_queries;
    Floats sums[room][float_vectors];
    uint32_t queries[room];
    GateOf<Floats> row_gates[float_vectors];  // Of the panel in hand, if rows have limits.
  };

  // The rows for which a query passes their own gates.
  static KNN_INLINE Mask passes_row_gates(const uint8_t* panel, const Hits& hits, size_t hit,
                                          size_t v, const Terms<float>& query) {
    const Terms<Floats> spread = {broadcast(query.scale), broadcast(query.length),
                                  broadcast(query.error), broadcast(query.extra)};
    return at_most(Bounds::score(hits.sums[hit][v], row_terms(panel, v), hits.row_gates[v], spread),
                   hits.row_gates[v].threshold);
  }

  template <size_t queries>
  static KNN_INLINE size_t gate_tile(const Scan& scan, const uint8_t* panel, size_t words,
                                     size_t first_query, uintptr_t& ahead, size_t ahead_step,
                                     Hits& hits, size_t hit_count) {
    const Shortlist* lists = scan.shortlists + first_query;
    Sum sums[queries][tile_vectors];
    KNN_UNROLL
    for (size_t q = 0; q < queries; ++q) {
      KNN_UNROLL
      for (size_t v = 0; v < tile_vectors; ++v) {
        sums[q][v] = Step::biased ? broadcast(Word(lists[q].bias)) : Sum{};
      }
    }
    tile<Step>(panel + terms_bytes, scan.queries + first_query * scan.query_stride,
               ptrdiff_t(scan.query_stride), words, sums, [&] { prefetch(ahead += ahead_step); });
    KNN_UNROLL
    for (size_t q = 0; q < queries; ++q) {
      if (scan.opening) {
        KNN_UNROLL
        for (size_t v = 0; v < float_vectors; ++v)
          hits.sums[hit_count][v] = to_floats(Step::joined(sums[q], v));
        hits.queries[hit_count++] = uint32_t(first_query + q);
        continue;
      }
      // Keeps the compiler from holding the rows' terms in registers that the sums need.
      asm("" : "+r"(panel));
      const Terms<float> terms = lists[q].terms;
      const Gate gate = lists[q].gate;
      Floats best = {};
      KNN_UNROLL
      for (size_t v = 0; v < float_vectors; ++v) {
        const Floats values = to_floats(Step::joined(sums[q], v));
        const Floats score = Bounds::score(values, terms, gate, row_terms(panel, v));
        best = v == 0 ? score : min(best, score);
        hits.sums[hit_count][v] = values;
      }
      hits.queries[hit_count] = uint32_t(first_query + q);
      Mask passed = at_most(best, broadcast(gate.threshold));
      if (__builtin_expect(scan.row_limits != nullptr, false)) {
        asm("" : "+r"(panel) : : "memory");
        KNN_UNROLL
        for (size_t v = 0; v < float_vectors; ++v)
          passed |= passes_row_gates(panel, hits, hit_count, v, lists[q].terms);
      }
      hit_count += passed != 0;
    }
    return hit_count;
  }

  static __attribute__((noinline)) void enclose_hits(const Scan& paused, const uint8_t* panel,
                                                     size_t first_row, const Hits& hits,
                                                     size_t hit_count) {
    const Scan scan = paused;
    for (size_t hit = 0; hit < hit_count; ++hit) {
      const Terms<float> terms = scan.shortlists[hits.queries[hit]].terms;
      float* lower = scan.opening + 2 * hits.queries[hit] * scan.opening_stride + first_row;
      KNN_UNROLL
      for (size_t v = 0; v < float_vectors; ++v) {
        const Interval<Floats> bounds =
            Bounds::enclose(hits.sums[hit][v], terms, row_terms(panel, v));
        store(lower + v * lanes<float>, bounds.lower);
        store(lower + scan.opening_stride + v * lanes<float>, bounds.upper);
      }
    }
  }

  static __attribute__((noinline)) void list_hits(Scan& scan, const uint8_t* panel,
                                                  size_t first_row, const Hits& hits,
                                                  size_t hit_count) {
    if (scan.opening) return enclose_hits(scan, panel, first_row, hits, hit_count);
    Shortlist* const lists = scan.shortlists;
    const float* const row_limits = scan.row_limits;
    uint32_t passed[Hits::room * float_vectors + 1];
    size_t passed_count = 0;
    for (size_t hit = 0; hit < hit_count; ++hit) {
      const Shortlist& list = lists[hits.queries[hit]];
      KNN_UNROLL
      for (size_t v = 0; v < float_vectors; ++v) {
        const Floats score =
            Bounds::score(hits.sums[hit][v], list.terms, list.gate, row_terms(panel, v));
        passed[passed_count] = uint32_t(hit * float_vectors + v);
        Mask mask = at_most(score, broadcast(list.gate.threshold));
        if (row_limits && list.limit >= -no_limit)
          mask |= passes_row_gates(panel, hits, hit, v, list.terms);
        passed_count += mask != 0;
      }
    }

    const size_t rows = min(scan.rows - first_row, panel_rows);
    const uint64_t present = ~uint64_t{0} >> (64 - rows);
    Words positions[float_vectors];
    KNN_UNROLL
    for (size_t v = 0; v < float_vectors; ++v) {
      const size_t row = first_row + v * lanes<float>;
      positions[v] = scan.positions ? load<Words>(scan.positions + row)
                                    : Words(lane_numbers()) + uint32_t(scan.first_position + row);
    }
    uint32_t* due = scan.due + scan.due_count;
    for (size_t i = 0; i < passed_count; ++i) {
      const size_t hit = passed[i] / float_vectors, v = passed[i] % float_vectors;
      const Shortlist list = lists[hits.queries[hit]];
      const Interval<Floats> bounds =
          Bounds::enclose(hits.sums[hit][v], list.terms, row_terms(panel, v));
      Floats limits = broadcast(list.limit);
      if (row_limits) limits = max(limits, load<Floats>(row_limits + first_row + v * lanes<float>));
      const Mask kept = Mask(present >> (v * lanes<float>)) & at_most(bounds.lower, limits);
      const uint32_t size = append(list, list.size, bounds.lower, bounds.upper, positions[v], kept);
      lists[hits.queries[hit]].size = size;
      *due = hits.queries[hit];
      due += (size >= list.due) & (list.size < list.due);
    }
    scan.due_count = size_t(due - scan.due);
  }

  static size_t scan(Scan& paused) {
    paused.due_count = 0;
    const Scan scan = paused;  // A copy that no store can change stays in registers.
    const size_t words = Step::words(scan.columns), bytes = panel_bytes(scan.columns);
    const size_t tiles = (scan.query_count + tile_queries - 1) / tile_queries;
    const size_t ahead_step = min(bytes / (tiles * words) + 1, size_t{64});
    Hits hits;
    const uint8_t* panel = scan.panels;
    size_t first_row = 0;
    for (; first_row < scan.rows && paused.due_count == 0;
         first_row += panel_rows, panel += bytes) {
      size_t hit_count = 0;
      for (size_t v = 0; scan.row_limits && v < float_vectors; ++v) {
        const Floats limits = load<Floats>(scan.row_limits + first_row + v * lanes<float>);
        hits.row_gates[v] = Bounds::gate(row_terms(panel, v), min(limits, broadcast(no_limit)));
      }
      uintptr_t ahead = uintptr_t(panel) + bytes;
      for_each_tile(scan.query_count, [&](auto count, size_t first_query) {
        hit_count = gate_tile<count.value>(scan, panel, words, first_query, ahead, ahead_step, hits,
                                           hit_count);
        if (hit_count < Hits::batch) return;
        list_hits(paused, panel, first_row, hits, hit_count);
        hit_count = 0;
      });
      if (hit_count > 0) list_hits(paused, panel, first_row, hits, hit_count);
    }
    return min(first_row, scan.rows);
  }

  static constexpr ScreenKernels kernels = {Encoding::max_columns,
                                            panel_rows,
                                            panel_bytes,
                                            query_bytes,
                                            pack_rows,
                                            pack_query,
                                            tighten,
                                            scan};
};

}  // namespace knn::KNN_TARGET
