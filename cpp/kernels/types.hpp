// Plain data that crosses between the per-target kernels and their callers. Nothing here has code,
// so nothing here is compiled for one instruction set and then run on another.
#pragma once

#include <cstddef>
#include <cstdint>

namespace knn {

enum class Dtype { float64, float32, float16, uint8, int8 };

// A view of stored rows or queries. Columns are adjacent and aligned; rows are `stride` bytes
// apart.
struct Rows {
  const uint8_t* data;
  Dtype dtype;
  size_t count;
  size_t columns;
  ptrdiff_t stride;
  bool normalise;  // Cosine: every kernel sees the row scaled to length 1.
};

// Float64 working rows are padded with zeros to a multiple of this, and the confirming sum has this
// many partial sums.
constexpr size_t column_group = 8;

struct RowSize {
  double largest;  // The largest magnitude as stored; NaN if a value is not finite.
  double factor;   // What normalising multiplied by: 0 for a zero row, 1 without normalising.
};

// The screens work on y = (x - origin) * unit, which float32 can hold whatever the data's units.
struct Frame {
  const double* origin;  // Padded like a working row.
  double unit;
  bool whole;  // Byte rows fall on whole numbers, so their codes lose nothing.
};

// The bounds are proved for |y| up to these. The second leaves room for queries outside the rows.
constexpr double row_reach = 0x1p30, query_reach = 0x1p40;

// What packing keeps of a row or query beside its codes. bounds.hpp says what each screen puts
// here.
template <class V>
struct Terms {
  V scale, length, error, extra;
};

// The cheap test that a tile applies to every pair, derived from the query's current limit.
template <class V>
struct GateOf {
  V slope, threshold;
};
using Gate = GateOf<float>;

// One query's state in a screen, with the rows that have survived so far.
struct Shortlist {
  Terms<float> terms;
  Gate gate;
  int32_t bias;  // Where the tile's integer sums start.
  float limit;   // A row whose lower bound is above this is dropped.
  uint32_t size;
  uint32_t due;  // A scan pauses when `size` reaches this.
  float* lower;
  float* upper;
  uint32_t* positions;
};

// Each array of a shortlist needs this much room past `due`: one panel and one vector.
constexpr size_t shortlist_headroom = 80;

// One query's bounds for all of the first rows of a search, when it has no limit to gate them by.
// Both arrays have shortlist_headroom more places.
struct Opening {
  float* lower;
  float* upper;
  const uint32_t* positions;
  size_t size;
};

// The tile loop over consecutive panels, for a block of queries.
struct Scan {
  const uint8_t* panels;
  size_t rows;
  size_t columns;
  uint32_t first_position;    // Rows are listed under consecutive positions from here,
  const uint32_t* positions;  // or under these if not null (readable to the end of the panel).
  const uint8_t* queries;
  size_t query_stride;
  size_t query_count;
  Shortlist* shortlists;
  uint32_t* due;  // Out: the queries whose shortlists are due.
  size_t due_count;
  // If not null, nothing is listed. Query q's lower bounds all go to opening + 2q * opening_stride,
  // and its upper bounds one stride further.
  float* opening;
  size_t opening_stride;
  // If not null, a pair is also listed if it may be within its row's limit. Readable to the end of
  // the panel.
  const float* row_limits;
};

// The confirming sums of pairs that are grouped by row.
struct SharedRows {
  const Rows* rows;
  const double* factors;
  const uint32_t* listed;  // Row listed[r] is in pairs [starts[r], starts[r + 1]).
  const uint32_t* starts;
  size_t row_count;
  const Rows* queries;  // A pair's query is number slots[pair].
  const double* query_factors;
  const uint32_t* slots;
  size_t band;           // Columns taken at a time: a multiple of column_group.
  double* partial_sums;  // Room for column_group values a pair.
  double* totals;
};

constexpr size_t most_band_columns = 1024;

// The confirming sums between one tile of queries and some rows. All are working rows, `stride`
// values apart, and the rows are readable up to a multiple of column_group.
struct AllPairs {
  const double* queries;
  const double* rows;
  size_t row_count, columns, stride;
  double* partial_sums;  // Room for column_group values a readable pair.
  double* totals;        // By query, then row.
};

// Rows of bytes are confirmed in integers if they fill a vector, and their sums fit 32 bits.
constexpr size_t fewest_byte_columns = 64, most_byte_columns = 1 << 15;

// What packing saw.
struct Extent {
  double largest;  // As in RowSize. Infinity if a row is too small to normalise.
  double reach;    // The largest |y|.
};

enum class Finish { none, root, half };

// A block of a full matrix: sums over all columns, finished and stored.
struct MatrixBlock {
  const uint8_t* panels;
  size_t rows;
  size_t columns;
  const uint8_t* queries;
  ptrdiff_t query_stride;
  size_t query_count;
  // Row r is zero from column r + diagonal on, so a product can stop there. `columns` skips
  // nothing.
  size_t diagonal;
  Finish finish;
  uint8_t* out;
  ptrdiff_t out_stride;
  void* partial_sums;  // Room for query_count * matrix_group_rows values.
  // Called after storing an entry whose sum overflowed or is smaller in size than `floor`.
  double floor;
  void (*repair)(void* context, size_t query, size_t row);
  void* context;
};

// A full matrix adds up this many columns at a time. The Mahalanobis map's bits depend on it.
constexpr size_t matrix_depth = 512;
constexpr size_t matrix_group_rows = 128;

}  // namespace knn
