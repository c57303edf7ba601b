// Bounds on the value that confirming would compute, from a tile's sum and two Terms. They allow
// for their own rounding and underflow; docs/design.md has the proof.
//
// Each screen gives:
//   gate(query, limit)              made once for each limit;
//   score(sum, query, gate, row)    above gate.threshold only if the value is above the limit;
//   enclose(sum, query, row)        the lower and the upper bound.
// The two sides may change places. V is float or a vector of floats, and Q is float or V.
// The includer defines KNN_TARGET, KNN_INLINE, and fma, min, max,
// abs and sqrt for V.
#pragma once

#include "kernels/types.hpp"

namespace knn::KNN_TARGET {

template <class V>
struct Interval {
  V lower, upper;
};

constexpr float slack = 0x1p-19f;        // 32 float32 roundings.
constexpr float error_floor = 0x1p-50f;  // Added to every error; covers all underflow.
constexpr float no_limit = 0x1p110f;     // Above every bound, and safe to compute with.

template <class V, class Q>
KNN_INLINE V every(Q value) {
  return value - V{};
}

// The terms of a row y coded as c, from y.y, y.c and c.c. scale * c is the projection of y on c,
// `length` its norm, and `error` the norm of the rest. A zero row under cosine has `lift` 1: a
// coordinate of its own, which puts it at squared distance 2 from everything.
KNN_INLINE Terms<float> projection_terms(double yy, double yc, double cc, double lift,
                                         size_t columns) {
  const double scale = yc / max(cc, 1.0), kept = scale * yc;
  const double lost = max(yy - kept, 0.0) + double(columns + 8) * 0x1p-50 * yy;
  const double error = sqrt(lost) * (1 + slack) + error_floor;
  const double gate_term = (kept + lift) * (1 - 2 * slack) - error * error * (1 + 2 * slack);
  return {float(scale), float(sqrt(kept + lift)), float(error), float(gate_term)};
}

struct CodeL2Bounds {
  template <class Q>
  static KNN_INLINE GateOf<Q> gate(const Terms<Q>& query, Q limit) {
    const Q radius = (sqrt(max(limit, Q{})) + query.error) * (1 + 2 * slack);
    return {-2 * radius, radius * radius - query.length * query.length * (1 - 2 * slack)};
  }

  template <class V, class Q>
  static KNN_INLINE V score(V dot, const Terms<Q>& query, GateOf<Q> gate, const Terms<V>& row) {
    return fma(dot * row.scale, every<V>(-2 * query.scale),
               fma(row.error, every<V>(gate.slope), row.extra));
  }

  template <class V, class Q>
  static KNN_INLINE Interval<V> enclose(V dot, const Terms<Q>& query, const Terms<V>& row) {
    const V norms = fma(row.length, row.length, every<V>(query.length * query.length));
    const V coded = fma(dot * row.scale, every<V>(-2 * query.scale), norms);
    const V errors = row.error + query.error, squared_errors = errors * errors;
    const V rounding = (norms + squared_errors) * slack;
    const V apart = sqrt(coded + rounding);
    const V cross =
        fma(min(apart, every<V>(query.length)), row.error, min(apart, row.length) * query.error);
    const V width = fma(cross, every<V>(2.0f), rounding);
    return {coded - width, coded + width + squared_errors};
  }
};

struct CodeProductBounds {
  template <class Q>
  static KNN_INLINE GateOf<Q> gate(const Terms<Q>& query, Q limit) {
    return {-(query.error + 2 * slack * query.length) * (1 + 2 * slack), limit};
  }

  template <class V, class Q>
  static KNN_INLINE V score(V dot, const Terms<Q>& query, GateOf<Q> gate, const Terms<V>& row) {
    const V width = fma(row.length, every<V>(gate.slope),
                        row.error * (-(query.length + query.error) * (1 + 2 * slack)));
    return fma(dot * row.scale, every<V>(-query.scale), width);
  }

  template <class V, class Q>
  static KNN_INLINE Interval<V> enclose(V dot, const Terms<Q>& query, const Terms<V>& row) {
    const V coded = dot * row.scale * -query.scale;
    const V width = fma(row.length, every<V>(query.error + slack * query.length),
                        row.error * (query.length + query.error));
    return {coded - width, coded + width};
  }
};

// The terms of a row on the L1 grid: `error` is what rounding lost and `extra` what clipping cut
// off, both as L1 norms.
KNN_INLINE Terms<float> grid_terms(double rounded_off, double clipped_off, size_t columns) {
  const double error =
      rounded_off + slack * (rounded_off + clipped_off) + double(columns) * 0x1p-40;
  return {0, 0, float(error), float(clipped_off)};
}

struct CodeL1Bounds {
  template <class Q>
  static KNN_INLINE GateOf<Q> gate(const Terms<Q>& query, Q limit) {
    return {Q{}, (limit + query.error) * (1 + slack)};
  }

  template <class V, class Q>
  static KNN_INLINE V score(V sad, const Terms<Q>& query, GateOf<Q>, const Terms<V>& row) {
    return fma(sad, every<V>(1 - slack), abs(row.extra - query.extra) - row.error);
  }

  template <class V, class Q>
  static KNN_INLINE Interval<V> enclose(V sad, const Terms<Q>& query, const Terms<V>& row) {
    const V beyond = row.extra + row.error + (query.extra + query.error);
    return {score(sad, query, GateOf<Q>{}, row) - query.error,
            fma(sad, every<V>(1 + slack), beyond)};
  }
};

// The terms of a row rounded to float32: `scale` is the relative error of a tile's sum, `length`
// the row's norm, `error` what rounding can lose of it, and `extra` its lift.
KNN_INLINE Terms<float> float_terms(double norm, double lift, size_t columns) {
  return {float(double(columns + 16) * 0x1p-23), float(norm), float(norm * 0x1p-23 + error_floor),
          float(lift)};
}

struct FloatL2Bounds {
  template <class Q>
  static KNN_INLINE GateOf<Q> gate(const Terms<Q>& query, Q limit) {
    return {sqrt(max(limit, Q{})) + query.error, Q{}};
  }

  template <class V, class Q>
  static KNN_INLINE V score(V sum, const Terms<Q>& query, GateOf<Q> gate, const Terms<V>& row) {
    const V radius = row.error + gate.slope;
    return fma(sum, every<V>(1 - 3 * query.scale), -radius * radius);
  }

  template <class V, class Q>
  static KNN_INLINE Interval<V> enclose(V sum, const Terms<Q>& query, const Terms<V>& row) {
    const V apart = sqrt(sum + row.extra + query.extra);
    const V width = fma(apart, every<V>(query.scale), row.error + query.error);
    const V nearest = max(apart - width, V{}), farthest = apart + width;
    return {nearest * nearest, farthest * farthest};
  }
};

// For screens whose bounds are cheap enough to be their own gate.
template <class Bounds>
struct GatedByLowerBound {
  template <class Q>
  static KNN_INLINE GateOf<Q> gate(const Terms<Q>&, Q limit) {
    return {Q{}, limit};
  }

  template <class V, class Q>
  static KNN_INLINE V score(V sum, const Terms<Q>& query, GateOf<Q>, const Terms<V>& row) {
    return Bounds::enclose(sum, query, row).lower;
  }
};

struct FloatL1Bounds : GatedByLowerBound<FloatL1Bounds> {
  template <class V, class Q>
  static KNN_INLINE Interval<V> enclose(V sum, const Terms<Q>& query, const Terms<V>& row) {
    const V width = fma(sum, every<V>(query.scale), row.error + query.error);
    return {sum - width, sum + width};
  }
};

struct FloatProductBounds : GatedByLowerBound<FloatProductBounds> {
  template <class V, class Q>
  static KNN_INLINE Interval<V> enclose(V sum, const Terms<Q>& query, const Terms<V>& row) {
    const V width = fma(row.length, every<V>(query.length * query.scale + query.error),
                        row.error * (query.length + query.error));
    return {-sum - width, width - sum};
  }
};

}  // namespace knn::KNN_TARGET
