#include "levels/tensor/stages.hpp"

#include "levels/tensor/row_call.hpp"
#include "levels/tensor/scatter.hpp"
#include "levels/tensor/stage.hpp"
#include "levels/tensor/tile_call.hpp"

#include <algorithm>
#include <set>

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

/// A node, and where it is wanted.
struct Wanted {
  std::size_t node;
  TensorView to;
};

/// Nodes that one walk computes.
struct Walk {
  int axis;
  /// That they broadcast to.
  Shape shape;
  std::vector<Wanted> results{};
  /// Sums over all its rows.
  std::vector<std::size_t> sums{};
};

bool is_row_major(const TensorView& view) {
  const TensorView dense(nullptr, view.dtype(), view.shape());
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.extent(axis) > 1 && view.stride(axis) != dense.stride(axis)) return false;
  }
  return true;
}

/// With that axis last.
TensorView turned(const TensorView& view, const Shape& shape, int axis) {
  return support::padded_to(view, std::max(shape.size(), static_cast<std::size_t>(-axis)))
      .transposed(axis, -1);
}

class Stager {
 public:
  Stager(const detail::FusedDefinition& definition, const Shapes& shapes,
         const std::vector<LaunchArgument>& operands, Launches& launches,
         const std::optional<RowTuning>& tuning)
      : definition_(definition),
        graph_(definition.graph),
        shapes_(shapes),
        operands_(operands),
        types_(definition.types_for(operands)),
        launches_(launches),
        tuning_(tuning),
        uses_(graph_.nodes.size()) {
    for (const Graph::Node& node : graph_.nodes) {
      for (const std::size_t operand : node.operands) ++uses_[operand];
    }
    for (const std::size_t output : graph_.outputs) ++uses_[output];
  }

  void run() {
    std::vector<Wanted> outputs;
    for (const std::size_t node : graph_.outputs) {
      const auto& to =
          std::get<TensorView>(operands_[graph_.input_count() + outputs.size()].content());
      if (!can_hold(to.dtype(), types_[node])) {
        const CallSite site = graph_.nodes[node]->site;
        detail::fail(ErrorKind::trace, site.file, ':', site.line, ": ",
                     misfit_text(outputs.size(), types_[node], to.dtype()));
      }
      outputs.push_back({node, to});
    }
    write(outputs);
  }

 private:
  [[nodiscard]] NodeKind kind_of(std::size_t node) const { return graph_.nodes[node]->kind; }
  [[nodiscard]] std::size_t operand_of(std::size_t node) const {
    return graph_.nodes[node].operands[0];
  }
  [[nodiscard]] bool is_held(std::size_t node) const {
    return held_.contains(node) || partial_sums_.contains(node);
  }

  TensorView scratch_for(std::size_t node) {
    return launches_.scratch(types_[node] == boolean ? u8 : types_[node], shapes_[node]);
  }

  // Getting a node into memory.

  /// A number may stay one.
  LaunchArgument argument_for(std::size_t node) {
    if (kind_of(node) == NodeKind::input) return operands_[graph_.nodes[node]->index];
    if (kind_of(node) != NodeKind::extent) return memory_of(node);
    return static_cast<double>(extent_at(shapes_[operand_of(node)], shapes_.axis_of(node)));
  }

  TensorView memory_of(std::size_t node) {
    if (const auto found = held_.find(node); found != held_.end()) return found->second;
    const TensorView view = placed(node);
    return held_.emplace(node, view).first->second;
  }

  TensorView placed(std::size_t node) {
    const Graph::Node& own = graph_.nodes[node];
    const int axis = shapes_.axis_of(node);
    const std::int64_t extent = extent_at(shapes_[node], axis);
    if (own->kind == NodeKind::input) {
      if (const auto* view = std::get_if<TensorView>(&operands_[own->index].content()))
        return support::padded_to(*view, 1);
    }
    if (own->kind == NodeKind::transpose)
      return memory_of(operand_of(node)).transposed(axis, static_cast<int>(own->numbers[0]));
    if (own->kind == NodeKind::slice || own->kind == NodeKind::part)
      return memory_of(operand_of(node)).slice(axis, shapes_.start_of(node), extent);
    if (own->kind == NodeKind::reshape) {
      TensorView dense = memory_of(operand_of(node));
      if (!is_row_major(dense)) write({{operand_of(node), dense = scratch_for(operand_of(node))}});
      return {dense.data(), dense.dtype(), shapes_[node]};
    }
    if (own->kind == NodeKind::member) return results_of(operand_of(node))[own->index];
    const TensorView to = scratch_for(node);
    if (own->kind == NodeKind::scatter) {
      launch_scatter(memory_of(own.operands[0]), memory_of(own.operands[1]), to, axis, launches_);
    } else {
      write({{node, to}});
    }
    return to;
  }

  // Products, which only a backward pass has here.

  [[nodiscard]] DType factor_type(std::size_t product) {
    return memory_of(graph_.nodes[product].operands[graph_.nodes[product]->index]).dtype();
  }

  TensorView factor(std::size_t node, DType type) {
    const bool is_view = kind_of(node) == NodeKind::input || kind_of(node) == NodeKind::transpose;
    if (is_view && memory_of(node).dtype() == type) return memory_of(node);
    const auto [rounded, is_new] = factors_.try_emplace(node, nullptr, type, shapes_[node]);
    if (is_new) write({{node, rounded->second = launches_.scratch(type, shapes_[node])}});
    return rounded->second;
  }

  void multiply(const Wanted& product) {
    const DType type = factor_type(product.node);
    const TensorView a = factor(operand_of(product.node), type);
    const TensorView b = factor(graph_.nodes[product.node].operands[1], type);
    launches_.call([a, b, to = product.to](const Stream& stream) { gemm(a, b, to, stream); },
                   [&](const Device& device) { plan_gemm(a, b, product.to, device); });
  }

  // Writing nodes where they are wanted.

  void write(const std::vector<Wanted>& wanted) {
    std::vector<Walk> walks;
    std::vector<Wanted> later;
    for (const Wanted& each : wanted) sort_out(each, walks, later);
    for (const Wanted& each : later) {
      if (sums_rows(each.node) && !partial_sums_.contains(each.node)) add_sum(each.node, walks);
    }
    for (const Walk& walk : walks) launch(walk);
    // By the shape of their partial sums.
    std::map<Shape, std::vector<Wanted>> totals;
    for (const Wanted& each : later) {
      if (kind_of(each.node) == NodeKind::member) {
        results_of(operand_of(each.node));
        continue;
      }
      if (!partial_sums_.contains(each.node)) sum_columns(each);
      if (partial_sums_.contains(each.node))
        totals[shape_of(partial_sums_.at(each.node))].push_back(each);
    }
    for (const auto& [shape, alike] : totals) add_up(alike);
  }

  void sort_out(const Wanted& wanted, std::vector<Walk>& walks, std::vector<Wanted>& later) {
    const auto& [node, to] = wanted;
    const Graph::Node& own = graph_.nodes[node];
    if (to.size() == 0) return;
    if (held_.contains(node)) return add_result(wanted, walks);
    if (own->kind == NodeKind::matmul && (to.dtype() == f32 || to.dtype() == factor_type(node)))
      return multiply(wanted);
    if (own->kind == NodeKind::transpose)
      return sort_out(
          {operand_of(node), to.transposed(own->axis, static_cast<int>(own->numbers[0]))}, walks,
          later);
    if (own->kind == NodeKind::reshape && is_row_major(to))
      return sort_out({operand_of(node), {to.data(), to.dtype(), shapes_[operand_of(node)]}}, walks,
                      later);
    if (own->kind == NodeKind::concatenate) {
      std::int64_t start = 0;
      for (const std::size_t part : own.operands) {
        const std::int64_t extent = extent_at(shapes_[part], shapes_.axis_of(node));
        sort_out({part, to.slice(own->axis, std::exchange(start, start + extent), extent)}, walks,
                 later);
      }
      return;
    }
    // What is read again must not be rounded on the way.
    const bool goes_direct =
        own->kind == NodeKind::member && uses_[node] == 1 && !results_.contains(operand_of(node)) &&
        destinations_.emplace(std::pair(operand_of(node), own->index), to).second;
    goes_direct || sums_rows(node) ? later.push_back(wanted) : add_result(wanted, walks);
  }

  /// That of the reductions or positions that lead to the node, and the last if it is among them.
  /// With none, the last that is longer than 1.
  [[nodiscard]] int axis_to_walk(std::size_t root) const {
    std::set<int> axes;
    std::set<std::size_t> open{root};
    while (!open.empty()) {
      const std::size_t node = open.extract(std::prev(open.end())).value();
      const Graph::Node& own = graph_.nodes[node];
      if (is_held(node)) continue;
      if (own->kind == NodeKind::elementwise) open.insert(own.operands.begin(), own.operands.end());
      if (own->reduces() || own->kind == NodeKind::positions) axes.insert(shapes_.axis_of(node));
    }
    if (!axes.empty()) return *axes.rbegin();
    // Rows of one element would leave each thread with no more than that.
    const Shape& shape = shapes_[root];
    const auto longer = std::find_if(shape.rbegin(), shape.rend(), [](auto n) { return n > 1; });
    return longer == shape.rend() ? -1 : static_cast<int>(shape.rbegin() - longer) - 1;
  }

  /// If all that it computes then has all of its rows.
  static bool takes_in(Walk& walk, const Shape& shape, int axis) {
    const std::optional<Shape> both = broadcast_shape(walk.shape, shape);
    const auto rows = [&](const Shape& of) {
      return detail::element_count(of) / std::max<std::int64_t>(extent_at(of, axis), 1);
    };
    if (walk.axis != axis || !both || rows(*both) != rows(shape) || rows(*both) != rows(walk.shape))
      return false;
    walk.shape = *both;
    return true;
  }

  static Walk& walk_for(std::vector<Walk>& walks, const Shape& shape, int axis) {
    for (Walk& walk : walks) {
      if (takes_in(walk, shape, axis)) return walk;
    }
    return walks.emplace_back(axis, shape);
  }

  void add_result(const Wanted& wanted, std::vector<Walk>& walks) const {
    walk_for(walks, shapes_[wanted.node], axis_to_walk(wanted.node)).results.push_back(wanted);
  }

  // Sums over all rows.

  [[nodiscard]] bool fits_in_a_walk(std::size_t terms) const {
    const std::int64_t width = shapes_[terms].back();
    return width > 1 && width <= widest_summed_row(launches_.room) &&
           detail::element_count(shapes_[terms]) > 0;
  }

  [[nodiscard]] bool sums_rows(std::size_t node) const {
    return kind_of(node) == NodeKind::sum_rows ||
           (kind_of(node) == NodeKind::sum && shapes_.axis_of(node) == -2 &&
            shapes_[node].size() == 2);
  }

  /// To a walk over those rows that is made anyway, or that its terms need.
  void add_sum(std::size_t node, std::vector<Walk>& walks) const {
    const std::size_t terms = operand_of(node);
    const Shape& shape = shapes_[terms];
    if (!fits_in_a_walk(terms)) return;
    auto walk = std::ranges::find_if(walks, [&](Walk& each) { return takes_in(each, shape, -1); });
    if (walk == walks.end() && stage_of({terms}, -1, shape.back(), false).reduces())
      walk = walks.insert(walk, {-1, shape});
    if (walk != walks.end() && std::ranges::find(walk->sums, node) == walk->sums.end())
      walk->sums.push_back(node);
  }

  /// Of a matrix that is all there is to do. Otherwise it leaves partial sums.
  void sum_columns(const Wanted& wanted) {
    const Graph::Node& own = graph_.nodes[wanted.node];
    const bool is_plain = own->kind == NodeKind::sum || shapes_[own.operands[0]].size() == 2;
    const std::size_t sum = own->kind == NodeKind::sum ? wanted.node : own.operands[1];
    const TensorView to = is_plain ? support::padded_to(wanted.to, 2) : scratch_for(sum);
    if (to.size() > 0) launch({-2, shapes_[sum], {{sum, to}}});
    if (is_plain) return;
    const std::int64_t width = to.extent(-1);
    partial_sums_.emplace(wanted.node,
                          TensorView(to.data(), to.dtype(), {to.size() / width, width}));
  }

  void add_up(const std::vector<Wanted>& sums) {
    RowWork work{
        definition_.of_each_input(NodeKind::sum, sums.size(), graph_.nodes[sums[0].node]->site),
        {}};
    for (const Wanted& sum : sums)
      work.operands.emplace_back(partial_sums_.at(sum.node).transposed());
    for (const Wanted& sum : sums)
      work.operands.emplace_back(support::padded_to(sum.to, 2).transposed());
    launch_rows(std::move(work), launches_, {});
  }

  // Launching.

  [[nodiscard]] Stage stage_of(const std::vector<std::size_t>& roots, int axis, std::int64_t width,
                               bool only_maps) const {
    return {graph_,
            shapes_,
            roots,
            axis,
            width,
            only_maps,
            [this](std::size_t node) { return is_held(node); }};
  }

  /// The stage's inputs, with `axis` last.
  RowWork inputs_of(const Stage& stage, const Shape& shape, int axis) {
    RowWork work{stage.definition(definition_, types_), {}};
    for (const auto [node, is] : stage.leaves()) {
      const LaunchArgument given =
          is == Stage::Leaf::Is::value ? argument_for(node)
          : is == Stage::Leaf::Is::table
              ? memory_of(operand_of(node))
              : support::broadcast(launches_.scratch(u8, {1}), shapes_[node]);
      const auto* view = std::get_if<TensorView>(&given.content());
      if (is == Stage::Leaf::Is::table) {
        const int along = shapes_.axis_of(node);
        work.tables[work.operands.size()] = along == axis ? -1 : along == -1 ? axis : along;
      }
      work.operands.push_back(view != nullptr ? turned(*view, shape, axis) : given);
    }
    return work;
  }

  void launch(const Walk& walk) {
    std::vector<std::size_t> roots;
    roots.reserve(walk.results.size() + walk.sums.size());
    for (const Wanted& result : walk.results) roots.push_back(result.node);
    for (const std::size_t sum : walk.sums) roots.push_back(operand_of(sum));
    RowWork work = inputs_of(stage_of(roots, walk.axis, extent_at(walk.shape, walk.axis), false),
                             walk.shape, walk.axis);
    for (const Wanted& result : walk.results)
      work.operands.emplace_back(turned(result.to, walk.shape, walk.axis));
    // Only the row kernel keeps sums, and it would move such a tensor one element at a time.
    if (!walk.sums.empty() && !walk.results.empty() && lies_across_rows(work.operands)) {
      launch({walk.axis, walk.shape, walk.results});
      std::vector<Walk> apart;
      for (const std::size_t sum : walk.sums) add_sum(sum, apart);
      for (const Walk& each : apart) launch(each);
      return;
    }
    for (const std::size_t sum : walk.sums) work.summed.push_back(types_[sum]);
    const std::vector<TensorView> sums = launch_rows(std::move(work), launches_, tuning_);
    for (std::size_t i = 0; i < sums.size(); ++i) partial_sums_.emplace(walk.sums[i], sums[i]);
  }

  /// Of a node that has several.
  const std::vector<TensorView>& results_of(std::size_t node) {
    if (const auto found = results_.find(node); found != results_.end()) return found->second;
    const Graph::Node& own = graph_.nodes[node];
    const int axis = shapes_.axis_of(node);
    const Shape shape = shapes_.operands_of(node);
    std::vector<DType> types;
    types.reserve(own.operands.size() + 1);
    for (const std::size_t operand : own.operands)
      types.push_back(types_[operand] == boolean ? u8 : types_[operand]);
    if (own->kind == NodeKind::sort) types.push_back(i32);
    std::vector<TensorView> results;
    for (const DType type : types) {
      const auto given = destinations_.find({node, results.size()});
      results.push_back(given != destinations_.end() ? given->second
                                                     : launches_.scratch(type, shapes_[node]));
    }
    if (detail::element_count(shape) > 0) {
      RowWork work =
          inputs_of(stage_of(own.operands, axis, extent_at(shape, axis), true), shape, axis);
      for (const TensorView& result : results)
        work.operands.emplace_back(turned(result, shape, axis));
      launch_tiles({work.definition, work.operands, extent_at(shape, axis), own.source}, launches_);
    }
    return results_.emplace(node, results).first->second;
  }

  const detail::FusedDefinition& definition_;
  const Graph& graph_;
  const Shapes& shapes_;
  const std::vector<LaunchArgument>& operands_;
  std::vector<DType> types_;
  Launches& launches_;
  const std::optional<RowTuning>& tuning_;
  std::vector<int> uses_;
  std::map<std::size_t, TensorView> held_;
  /// Rounded for the tensor cores.
  std::map<std::size_t, TensorView> factors_;
  /// For a sum over rows: a matrix whose rows add up to it.
  std::map<std::size_t, TensorView> partial_sums_;
  std::map<std::size_t, std::vector<TensorView>> results_;
  /// By the node and the member.
  std::map<std::pair<std::size_t, std::size_t>, TensorView> destinations_;
};

}  // namespace

void launch_stages(const detail::FusedDefinition& definition, const Shapes& shapes,
                   const std::vector<LaunchArgument>& operands, Launches& launches,
                   const std::optional<RowTuning>& tuning) {
  Stager(definition, shapes, operands, launches, tuning).run();
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
