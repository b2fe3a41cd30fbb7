#include "levels/tensor/row_call.hpp"

#include "levels/tensor/shapes.hpp"
#include "levels/tensor/tile_call.hpp"

#include <bit>
#include <numeric>

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

/// What an element takes in shared memory, at least.
constexpr int narrowest_bytes = 2;

/// Where rows are summed. For any more, the threads would have too few registers.
constexpr std::int64_t summed_by_a_block = 8192;

class RowCall {
 public:
  RowCall(RowWork work, Launches& launches)
      : graph_(work.definition->graph),
        checks_(graph_.name),
        launches_(launches),
        config_{work.definition, launches.room.target},
        arguments_(std::move(work.operands)),
        summed_(std::move(work.summed)) {
    config_.operands.resize(arguments_.size());
    for (const auto& [input, axis] : work.tables) {
      const TensorView table = *view(input);
      const auto [begin, end] = table.addresses();
      tables_.emplace(
          input,
          TableAxis{{std::bit_cast<void*>(begin), u8, {static_cast<std::int64_t>(end - begin)}},
                    table.extent(axis),
                    table.extent(axis) == 1 ? 0 : table.stride(axis)});
      arguments_[input] = table.slice(axis, 0, 1);
    }
    for (const LaunchArgument& argument : arguments_)
      shape_ = broadcast_shape(shape_, shape_of(argument)).value();
    describe_operands();
    merge_axes();
  }

  std::vector<TensorView> launch(const std::optional<RowTuning>& forced) {
    const std::int64_t rows =
        std::accumulate(shape_.begin(), shape_.end() - 1, std::int64_t{1}, std::multiplies());
    if (!forced && tables_.empty() && summed_.empty() && rows * width() > 0 &&
        lies_across_rows(arguments_)) {
      launch_tiles({config_.definition, arguments_, width()}, launches_);
      return {};
    }
    choose_vectors();
    choose_tuning(forced);
    if (rows == 0 && summed_.empty() && !launches_.only_traces()) return {};
    for (const DType type : summed_) {
      config_.operands.push_back({.type = type,
                                  .is_tensor = true,
                                  .is_wide = true,
                                  .is_contiguous = true,
                                  .has_vectors = config_.vector > 1,
                                  .is_summed = true});
    }
    if (!summed_.empty()) choose_stages();
    const std::int64_t needed = ceil_div(rows, config_.rows_per_block()) * parts_;
    if (std::max({rows, needed, width()}) > support::most_extent - (1 << 20))
      checks_.refuse("{} rows of {} are too many for one call", rows, width());
    const std::int64_t resident = launches_.load(row_kernel, config_);
    // Each block's sums are written and read again, so it should have many rows to show for that.
    constexpr std::int64_t ample_rows = 16;
    const std::int64_t filling =
        std::max<std::int64_t>({launches_.limits.multiprocessors, needed / ample_rows, parts_});
    const std::int64_t blocks =
        summed_.empty() ? needed : std::min({needed, resident, filling}) / parts_ * parts_;
    std::vector<TensorView> sums;
    for (const DType type : summed_) {
      sums.push_back(launches_.scratch(type, {blocks / parts_, width()}));
      arguments_.emplace_back(sums.back());
    }
    arguments_.insert(arguments_.end(), {width(), parts_, needed});
    for (const auto& [input, axis] : tables_)
      arguments_.insert(arguments_.end(), {axis.bytes, axis.extent, axis.stride});
    launches_.launch(blocks, std::move(arguments_));
    return sums;
  }

 private:
  struct TableAxis {
    TensorView bytes;
    std::int64_t extent;
    std::int64_t stride;
  };

  [[nodiscard]] std::int64_t width() const { return shape_.back(); }
  [[nodiscard]] const TensorView* view(std::size_t i) const {
    return std::get_if<TensorView>(&arguments_[i].content());
  }

  void describe_operands() {
    for (std::size_t i = 0; i < arguments_.size(); ++i) {
      if (view(i) == nullptr) {
        config_.operands[i].type = graph_.number_types[i];
        continue;
      }
      config_.operands[i] = {.type = view(i)->dtype(),
                             .is_tensor = true,
                             .is_wide = view(i)->rank() > 0 && view(i)->extent(-1) != 1,
                             .is_table = tables_.contains(i)};
      arguments_[i] = support::broadcast(*view(i), shape_);
    }
  }

  /// Joins neighbouring axes that every tensor steps through evenly, leaving at least two.
  void merge_axes() {
    const bool keeps_rows =
        width() == 1 || !summed_.empty() || graph_.has(NodeKind::positions) ||
        std::ranges::any_of(graph_.nodes, [](const auto& node) { return node->reduces(); });
    // Each is the innermost of the axes that it joins; from the last axis back.
    std::vector<int> kept{static_cast<int>(shape_.size()) - 1};
    Shape merged{width()};
    for (int axis = kept[0] - 1; axis >= 0; --axis) {
      const std::int64_t extent = shape_[static_cast<std::size_t>(axis)];
      bool joins = (kept.size() > 1 || !keeps_rows) && merged.back() > 0 &&
                   extent <= (1 << 30) / merged.back();
      for (std::size_t i = 0; i < arguments_.size(); ++i)
        joins = joins && (view(i) == nullptr ||
                          view(i)->stride(axis) == merged.back() * view(i)->stride(kept.back()));
      if (extent == 1 || joins) {
        merged.back() *= extent;
      } else {
        kept.push_back(axis);
        merged.push_back(extent);
      }
    }
    if (merged.size() == 1) merged.push_back(1);
    shape_.assign(merged.rbegin(), merged.rend());
    config_.row_axes = static_cast<int>(shape_.size()) - 1;
    for (std::size_t i = 0; i < arguments_.size(); ++i) {
      if (view(i) == nullptr) continue;
      RowOperand& operand = config_.operands[i];
      Shape strides(shape_.size(), 0);
      std::ranges::transform(kept, strides.rbegin(),
                             [&](int axis) { return view(i)->stride(axis); });
      Shape shape = shape_;
      if (!operand.is_wide) shape.back() = 1;
      operand.is_contiguous = operand.is_wide && strides.back() == 1;
      operand.varies_by_row = kept.size() == 1 || std::any_of(strides.begin(), strides.end() - 1,
                                                              [](auto s) { return s != 0; });
      arguments_[i] = TensorView(view(i)->data(), operand.type, shape, strides);
    }
  }

  /// Whether each row of this operand is as far from a whole vector as that of the other, or with
  /// none, starts on one.
  [[nodiscard]] bool is_aligned(std::size_t i, std::optional<std::size_t> like) const {
    const auto offset = [&](std::optional<std::size_t> of, int axis) -> std::int64_t {
      if (!of) return 0;
      const TensorView& tensor = *view(*of);
      return axis < 0 ? 2 * std::bit_cast<std::int64_t>(tensor.data()) / bytes_of(tensor.dtype(), 2)
                      : tensor.stride(axis);
    };
    for (int axis = -1; axis < config_.row_axes; ++axis) {
      if ((offset(i, axis) - offset(like, axis)) % config_.vector != 0) return false;
    }
    if (tables_.contains(i) && (like || tables_.at(i).stride % config_.vector != 0)) return false;
    return config_.operands[i].is_contiguous &&
           (!like || bytes_of(view(i)->dtype(), config_.vector) >= 16);
  }

  void choose_vectors() {
    // The last operand that is read or written in full decides, so an output if there is one.
    std::optional<std::size_t> leader;
    for (std::size_t i = 0; i < arguments_.size(); ++i) {
      const RowOperand& operand = config_.operands[i];
      if (!operand.is_contiguous || !operand.varies_by_row || operand.is_table) continue;
      leader = i;
      config_.vector = std::max(config_.vector, bit_width(operand.type) <= 16 ? 8 : 4);
    }
    if (!leader) return;
    if (width() % config_.vector != 0 || !is_aligned(*leader, {})) config_.ragged_like = leader;
    // In ragged rows, a thread's columns would change from one to the next.
    bool is_possible = !config_.ragged_like || (width() >= 256 && summed_.empty());
    for (std::size_t i = 0; i < arguments_.size(); ++i) {
      RowOperand& operand = config_.operands[i];
      operand.has_vectors = operand.is_tensor && is_aligned(i, config_.ragged_like);
      // Only a body with edges of its own keeps a store from running into the last edge.
      if (config_.ragged_like && (i >= graph_.input_count() || i == leader) && operand.is_wide &&
          !operand.has_vectors)
        is_possible = false;
    }
    if (!is_possible) use_elements();
  }

  void use_elements() {
    config_.vector = 1;
    config_.ragged_like.reset();
    for (RowOperand& operand : config_.operands) operand.has_vectors = false;
  }

  /// A row that several passes read must wait on the chip, so the bytes for each element decide.
  [[nodiscard]] RowTuning tuning_to_reduce(const Passes& passes) const {
    int bytes = 0;
    int inputs = 0;
    bool has_vectors = true;
    for (std::size_t i = 0; i < graph_.input_count(); ++i) {
      const RowOperand& operand = config_.operands[i];
      if (!operand.is_wide || !operand.varies_by_row || passes.reads[i] == 0) continue;
      bytes += std::max(narrowest_bytes, detail::element_alignment(operand.type));
      has_vectors = has_vectors && operand.has_vectors;
      ++inputs;
    }
    // Past this, several inputs in registers would leave room for too few blocks.
    if (inputs > 1 && has_vectors && width() > 32768) {
      const int values = bytes <= 4 ? 64 : chunk_values;
      for (const int threads : {128, 256, 512}) {
        const auto cluster = static_cast<int>(
            std::min<std::int64_t>(ceil_div(width(), std::int64_t{threads} * values), 17));
        if (support::is_allowed({threads, values * bytes / narrowest_bytes, cluster, true},
                                launches_.room, narrowest_bytes))
          return {threads, values, cluster, true};
      }
    }
    const std::int64_t weight = std::max<std::int64_t>(ceil_div(bytes, 4), 1);
    RowTuning tuning = support::choose_row_tuning(launches_.room, bytes <= 2 ? 2 : 4,
                                                  width() * weight, has_vectors);
    if (support::capacity(tuning) < width() * weight)
      return {.threads = 256,
              .values = chunk_values,
              .cluster = std::min(launches_.room.cluster_blocks, 8)};
    // Between rounds a block moves nothing, so smaller ones should be there to do it.
    if (passes.reducing > 1 && tuning.shared && tuning.threads == 512 &&
        2 * tuning.cluster <= std::min(launches_.room.cluster_blocks, 8)) {
      tuning.threads /= 2;
      tuning.cluster *= 2;
    }
    const std::int64_t step = tuning.shared ? chunk_values : 8;
    tuning.values = static_cast<int>(ceil_div(ceil_div(tuning.values, weight), step) * step);
    return tuning;
  }

  /// Fewer threads with more values each spend less on their reductions, if the registers allow.
  [[nodiscard]] RowTuning tuning_to_sum() const {
    std::int64_t words = 0;
    for (const DType type : summed_) words += ceil_div(byte_width(type), 4);
    for (const RowOperand& operand : std::span(config_.operands).first(graph_.input_count()))
      words += operand.is_wide && operand.varies_by_row
                   ? ceil_div(detail::element_alignment(operand.type), 4)
                   : 0;
    const bool has_room = words <= 4 && width() > 1024 && config_.vector > 1 && tables_.empty();
    const std::int64_t cluster =
        std::min<std::int64_t>(ceil_div(width(), summed_by_a_block), launches_.room.cluster_blocks);
    const std::int64_t own = ceil_div(width(), cluster);
    const int most = has_room && own <= summed_by_a_block ? 32 : 16;
    const auto threads =
        static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(ceil_div(own, most))));
    return {threads, most == 32 && own <= std::int64_t{24} * threads ? 24 : most,
            static_cast<int>(cluster)};
  }

  void choose_tuning(const std::optional<RowTuning>& forced) {
    const Passes passes(graph_, config_.operands);
    RowTuning& tuning = config_.tuning;
    if (!summed_.empty()) {
      tuning = tuning_to_sum();
    } else if (forced) {
      support::check_row_tuning(checks_, tuning = *forced, launches_.room, narrowest_bytes);
    } else if (passes.reducing > 0) {
      tuning = tuning_to_reduce(passes);
    } else {
      const auto vectors = static_cast<std::uint64_t>(ceil_div(width(), 8));
      tuning = {static_cast<int>(std::min<std::uint64_t>(std::bit_ceil(vectors), 256)), 8, 1};
    }
    // One thread writes what all of a row's threads read, and here the output may be an input.
    if (width() == 1) tuning = {.threads = 1, .values = 8, .cluster = 1};
    if (config_.ragged_like && tuning.threads < 16) use_elements();
    if (passes.reducing == 0 && summed_.empty()) tuning.cluster = 1;
    config_.streams = passes.reducing > 0 && support::capacity(tuning) < width();
    parts_ = passes.reducing > 0 || !summed_.empty()
                 ? tuning.cluster
                 : std::max<std::int64_t>(ceil_div(width(), support::capacity(tuning)), 1);
  }

  /// The sums take many registers, so there are too few threads for plain loads to fill the bus.
  void choose_stages() {
    const int resident_threads = config_.tuning.values > 16 ? 256 : 512;
    const std::int64_t elements = std::int64_t{config_.block_threads()} * config_.tuning.values;
    std::int64_t stage = 0;
    std::int64_t fixed = 0;
    for (std::size_t i = 0; i < graph_.input_count(); ++i) {
      const RowOperand& operand = config_.operands[i];
      if (config_.can_stage(i))
        (operand.varies_by_row ? stage : fixed) += bytes_of(operand.type, elements);
    }
    // A block's groups of threads add up their sums through shared memory.
    for (const DType type : summed_)
      fixed += config_.rows_per_block() > 1 ? bytes_of(type, elements) : 0;
    const int blocks = std::max(resident_threads / config_.block_threads(), 1);
    // With more than two, the reads crowd out the writes.
    if (stage > 0 && blocks * (2 * stage + fixed) <= launches_.room.shared_bytes)
      config_.stages = 2;
  }

  const Graph& graph_;
  support::Checks checks_;
  Launches& launches_;
  RowConfig config_;
  std::vector<LaunchArgument> arguments_;
  std::vector<DType> summed_;
  std::map<std::size_t, TableAxis> tables_;
  /// That all the operands broadcast to.
  Shape shape_{1};
  std::int64_t parts_ = 1;
};

/// As in a bag of embeddings: each table is read along the last axis, and contiguous along another.
bool takes_across_rows(const RowWork& work) {
  const auto is_across = [&](const auto& table) {
    return table.second == -1 && lies_across_rows({work.operands[table.first]});
  };
  const auto is_empty = [](const LaunchArgument& operand) {
    return detail::element_count(shape_of(operand)) == 0;
  };
  return !work.tables.empty() && work.summed.empty() &&
         std::ranges::all_of(work.tables, is_across) &&
         std::ranges::none_of(work.operands, is_empty);
}

TileWork as_tile_work(RowWork work) {
  TileWork tiles{work.definition, std::move(work.operands), 1};
  for (std::size_t i = 0; i < tiles.operands.size(); ++i) {
    if (work.tables.contains(i)) {
      tiles.tables.insert(i);
    } else {
      tiles.width = std::max(tiles.width, shape_of(tiles.operands[i]).back());
    }
  }
  return tiles;
}

}  // namespace

std::int64_t widest_summed_row(const support::RowRoom& room) {
  return summed_by_a_block * std::max(room.cluster_blocks, 2);
}

std::vector<TensorView> launch_rows(RowWork work, Launches& launches,
                                    const std::optional<RowTuning>& tuning) {
  if (!tuning && takes_across_rows(work)) {
    launch_tiles(as_tile_work(std::move(work)), launches);
    return {};
  }
  return RowCall(std::move(work), launches).launch(tuning);
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
