// One screen's pass over the rows for a block of queries: their shortlists, from the first panel to
// the confirming of what survives.
#pragma once

#include "search/assignment.hpp"

namespace knn {

struct ScreenPlan {
  const ScreenKernels* screen;
  Frame frame;
  const uint8_t* panels;  // The segment's own, or null to pack rows on the way.
  // A query steps down once its survivors cost more than this many rows of the next step each.
  double rows_per_confirm;
  // The same for survivors with no lower bound above zero, which no limit will ever drop.
  double rows_per_blind_confirm = 0;
};

class Screening {
 public:
  // The memory that each query of a block takes, at most.
  static size_t bytes_per_query(size_t rows, size_t columns, size_t wanted);

  explicit Screening(Assignment& job)
      : job_(job), wanted_(job.wanted), spare_rows_(150 / (16 + job.queries.columns / 5)) {}

  // Leaves in `pending` the queries that stepped down.
  void run(const ScreenPlan& plan, std::vector<Pending>& pending);

  // The positions that may be within a limit of the query, in rising order. False if they are more
  // than `most`.
  bool find_within(const ScreenPlan& plan, size_t query, float limit, size_t most,
                   std::vector<uint32_t>& positions);

 private:
  struct Progress : Pending {
    size_t wasted = 0;         // Rows that this screen confirmed to no purpose.
    bool exact_limit = false;  // The shortlist's limit is the collector's, and not an upper bound.
    bool stepped_down = false;
  };

  void start(const ScreenPlan& plan, const Pending* pending, size_t count, bool with_limits = true);
  Scan next_stretch(size_t& position, size_t most);
  size_t open(size_t position);
  template <class OnDue>
  void scan_rest(size_t position, OnDue on_due);
  void review(size_t slot, size_t seen);
  bool is_blind(const Shortlist& list, double rows_seen) const;
  void step_down(size_t slot);
  void lower_limit(size_t slot, float kth_upper);
  void adopt_limit(size_t slot);
  void settle(size_t first_slot, size_t end_slot);
  void sweep(size_t first_slot, size_t end_slot, bool likely_only);

  Assignment& job_;
  const size_t wanted_;
  const size_t spare_rows_;  // Confirming this many takes the 150 cycles of trying to drop them.

  // Slot i of each array belongs to progress_[i].
  ScreenPlan plan_ = {};
  size_t capacity_ = 0, open_ = 0;
  std::vector<Progress> progress_;
  std::vector<Shortlist> shortlists_;
  std::vector<Scan> stretches_;
  Buffer<float> bounds_, opening_bounds_, row_limits_;
  Buffer<uint32_t> positions_, opening_positions_, due_;
  Buffer<uint8_t> packed_queries_, packed_rows_, scratch_;
};

}  // namespace knn
