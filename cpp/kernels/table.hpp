// The kernels of one instruction set, and the choice among instruction sets.
//
// `scratch` is always room for scratch_bytes(columns), aligned to 64 bytes.
#pragma once

#include "kernels/learning_types.hpp"
#include "kernels/tree_types.hpp"
#include "kernels/types.hpp"

namespace knn {

// The sums that metrics are made of. Each is a struct in formulas.hpp.
enum Formula { squared_l2, l1, product, formula_count };

// A screen bounds a formula from both sides. For `product` it bounds the negative, so that smaller
// is nearer everywhere.
struct ScreenKernels {
  size_t max_columns;
  size_t panel_rows;
  size_t (*panel_bytes)(size_t columns);
  size_t (*query_bytes)(size_t columns);
  // Packs the listed rows into consecutive panels. Writes each one's place in `factors`, unless
  // null.
  Extent (*pack_rows)(const Rows& rows, const uint32_t* listed, size_t count, const Frame& frame,
                      uint8_t* panels, double* factors, void* scratch);
  // Returns false if the query is out of the frame's reach.
  bool (*pack_query)(const Rows& queries, size_t query, const Frame& frame, uint8_t* packed,
                     Shortlist& shortlist, void* scratch);
  // Lowers the limit, and drops the listed rows that are now beyond it.
  void (*tighten)(Shortlist& shortlist, float limit);
  // Returns the rows scanned: all, or up to the first panel that made a shortlist due.
  size_t (*scan)(Scan& scan);
};

// Full matrices in float32, float64 or integers.
struct MatrixKernels {
  size_t panel_rows;
  size_t (*row_bytes)(size_t columns);
  size_t (*query_bytes)(size_t columns);
  void (*pack_rows)(const Rows& rows, size_t first, size_t count, uint8_t* panels, void* scratch);
  // Subtracts `origin` first, unless it is null. Writes a whole padded row.
  void (*pack_query)(const Rows& queries, size_t query, const double* origin, uint8_t* packed,
                     void* scratch);
  void (*fill)(const MatrixBlock& block);
};

// Sorting rows into a tree of float32 or float64 values.
struct SplitKernels {
  // Writes the values of the rows that `to` lists. `factors` are as for `confirm`.
  void (*gather)(const Rows& rows, const double* factors, const Group& to);
  // Writes the rows' box, in the layout of a node's boxes.
  void (*enclose)(const Group& group, double* box);
  // Cuts a wide column near its median, and writes the two groups one after the other at `values`
  // and `rows`, each in the same order as before. If all rows are equal, it writes nothing.
  Cut (*halve)(const Group& group, void* values, uint32_t* rows);
};

// The steps of a walk through a tree. Each takes many visits, whose work overlaps.
struct WalkKernels {
  // Writes a lower bound for each box of the visited nodes.
  void (*open)(const Walk& walk, const Visit* visits, size_t count, Opened* opened);
  // Lists the branches in reach that were not picked before, as places among all the visits'
  // branches. Takes only a visit's nearest if `nearest` is set or its query has no limit yet.
  // `masks` is scratch for each visit. It and `places` need a vector's more room.
  Picked (*pick)(const Visit* visits, size_t count, const Opened* opened, bool nearest,
                 uint32_t* masks, uint32_t* places);
  // Lists the rows in reach in the visited leaves. Returns the visits made: all, or up to the first
  // that filled a list.
  using Scan = size_t (*)(const Walk& walk, const Visit* visits, size_t count);
  Scan scan32, scan64;
  // Lowers each limit toward the `wanted`-th least sum, and drops the rows that are then beyond it.
  void (*tighten)(Reach* const* reaches, size_t count, size_t wanted);
};

struct FormulaKernels {
  // The contract's float64 sum between a working row and each listed row. `factors` are those of
  // all `rows`, and are read only if they normalise.
  void (*confirm)(const double* query, const Rows& rows, const double* factors,
                  const uint32_t* listed, size_t count, double* sums);
  // The same from a stored query of the rows' own byte type.
  void (*confirm_bytes)(const uint8_t* query, const Rows& rows, const uint32_t* listed,
                        size_t count, double* sums);
  void (*confirm_shared)(const SharedRows& job);
  void (*confirm_all)(const AllPairs& job);
  ScreenKernels codes;
  ScreenKernels fine_codes;  // For no columns at all where they would not beat the floats.
  ScreenKernels floats;
  MatrixKernels matrix32, matrix64;
  MatrixKernels matrix8;  // Where confirm_bytes would serve. It writes float64.
  WalkKernels walk;
};

// Runs a tile on data that stays in the nearest cache. Returns the coordinate pairs it covered.
using PeakLoop = double (*)(size_t repeats);

struct Kernels {
  const char* name;
  size_t tile_queries;
  size_t (*scratch_bytes)(size_t columns);
  // Makes a working row: float64, normalised if the rows ask for it, and padded.
  RowSize (*load_row)(const Rows& rows, size_t row, double* working);
  void (*take_roots)(double* sums, size_t count);
  // A value that at least k of the values are at or below, and no more than `surplus` others if it
  // can tell them apart; or `limit`, if that is less. It writes up to a vector past the values.
  float (*kth_least)(float* values, size_t size, size_t k, size_t surplus, float limit);
  // The same for an opening's upper bounds, more quickly and with a surplus of about k / 3. It
  // needs as much `scratch` as they take.
  float (*opening_limit)(const Opening& opening, size_t k, float limit, float* scratch);
  // Lists the rows within the limit from place `first` on, until the shortlist is due. Returns the
  // next place.
  size_t (*list_opening)(const Opening& opening, size_t first, Shortlist& shortlist);
  // Writes sorted keys. Each has a value's place in the bits of `place_mask`, and above them a
  // number that never falls as the value rises. Both arrays need 16 more places, and `keys` is
  // aligned like scratch.
  void (*sort_roughly)(double* values, size_t count, uint32_t place_mask, uint32_t* keys);
  // For each of up to 255 values, how many are smaller. Both arrays need column_group more places.
  void (*count_smaller)(double* values, size_t count, uint8_t* smaller);
  FormulaKernels formulas[formula_count];
  MatrixKernels map;  // Products and sums that are never fused: the same bits on every target.
  SplitKernels split32, split64;
  struct {
    PeakLoop dot8, sad8, fma32, fma64, l1_32, l1_64;
  } peak;
  LearningKernels learning;
};

}  // namespace knn
