#include "levels/tensor/tile_call.hpp"

#include "levels/block/tracing.hpp"
#include "levels/tensor/shapes.hpp"
#include "levels/tensor/tile_kernel.hpp"

#include <bit>

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

constexpr std::int64_t tile_elements = 4096;
/// A block takes at least this many of a row that it reduces.
constexpr std::int64_t few_tiles = 4;
constexpr std::int64_t longest_sort = 8192;

std::int64_t power_of_two_for(std::int64_t extent) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(extent)));
}

/// The axis other than the last along which the most wide tensors are contiguous, if any is.
std::optional<int> axis_across_rows(const std::vector<LaunchArgument>& operands) {
  std::map<int, int> votes;
  for (const LaunchArgument& operand : operands) {
    const auto* view = std::get_if<TensorView>(&operand.content());
    if (view == nullptr || view->extent(-1) == 1 || view->stride(-1) == 0 || view->stride(-1) == 1)
      continue;
    for (int axis = -view->rank(); axis < -1; ++axis) {
      if (view->extent(axis) > 1 && view->stride(axis) == 1) ++votes[axis];
    }
  }
  if (votes.empty()) return std::nullopt;
  return std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; })->first;
}

class TileCall {
 public:
  TileCall(TileWork work, Launches& launches) : work_(std::move(work)), launches_(launches) {
    for (const LaunchArgument& operand : work_.operands) {
      Shape rows = shape_of(operand);
      rows.back() = 1;
      rows_ = broadcast_shape(rows_, rows).value();
    }
    change_views([&](const TensorView& view) {
      return support::broadcast(view, with_width(view.rank() > 0 ? view.extent(-1) : 1));
    });
    const std::optional<int> across = axis_across_rows(work_.operands);
    // Otherwise the longest, so that tiles are full.
    const int axis = across.value_or(
        static_cast<int>(std::ranges::max_element(rows_.begin(), rows_.end() - 1) - rows_.end()));
    change_views([&](const TensorView& view) { return view.transposed(axis, -2); });
    std::swap(rows_.end()[axis], rows_.end()[-2]);
    config_.last_step = work_.last_step;
    describe_operands();
    choose_tile(across.has_value());
  }

  void launch() {
    if (work_.last_step && work_.last_step->kind == NodeKind::sort) return sort_in_rounds();
    const Passes passes(graph(), config_.operands);
    const std::int64_t chunks = ceil_div(work_.width, config_.columns);
    if (work_.last_step) return launch_one(chunks, 1);
    if (passes.reducing == 0) return launch_one(1, chunks);
    config_.stages = stages_for(chunks);
    // Enough blocks to fill the device, each with a few tiles, and none left for a further wave.
    const std::int64_t resident =
        std::int64_t{config_.stages > 1 ? 4 : 8} * launches_.limits.multiprocessors;
    const std::int64_t wanted = std::max<std::int64_t>(resident / row_tiles(), 1);
    const std::int64_t each = std::max(ceil_div(chunks, wanted), few_tiles);
    const std::int64_t parts = ceil_div(chunks, each);
    if (parts == 1) return launch_one(chunks, 1);
    const auto reductions =
        std::ranges::count_if(graph().nodes, [](const auto& node) { return node->reduces(); });
    const std::int64_t rows = rows_.end()[-2];
    const TensorView totals =
        launches_.scratch(u64, {reductions, detail::element_count(rows_) / rows, parts, rows})
            .transposed();
    const bool writes_rows = std::ranges::any_of(
        graph().outputs, [&](std::size_t i) -> bool { return passes.is_wide[i]; });
    for (int pass = 0; pass <= passes.reducing; ++pass) {
      config_.pass = pass;
      launch_one(each, pass < passes.reducing || writes_rows ? parts : 1, totals);
    }
  }

 private:
  [[nodiscard]] const Graph& graph() const { return work_.definition->graph; }
  [[nodiscard]] Shape with_width(std::int64_t width) const {
    Shape shape = rows_;
    shape.back() = width;
    return shape;
  }
  [[nodiscard]] std::int64_t row_tiles() const {
    return detail::element_count(rows_) / rows_.end()[-2] * ceil_div(rows_.end()[-2], config_.rows);
  }

  void change_views(const std::function<TensorView(const TensorView&)>& change) {
    for (LaunchArgument& operand : work_.operands) {
      if (const auto* view = std::get_if<TensorView>(&operand.content())) operand = change(*view);
    }
  }

  void describe_operands() {
    config_.operands.clear();
    for (const LaunchArgument& operand : work_.operands) {
      const auto* view = std::get_if<TensorView>(&operand.content());
      config_.operands.push_back(
          view == nullptr
              ? RowOperand{graph().number_types[config_.operands.size()]}
              : RowOperand{view->dtype(), true, view->extent(-1) != 1, view->stride(-2) != 0});
      if (!work_.tables.contains(config_.operands.size() - 1)) continue;
      config_.operands.back().is_table = true;
      config_.operands.back().is_wide = false;
    }
  }

  /// Each contiguous axis gets at least 128 bytes where it can.
  void choose_tile(bool is_across) {
    const bool is_along = std::ranges::any_of(work_.operands, [](const LaunchArgument& operand) {
      const auto* view = std::get_if<TensorView>(&operand.content());
      return view != nullptr && view->extent(-1) > 1 && view->stride(-1) == 1 &&
             view->stride(-2) != 0;
    });
    const std::int64_t most_rows = power_of_two_for(rows_.end()[-2]);
    const std::int64_t most_columns = power_of_two_for(work_.width);
    // A tuple has more to hold, and its rows are the only work that blocks can share.
    const std::int64_t elements = work_.last_step ? tile_elements / 4 : tile_elements;
    const std::int64_t across = work_.last_step ? 32 : is_along ? 64 : 128;
    config_.columns =
        std::min(most_columns, is_across ? elements / std::min(most_rows, across) : elements);
    if (work_.last_step && work_.last_step->kind == NodeKind::sort)
      config_.columns = sorts_at_once() ? most_columns : tile_elements;
    config_.rows = std::clamp<std::int64_t>(elements / config_.columns, 1, most_rows);
    if (is_across && !work_.last_step && Passes(graph(), config_.operands).reducing > 0)
      avoid_sharing_rows();
  }

  /// Blocks that share a row need a second kernel, which costs a small call more than thin tiles
  /// do.
  void avoid_sharing_rows() {
    constexpr std::int64_t fewest_rows = 8;
    const std::int64_t columns = power_of_two_for(ceil_div(work_.width, few_tiles));
    if (columns <= config_.columns || columns * fewest_rows > tile_elements ||
        row_tiles() >= launches_.limits.multiprocessors)
      return;
    config_.columns = columns;
    config_.rows = std::min(config_.rows, tile_elements / columns);
    // Idle multiprocessors can take the tiles that would have come in turn.
    while (config_.columns < work_.width && config_.rows > fewest_rows &&
           2 * row_tiles() <= launches_.limits.multiprocessors) {
      config_.columns *= 2;
      config_.rows /= 2;
    }
  }

  /// Fetching ahead pays where each block has many tiles, and they come in whole vectors.
  [[nodiscard]] int stages_for(std::int64_t chunks) const {
    constexpr std::int64_t ample_tiles = 32;
    constexpr int bytes_for_an_element = 12;
    if (row_tiles() * chunks < ample_tiles * launches_.limits.multiprocessors) return 1;
    int bytes = 0;
    for (std::size_t i = 0; i < work_.operands.size(); ++i) {
      const RowOperand& operand = config_.operands[i];
      if (!operand.is_wide && !operand.is_table) continue;
      const auto& view = std::get<TensorView>(work_.operands[i].content());
      if (i >= graph().input_count() || operand.is_table || view.stride(-2) != 1 ||
          !view.has_aligned_lines(view.rank() - 2, 16))
        return 1;
      bytes += detail::element_alignment(operand.type);
    }
    return std::clamp(bytes_for_an_element / std::max(bytes, 1), 1, 4);
  }

  [[nodiscard]] bool sorts_at_once() const {
    const detail::TensorNode& step = *work_.last_step;
    const bool keeps_few = !step.numbers.empty() && step.numbers[0] <= tile_elements / 4;
    if (!keeps_few && work_.width > longest_sort) {
      detail::fail(ErrorKind::argument, step.site.file, ':', step.site.line, ": ", graph().name,
                   ": an axis of ", work_.width, " is too long to sort; the most is ", longest_sort,
                   ", or any for a top_k of up to ", tile_elements / 4);
    }
    return !keeps_few || work_.width <= tile_elements;
  }

  /// The best of each tile make a shorter row.
  void sort_in_rounds() {
    const std::vector<LaunchArgument> results(work_.operands.end() - 2, work_.operands.end());
    std::optional<TensorView> positions;
    while (!sorts_at_once()) {
      const std::int64_t parts = ceil_div(work_.width, config_.columns);
      const std::int64_t kept = parts * work_.last_step->numbers[0];
      const DType type = work_.definition->types_for(work_.operands)[graph().outputs[0]];
      const TensorView values = launches_.scratch(type, with_width(kept));
      const TensorView places = launches_.scratch(i32, with_width(kept));
      work_.operands.end()[-2] = values;
      work_.operands.back() = places;
      describe_operands();
      launch_one(1, parts, positions);
      positions = places;
      config_.renumbers = true;
      work_ = {work_.definition->of_each_input(NodeKind::input, 1, work_.last_step->site),
               {values, results[0], results[1]},
               kept,
               work_.last_step};
      choose_tile(false);
    }
    describe_operands();
    launch_one(1, 1, positions);
  }

  void launch_one(std::int64_t tiles_each, std::int64_t parts,
                  const std::optional<TensorView>& further = {}) {
    if (std::max(row_tiles() * parts, work_.width) > support::most_extent - longest_sort)
      support::Checks(graph().name)
          .refuse("{} rows of {} are too many for one call", detail::element_count(rows_),
                  work_.width);
    std::vector<LaunchArgument> arguments = work_.operands;
    if (further) arguments.emplace_back(*further);
    arguments.insert(arguments.end(), {work_.width, tiles_each, parts});
    BlockCall call(tile_kernel(*work_.definition, config_), launches_.room.target, arguments,
                   launches_.limits);
    launches_.load(trace_variant, call.variant);
    launches_.launch(row_tiles() * parts, std::move(call.arguments));
  }

  TileWork work_;
  Launches& launches_;
  TileConfig config_;
  /// That the operands broadcast to, with a width of 1.
  Shape rows_{1, 1};
};

}  // namespace

bool lies_across_rows(const std::vector<LaunchArgument>& operands) {
  return axis_across_rows(operands).has_value();
}

void launch_tiles(TileWork work, Launches& launches) {
  TileCall(std::move(work), launches).launch();
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
