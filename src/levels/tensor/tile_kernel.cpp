#include "levels/tensor/tile_kernel.hpp"

#include "levels/block/tracing.hpp"
#include "levels/existing_elements.hpp"

#include <algorithm>
#include <bit>

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

class TileWalk {
 public:
  TileWalk(const Graph& graph, const TileConfig& config,
           const std::vector<detail::BlockArgument>& given)
      : graph_(graph),
        config_(config),
        passes_(graph, config.operands),
        shape_{config.rows, config.columns},
        arguments_(given),
        width_(std::get<Value>(given.end()[-3])),
        tiles_each_(std::get<Value>(given.end()[-2])),
        of_row_(graph.nodes.size()) {
    const GlobalTensor out = tensor(graph.input_count());
    const Value row_tiles = ceil_div(out.extent(out.rank() - 2), config.rows).to(i32);
    const Value parts = std::get<Value>(given.back());
    row_tile_ = detail::index_rem(block::index(), row_tiles);
    part_ = detail::index_rem(detail::index_div(block::index(), row_tiles), parts);
    outer_ = detail::index_div(block::index(), row_tiles * parts);
    Value rest = outer_;
    for (int axis = out.rank() - 3; axis >= 0; --axis) {
      const Value extent = out.extent(axis).to(i32);
      for (std::size_t i = 0; i < config.operands.size() + (config.renumbers ? 1 : 0); ++i) {
        if (auto* view = std::get_if<GlobalTensor>(&arguments_[i]))
          *view = view->select(axis, detail::index_rem(rest, extent));
      }
      rest = detail::index_div(rest, extent);
    }
    std::vector<DType> inputs;
    inputs.reserve(config.operands.size());
    for (const RowOperand& operand : config.operands) inputs.push_back(operand.type);
    types_ = types_of(graph, inputs);
  }

  void run() {
    const int last = config_.pass.value_or(passes_.reducing);
    for (int pass = 0; pass <= last; ++pass) {
      evaluate_narrow(pass);
      if (pass < passes_.reducing) reduce_rows(pass);
    }
    if (last < passes_.reducing) return;
    if (!config_.last_step) return write_outputs();
    config_.last_step->kind == NodeKind::sort ? sort_rows() : combine_along_rows();
  }

 private:
  /// One tile of the rows, and the nodes that have been evaluated on it.
  struct Chunk {
    Value index;
    Block exists;
    std::map<std::size_t, Block> blocks{};
  };

  [[nodiscard]] const GlobalTensor& tensor(std::size_t i) const {
    return std::get<GlobalTensor>(arguments_[i]);
  }
  [[nodiscard]] const GlobalTensor& further_tensor() const {
    return tensor(config_.operands.size());
  }

  [[nodiscard]] Block rows_exist() const {
    return arange(config_.rows).unsqueeze(1) <
           (tensor(graph_.input_count()).extent(0).to(i64) - row_tile_.to(i64) * config_.rows)
               .to(i32);
  }
  [[nodiscard]] Block columns_of(const Value& chunk) const {
    return arange(config_.columns).unsqueeze(0) + chunk * config_.columns;
  }
  [[nodiscard]] Chunk chunk_at(const Value& index) const {
    return {index, rows_exist() & (columns_of(index) < width_)};
  }
  [[nodiscard]] Loop<> own_chunks() const {
    const Value first = part_ * tiles_each_;
    return range(first, min(first + tiles_each_, ceil_div(width_, config_.columns)));
  }

  [[nodiscard]] Block read(std::size_t input, const Value& chunk) const {
    const RowOperand& operand = config_.operands[input];
    if (!operand.is_tensor) return full({1, 1}, widened(std::get<Value>(arguments_[input])));
    const Value zero = constant(i32, 0);
    const Block stored = load(tensor(input).tile(
        {operand.varies_by_row ? config_.rows : 1, operand.is_wide ? config_.columns : 1},
        {operand.varies_by_row ? row_tile_ : zero, operand.is_wide ? chunk : zero}));
    return is_float(operand.type) ? stored.to(f32) : stored;
  }

  [[nodiscard]] Block rows() const {
    return arange(config_.rows).unsqueeze(1).to(i64) + row_tile_.to(i64) * config_.rows;
  }

  [[nodiscard]] Block taken(const Graph::Node& node, const BlockOperand& index) const {
    detail::at(node->site);
    const Block stored = gather(tensor(graph_.nodes[node.operands[0]]->index), {rows(), index});
    return is_float(stored.dtype()) ? stored.to(f32) : stored;
  }

  void write(std::size_t output, const Block& values, const Operand& chunk) const {
    const GlobalTensor& to = tensor(graph_.input_count() + output);
    check_output(output, values.dtype(), to.dtype());
    store(to.tile({config_.rows, values.shape()[1]}, {row_tile_, chunk}), values.to(to.dtype()));
  }

  static Block applied(const Graph::Node& node, std::vector<BlockOperand> operands,
                       const Block& exists) {
    operands.emplace_back(exists);
    detail::at(node->site);
    const auto where_it_exists = [&](const std::vector<Operand>& x) {
      return if_existing(node->function, {x.begin(), x.end() - 1}, x.back().value());
    };
    return map_elements(where_it_exists, operands);
  }

  BlockOperand evaluate(std::size_t i, Chunk& on) const {
    if (!passes_.is_wide[i]) return *of_row_[i];
    if (const auto found = on.blocks.find(i); found != on.blocks.end()) return found->second;
    const Graph::Node& node = graph_.nodes[i];
    if (node->kind == NodeKind::take)
      return on.blocks.emplace(i, taken(node, evaluate(node.operands[1], on))).first->second;
    std::vector<BlockOperand> operands;
    for (const std::size_t j : node.operands) {
      if (node->kind == NodeKind::elementwise) operands.push_back(evaluate(j, on));
    }
    detail::at(node->site);
    const Block result = node->kind == NodeKind::input       ? read(node->index, on.index)
                         : node->kind == NodeKind::positions ? columns_of(on.index)
                                                             : applied(node, operands, on.exists);
    return on.blocks.emplace(i, result).first->second;
  }

  /// In the tile's whole shape.
  [[nodiscard]] Block whole(std::size_t i, Chunk& on) const {
    const auto first = [](const std::vector<Operand>& x) { return x[0].value(); };
    return map_elements(first, std::vector<BlockOperand>{evaluate(i, on), on.exists});
  }

  void evaluate_narrow(int passes) {
    for (std::size_t i = 0; i < graph_.nodes.size(); ++i) {
      if (!passes_.is_wide[i] && !of_row_[i] && passes_.known_after[i] == passes)
        of_row_[i].emplace(narrow_value(graph_.nodes[i]));
    }
  }

  [[nodiscard]] BlockOperand narrow_value(const Graph::Node& node) const {
    detail::at(node->site);
    if (node->kind == NodeKind::number) return *node->number;
    if (node->kind == NodeKind::input) return read(node->index, constant(i32, 0));
    if (node->kind == NodeKind::take) return taken(node, *of_row_[node.operands[1]]);
    if (node->kind == NodeKind::positions) return zeros({1, 1}, i32);
    if (node->kind == NodeKind::extent)
      return full({1, 1}, passes_.is_wide[node.operands[0]] ? width_.to(f32) : constant(f32, 1));
    std::vector<BlockOperand> operands;
    operands.reserve(node.operands.size());
    for (const std::size_t j : node.operands) operands.push_back(*of_row_[j]);
    return node->reduces() ? operands[0] : applied(node, operands, rows_exist());
  }

  /// Each element keeps its own total until the loop is over.
  void reduce_rows(int pass) {
    std::map<std::size_t, BlockVar> totals;
    const auto identity = [&](std::size_t i) {
      return identity_of(graph_.nodes[i]->reduction(), types_[i]);
    };
    const auto add = [&](std::size_t i, const Block& exists, const BlockOperand& terms) {
      BlockVar& total = totals.at(i);
      total =
          map(combine_of(graph_.nodes[i]->reduction()), total, where(exists, terms, identity(i)));
    };
    for (std::size_t i = 0; i < graph_.nodes.size(); ++i) {
      const Graph::Node& node = graph_.nodes[i];
      if (node->reduces() && passes_.is_wide[node.operands[0]] &&
          passes_.known_after[i] == pass + 1)
        totals.emplace(i, full(shape_, identity(i)));
    }
    if (config_.pass > pass) {
      const Value parts = further_tensor().extent(3);
      for (const Value index : range(ceil_div(parts, config_.columns))) {
        for (const auto& [i, total] : totals) {
          const Block words = load(partial_totals(i).tile(shape_, {row_tile_, index}));
          add(i, columns_of(index) < parts, words.map([&, node = i](const Value& word) {
            return from_word(word, types_[node]);
          }));
        }
      }
    } else {
      for (const Value index :
           config_.stages > 1 ? pipelined(own_chunks(), config_.stages) : own_chunks()) {
        Chunk chunk = chunk_at(index);
        for (const auto& [i, total] : totals)
          add(i, columns_of(index) < width_, evaluate(graph_.nodes[i].operands[0], chunk));
      }
    }
    for (const auto& [i, total] : totals) {
      detail::at(graph_.nodes[i]->site);
      const Block of_row = total.reduce(1, combine_of(graph_.nodes[i]->reduction()));
      of_row_[i].emplace(of_row);
      if (config_.pass == pass)
        store(partial_totals(i).tile({config_.rows, 1}, {row_tile_, part_}), of_row.map(to_word));
    }
  }

  [[nodiscard]] GlobalTensor partial_totals(std::size_t node) const {
    const auto before =
        std::ranges::count_if(std::span(graph_.nodes).first(node),
                              [](const Graph::Node& other) { return other->reduces(); });
    return further_tensor()[before][outer_];
  }

  void write_outputs() {
    const auto is_wide = [&](std::size_t i) -> bool { return passes_.is_wide[i]; };
    if (std::ranges::any_of(graph_.outputs, is_wide)) {
      for (const Value index : own_chunks()) {
        Chunk chunk = chunk_at(index);
        // An output may be an input, so every read comes first.
        for (const std::size_t i : graph_.outputs) evaluate(i, chunk);
        for (std::size_t output = 0; output < graph_.outputs.size(); ++output) {
          const std::size_t i = graph_.outputs[output];
          if (is_wide(i)) write(output, chunk.blocks.at(i), index);
        }
      }
    }
    for (std::size_t output = 0; output < graph_.outputs.size(); ++output) {
      const std::size_t i = graph_.outputs[output];
      detail::at(graph_.nodes[i]->site);
      if (!is_wide(i)) when(part_ == 0, [&] { write(output, Block(state_of(*of_row_[i])), 0); });
    }
  }

  /// A scan or a reduction. Each tuple ends with whether it exists, so none needs an identity.
  void combine_along_rows() {
    const detail::TensorNode& step = *config_.last_step;
    const TupleCombine join = of_existing(step.combine);
    const bool scans = step.kind == NodeKind::scan;
    std::vector<BlockVar> carried;
    carried.reserve(graph_.outputs.size() + 1);
    for (const std::size_t i : graph_.outputs)
      carried.emplace_back(zeros({config_.rows, 1}, types_[i]));
    carried.emplace_back(zeros({config_.rows, 1}, boolean));
    const Value chunks = ceil_div(width_, config_.columns);
    for (const Value turn : range(chunks)) {
      Chunk chunk = chunk_at(step.is_reversed ? chunks - 1 - turn : turn);
      std::vector<Block> members;
      members.reserve(carried.size());
      for (const std::size_t i : graph_.outputs) members.push_back(whole(i, chunk));
      members.push_back(chunk.exists);
      detail::at(step.site);
      const ScanDirection direction =
          step.is_reversed ? ScanDirection::backward : ScanDirection::forward;
      members = after(carried, scans ? scan(members, 1, join, direction) : reduce(members, 1, join),
                      join);
      if (scans) {
        for (std::size_t m = 0; m < graph_.outputs.size(); ++m) write(m, members[m], chunk.index);
        members.push_back(arange(config_.columns) == (step.is_reversed ? 0 : config_.columns - 1));
        members = reduce(members, 1, [](const ValueTuple& a, const ValueTuple& b) {
          return detail::chosen(a.back(), a, b);
        });
      }
      for (std::size_t m = 0; m < carried.size(); ++m) carried[m] = members[m];
    }
    for (std::size_t m = 0; !scans && m < graph_.outputs.size(); ++m) write(m, carried[m], 0);
  }

  static std::vector<Block> after(const std::vector<BlockVar>& carried,
                                  const std::vector<Block>& members, const TupleCombine& join) {
    std::vector<BlockOperand> both(carried.begin(), carried.end());
    for (const Block& member : members) both.emplace_back(member);
    std::vector<Block> joined;
    for (std::size_t m = 0; m < members.size(); ++m) {
      const auto member = [&](const std::vector<Operand>& x) {
        std::array<ValueTuple, 2> sides;
        for (std::size_t i = 0; i < x.size(); ++i)
          sides.at(i / members.size()).push_back(x[i].value());
        return join(sides[0], sides[1])[m];
      };
      joined.push_back(map_elements(member, both));
    }
    return joined;
  }

  /// What lies past the row's end ties with the worst at best, and loses by its position.
  void sort_rows() {
    const detail::TensorNode& step = *config_.last_step;
    Chunk chunk = chunk_at(part_);
    const Block given = whole(graph_.outputs[0], chunk);
    detail::at(step.site);
    const DType type = given.dtype();
    const Value worst = is_float(type) && step.is_reversed
                            ? constant(type, -infinity)
                            : identity_of(step.is_reversed ? Reduction::max : Reduction::min, type);
    const Block keys = where(chunk.exists, given, worst);
    const auto [values, places] =
        step.numbers.empty()
            ? keys.sort(1, step.is_reversed ? SortOrder::descending : SortOrder::ascending)
            : keys.top_k(1, step.numbers[0]);
    const Block positions = places + part_ * config_.columns;
    write(0, values, part_);
    write(1, config_.renumbers ? gather(further_tensor(), {rows(), positions}) : positions, part_);
  }

  const Graph& graph_;
  const TileConfig& config_;
  Passes passes_;
  Shape shape_;
  std::vector<detail::BlockArgument> arguments_;
  Value width_;
  Value tiles_each_;
  Value row_tile_;
  Value part_;
  Value outer_;
  std::vector<DType> types_;
  /// For each node that is not wide, once it is known.
  std::vector<std::optional<BlockOperand>> of_row_;
};

std::vector<std::int64_t> key_of(const TileConfig& config) {
  std::vector<std::int64_t> key{config.rows,
                                config.columns,
                                std::bit_cast<std::intptr_t>(config.last_step.get()),
                                config.pass.value_or(-1),
                                config.renumbers,
                                config.stages};
  for (const RowOperand& operand : config.operands)
    key.insert(key.end(), {static_cast<int>(operand.type), operand.is_tensor, operand.is_wide,
                           operand.varies_by_row, operand.is_table});
  return key;
}

}  // namespace

std::shared_ptr<const detail::BlockDefinition> tile_kernel(
    const detail::FusedDefinition& definition, const TileConfig& config) {
  return definition.tile_kernels(key_of(config), [&] {
    using Parameter = detail::BlockParameter;
    const Graph& graph = definition.graph;
    std::vector<Parameter> parameters;
    parameters.reserve(config.operands.size());
    for (const RowOperand& operand : config.operands)
      parameters.push_back(operand.is_tensor ? Parameter{Parameter::Kind::tensor}
                                             : Parameter{Parameter::Kind::scalar, operand.type});
    if (config.pass || config.renumbers) parameters.push_back({Parameter::Kind::tensor});
    parameters.insert(parameters.end(), 3, {Parameter::Kind::scalar, i32});
    const auto body = [graph, config](const std::vector<detail::BlockArgument>& arguments) {
      TileWalk(graph, config, arguments).run();
    };
    return std::make_shared<const detail::BlockDefinition>(detail::BlockDefinition{
        graph.name, parameters, body, {}, graph.nodes.front()->site, graph.name});
  });
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
