#include "search/tree.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "search/sample.hpp"

namespace knn {
namespace {

// One pass deals the rows into cells, by cuts chosen from a sample. Each cell is then halved over
// and over in the cache. All threads share both steps.
template <class Real>
class Builder {
 public:
  Builder(Tree& tree, const SplitKernels& kernels, const Rows& rows, const double* factors,
          const Parallelism& team)
      : tree_(tree),
        kernels_(kernels),
        rows_(rows),
        factors_(factors),
        team_(team),
        spaces_(team.threads) {
    while (rows.count >> levels_ > cell_rows && levels_ < 15) ++levels_;
    tree.values.reserve((rows.count * rows.columns + most_leaf_rows) * sizeof(Real));
    tree.rows.reserve(rows.count + most_leaf_rows);
  }

  void build() {
    const std::vector<uint32_t> starts = deal(choose_cuts());
    std::vector<TreeNode*> nodes = new_nodes(cells());
    parallel_for(cells(), team_, [&](size_t cell, const Worker& worker) {
      const Range range = {starts[cell], starts[cell + 1] - starts[cell], 0};
      grow_cell(spaces_[worker.number()], range, *nodes[cell / tree_fanout], cell % tree_fanout,
                worker);
    });
    while (nodes.size() > 1) {
      const std::vector<TreeNode*> below = std::exchange(nodes, new_nodes(nodes.size()));
      // One thread does it, but in parallel_for's default arithmetic.
      parallel_for(below.size(), {}, [&](size_t i, const Worker&) {
        attach(below[i], *nodes[i / tree_fanout], i % tree_fanout);
      });
    }
    TreeNode* only_branch = cells() == 1 ? nodes[0]->branches[0].node : nullptr;
    tree_.root = {0, starts[cells()], only_branch ? only_branch : nodes[0]};
    for (Space& space : spaces_) {
      for (Buffer<uint8_t>& slab : space.slabs) tree_.slabs.push_back(std::move(slab));
    }
  }

 private:
  static constexpr size_t cell_rows = 4096, samples_of_cell = 24;
  static constexpr size_t piece_rows = 496;  // Its columns start in different cache sets.
  static constexpr size_t most_gathered_rows = 4 * cell_rows;
  // A branch of about this size fills a node with leaves.
  static constexpr size_t twig_rows = 10 * most_leaf_rows;

  // Some of the sorted rows, while they are on one side of a space.
  struct Range {
    uint32_t begin, count, side;
    bool all_equal = false;
  };

  // One thread's memory. Halving moves rows from one side to the other.
  struct alignas(64) Space {
    size_t first_place = 0, nodes_left = 0;
    Buffer<Real> values[2];
    Buffer<uint32_t> rows[2];
    std::vector<Buffer<uint8_t>> slabs;
  };

  size_t cells() const { return size_t{1} << levels_; }

  Group group(const Space& space, Range range) const {
    const size_t offset = range.begin - space.first_place;
    return {space.values[range.side].data() + offset * rows_.columns,
            space.rows[range.side].data() + offset, range.count, rows_.columns};
  }

  Group make_room(Space& space, Range range) const {
    const size_t room = std::max<size_t>(range.count, std::min(rows_.count, 2 * cell_rows));
    space.first_place = range.begin;
    for (size_t side : {0, 1}) {
      space.values[side].reserve(room * rows_.columns + most_leaf_rows);
      space.rows[side].reserve(room + most_leaf_rows);
    }
    return group(space, range);
  }

  // Leaves the lower rows in `range` and the others in `upper`.
  Cut halve(const Space& space, Range& range, Range& upper) const {
    const Group to = group(space, {range.begin, range.count, range.side ^ 1});
    const Cut cut = kernels_.halve(group(space, range), to.values, to.rows);
    range.all_equal = cut.lower_rows == range.count;
    if (!range.all_equal) range.side ^= 1;
    upper = {range.begin + cut.lower_rows, range.count - cut.lower_rows, range.side};
    range.count = cut.lower_rows;
    return cut;
  }

  // A binary heap: rows above cut i go on to 2i + 1, and the others to 2i.
  std::vector<Cut> choose_cuts() {
    std::vector<Cut> cuts(cells(), Cut{INFINITY, 0, 0});
    if (cells() == 1) return cuts;
    std::vector<Range> ranges(2 * cells());
    ranges[1] = {0, uint32_t(samples_of_cell * cells()), 0};
    const Group sample = make_room(spaces_[0], ranges[1]);
    // Golden-ratio steps fall in with no period of the data.
    for (uint32_t i = 0; i < sample.count; ++i)
      sample.rows[i] = uint32_t(i * 0x9e3779b9 * rows_.count >> 32);
    kernels_.gather(rows_, factors_, sample);
    for (size_t i = 1; i < cells(); ++i) {
      ranges[2 * i] = ranges[i];
      if (ranges[i].count > 0) cuts[i] = halve(spaces_[0], ranges[2 * i], ranges[2 * i + 1]);
    }
    return cuts;
  }

  // Lists the rows cell by cell and then the zero rows, all in rising order. Returns where each
  // cell starts.
  std::vector<uint32_t> deal(const std::vector<Cut>& cuts) {
    const size_t count = rows_.count, width = cells() + 1;
    const size_t share = round_up(divide_up(count, team_.threads), piece_rows);
    auto* cell_of = reinterpret_cast<uint16_t*>(tree_.values.data());  // It is free until later.
    std::vector<std::vector<uint32_t>> next(divide_up(count, share), std::vector<uint32_t>(width));
    parallel_ranges(count, share, team_, [&](size_t begin, size_t end, const Worker& worker) {
      for (size_t first = begin; first < end; first += piece_rows) {
        worker.checkpoint();
        const auto size = uint32_t(std::min(piece_rows, end - first));
        const Group piece = make_room(spaces_[worker.number()], {0, size, 0});
        find_cells(cuts.data(), first, piece, cell_of + first);
        for (size_t row = first; row < first + size; ++row) ++next[begin / share][cell_of[row]];
      }
    });
    std::vector<uint32_t> starts(width);
    for (uint32_t cell = 0, start = 0; cell < width; ++cell) {
      starts[cell] = start;
      for (std::vector<uint32_t>& of_share : next) start += std::exchange(of_share[cell], start);
    }
    parallel_ranges(count, share, team_, [&](size_t begin, size_t end, const Worker& worker) {
      uint32_t *places = next[begin / share].data(), *listed = tree_.rows.data();
      for (size_t row = begin; row < end; ++row) {
        if (row % (1 << 20) == 0) worker.checkpoint();
        listed[places[cell_of[row]]++] = uint32_t(row);
      }
    });
    return starts;
  }

  // A level at a time, so that no step waits for the one before it.
  void find_cells(const Cut* cuts, size_t first_row, const Group& piece, uint16_t* found) const {
    std::iota(piece.rows, piece.rows + piece.count, uint32_t(first_row));
    if (levels_ > 0) kernels_.gather(rows_, factors_, piece);
    const auto* values = static_cast<const Real*>(piece.values);
    std::fill_n(found, piece.count, 1);
    for (size_t level = 0, count = piece.count; level < levels_; ++level) {
      for (size_t i = 0; i < count; ++i) {
        const Cut& cut = cuts[found[i]];
        found[i] = uint16_t(2 * found[i] + (values[cut.column * count + i] > cut.value));
      }
    }
    for (size_t i = 0; i < piece.count; ++i) {
      found[i] =
          uint16_t(rows_.normalise && factors_[first_row + i] == 0 ? cells() : found[i] - cells());
    }
  }

  // Brings every `step`-th listed row into the space, from the range's first on.
  Group gather(Space& space, Range range, size_t step = 1) const {
    const Group to = make_room(space, range);
    for (size_t i = 0; i < to.count; ++i) to.rows[i] = tree_.rows.data()[range.begin + i * step];
    kernels_.gather(rows_, factors_, to);
    return to;
  }

  // Makes listed rows a branch of `parent`. No cut parts equal rows, so a cell can hold most of the
  // data, which would take too much memory to gather.
  void grow_cell(Space& space, Range range, TreeNode& parent, size_t slot, const Worker& worker) {
    if (range.count == 0) return;
    worker.checkpoint();
    if (range.count <= most_gathered_rows) {
      gather(space, range);
      grow(space, range, parent, slot);
    } else if (range.all_equal) {
      parent.branches[slot] = {range.begin, range.count, nullptr};
      kernels_.enclose(gather(space, {range.begin, 1, 0}), boxes(parent) + slot);
    } else {
      TreeNode* node = new_node(space);
      const std::array<Range, 3> parts = part_list(space, range, worker);
      for (size_t i = 0; i < parts.size(); ++i) grow_cell(space, parts[i], *node, i, worker);
      attach(node, parent, slot);
    }
  }

  // Relists the rows, a piece at a time: those equal to a common one, then the others on each side
  // of a cut. All three parts stay in rising order.
  std::array<Range, 3> part_list(Space& space, Range range, const Worker& worker) const {
    const size_t columns = rows_.columns;
    Range sampled = {range.begin, piece_rows, 0}, others;
    gather(space, sampled, range.count / piece_rows);
    const Cut cut = halve(space, sampled, others);
    // Halving again and again, and keeping the larger part, ends at the row that most share.
    do {
      if (others.count > sampled.count) sampled = others;
      halve(space, sampled, others);
    } while (!sampled.all_equal);
    Real common[most_tree_columns];
    const auto* sample = static_cast<const Real*>(group(space, sampled).values);
    for (size_t j = 0; j < columns; ++j) common[j] = sample[j * sampled.count];

    // The others wait where their values will go, the lower at the front and the upper at the back.
    uint32_t* listed = tree_.rows.data() + range.begin;
    auto* waiting = reinterpret_cast<uint32_t*>(sorted_values(range));
    uint32_t equal = 0, lower = 0, upper = 0;
    for (uint32_t done = 0; done < range.count; done += piece_rows) {
      worker.checkpoint();
      const auto size = std::min<uint32_t>(piece_rows, range.count - done);
      const Group piece = gather(space, {range.begin + done, size, 0});
      const auto* values = static_cast<const Real*>(piece.values);
      for (size_t i = 0; i < size; ++i) {
        bool same = true;
        for (size_t j = 0; j < columns; ++j) same &= values[j * size + i] == common[j];
        if (same) {
          listed[equal++] = piece.rows[i];
        } else {
          const bool above = values[cut.column * size + i] > cut.value;
          waiting[above ? range.count - ++upper : lower++] = piece.rows[i];
        }
      }
    }
    std::copy_n(waiting, lower, listed + equal);
    std::reverse_copy(waiting + range.count - upper, waiting + range.count, listed + equal + lower);
    return {Range{range.begin, equal, 0, true}, Range{range.begin + equal, lower, 0},
            Range{range.begin + equal + lower, upper, 0}};
  }

  // Makes gathered rows a branch of `parent`.
  void grow(Space& space, Range range, TreeNode& parent, size_t slot) {
    const size_t most_rows = range.count > twig_rows * 5 / 4 ? twig_rows : most_leaf_rows;
    Range parts[tree_fanout] = {range};
    size_t count = 1;
    const auto divisible = [](const Range& part) { return part.all_equal ? 0 : part.count; };
    while (count < tree_fanout) {
      Range& largest = *std::max_element(
          parts, parts + count, [&](auto& a, auto& b) { return divisible(a) < divisible(b); });
      if (divisible(largest) <= most_rows) break;
      halve(space, largest, parts[count]);
      count += !largest.all_equal;
    }
    if (count > 1) {
      TreeNode* node = new_node(space);
      for (size_t i = 0; i < count; ++i) grow(space, parts[i], *node, i);
      return attach(node, parent, slot);
    }
    Group leaf = group(space, range);
    parent.branches[slot] = {range.begin, range.count, nullptr};
    kernels_.enclose(leaf, boxes(parent) + slot);
    std::copy_n(leaf.rows, leaf.count, tree_.rows.data() + range.begin);
    if (leaf.count > most_leaf_rows) return;
    std::copy_n(static_cast<const Real*>(leaf.values), leaf.count * leaf.columns,
                sorted_values(range));
  }

  Real* sorted_values(Range range) const {
    return reinterpret_cast<Real*>(tree_.values.data()) + range.begin * rows_.columns;
  }

  static double* boxes(TreeNode& node) { return reinterpret_cast<double*>(&node + 1); }

  void attach(TreeNode* node, TreeNode& parent, size_t slot) const {
    parent.branches[slot].node = node;
    for (size_t j = 0; j < rows_.columns; ++j) {
      const double* lows = boxes(*node) + 2 * j * tree_fanout;
      double low = INFINITY, high = -INFINITY;
      for (size_t i = 0; i < tree_fanout; ++i)
        low = std::min(low, lows[i]), high = std::max(high, lows[tree_fanout + i]);
      boxes(parent)[2 * j * tree_fanout + slot] = low;
      boxes(parent)[(2 * j + 1) * tree_fanout + slot] = high;
    }
  }

  TreeNode* new_node(Space& space) const {
    const size_t bytes = sizeof(TreeNode) + rows_.columns * node_column_bytes;
    if (space.nodes_left == 0) {
      space.nodes_left =
          rows_.count / twig_rows / team_.threads / (space.slabs.empty() ? 1 : 4) + 2;
      space.slabs.emplace_back().reserve(space.nodes_left * bytes);
    }
    auto* node = new (space.slabs.back().data() + --space.nodes_left * bytes) TreeNode{};
    for (size_t i = 0; i < 2 * rows_.columns; ++i) {
      std::fill_n(boxes(*node) + i * tree_fanout, tree_fanout, i % 2 ? -INFINITY : INFINITY);
    }
    return node;
  }

  std::vector<TreeNode*> new_nodes(size_t branches) {
    std::vector<TreeNode*> nodes(divide_up(branches, tree_fanout));
    for (TreeNode*& node : nodes) node = new_node(spaces_[0]);
    return nodes;
  }

  Tree& tree_;
  const SplitKernels& kernels_;
  const Rows rows_;
  const double* const factors_;
  const Parallelism team_;
  std::vector<Space> spaces_;
  size_t levels_ = 0;
};

// The columns that are still wider than a leaf's box once the rows are split into leaves.
size_t columns_that_count(const Kernels& kernels, const Rows& rows) {
  const Sample sample(kernels, rows);
  std::vector<double> widths(rows.columns);
  for (size_t j = 0; j < rows.columns; ++j) widths[j] = sample.trimmed_width(j);
  for (size_t leaves = 1; leaves * 32 < rows.count; leaves *= 2) {
    *std::max_element(widths.begin(), widths.end()) /= 2;
  }
  const double widest = *std::max_element(widths.begin(), widths.end());
  const auto count = size_t(std::count_if(widths.begin(), widths.end(),
                                          [&](double width) { return width > widest / 4; }));
  // A sphere has one dimension less.
  return std::max<size_t>(count - (rows.normalise && count > 0), 1);
}

}  // namespace

bool Tree::suits(const Kernels& kernels, const Rows& rows, Metric metric) {
  // By the columns that count: somewhat before the tree overtakes the screens on Gaussian rows,
  // which suit it least.
  constexpr size_t fewest_rows[] = {128,   128,   128,    256,    1000,   4000,
                                    12000, 40000, 100000, 300000, 4000000};
  if (metric.formula == product || rows.columns > 16 || rows.count < fewest_rows[0]) return false;
  // Boxes rule out less under L1, and columns that do not count still cost.
  const size_t columns =
      columns_that_count(kernels, rows) + (metric.formula == l1 || rows.columns > 10);
  return columns <= std::size(fewest_rows) && rows.count >= fewest_rows[columns - 1];
}

Tree::Tree(const Kernels& kernels, const Rows& stored, const double* factors,
           const Parallelism& parallelism)
    : narrow(is_narrow(stored)) {
  const Parallelism team = parallelism.for_nanoseconds(5 * double(stored.count));
  if (narrow) {
    Builder<float>(*this, kernels.split32, stored, factors, team).build();
  } else {
    Builder<double>(*this, kernels.split64, stored, factors, team).build();
  }
}

size_t Tree::bytes() const {
  size_t total = values.bytes() + rows.bytes();
  for (const Buffer<uint8_t>& slab : slabs) total += slab.bytes();
  return total;
}

}  // namespace knn
