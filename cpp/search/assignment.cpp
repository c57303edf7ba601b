#include "search/assignment.hpp"

#include <algorithm>
#include <numeric>

namespace knn {

size_t Assignment::earliest_resume(const std::vector<Pending>& pending) const {
  size_t earliest = route.length();
  for (const Pending& one : pending) earliest = std::min(earliest, one.resume);
  return earliest;
}

size_t Assignment::gather(size_t position, size_t count) {
  size_t next = route.length();
  if (candidates) {
    const auto first = std::lower_bound(candidates->begin(), candidates->end(), position);
    const auto end = first + std::min(ptrdiff_t(count), candidates->end() - first);
    gathered_positions.assign(first, end);
    if (end != candidates->end()) next = *end;
  } else {
    next = std::min(next, position + count);
    gathered_positions.resize(next - position);
    std::iota(gathered_positions.begin(), gathered_positions.end(), uint32_t(position));
  }
  gathered_rows = gathered_positions;
  route.to_rows(gathered_rows.data(), gathered_rows.size());
  return next;
}

size_t Assignment::gathered_before(size_t position) const {
  if (position == 0) return 0;
  const auto begin = gathered_positions.begin();
  return size_t(std::lower_bound(begin, gathered_positions.end(), position) - begin);
}

void Assignment::add_to_batch(size_t query, size_t count) {
  if (count > 0) batch.add(query, collector->filter(query, part.base, batch.next_rows(), count));
}

void Assignment::confirm_batch() {
  batch.confirm(*part.segment, part.base, route.row_at(part.begin),
                route.row_at(part.end - 1) + size_t{1}, *collector, *worker);
}

}  // namespace knn
