#include "levels/tensor/stage.hpp"

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI::levels {

Stage::Stage(const Graph& graph, const Shapes& shapes, const std::vector<std::size_t>& roots,
             int axis, std::int64_t width, bool only_maps,
             const std::function<bool(std::size_t)>& is_held)
    : graph_(graph),
      shapes_(shapes),
      axis_(axis),
      width_(width),
      only_maps_(only_maps),
      is_held_(is_held) {
  for (const std::size_t root : roots) roots_.push_back(add(root));
}

bool Stage::reduces() const {
  return std::ranges::any_of(entries_, [&](const Entry& entry) {
    return !entry.leaf && graph_.nodes[entry.node]->reduces();
  });
}

bool Stage::joins(std::size_t node) {
  const Graph::Node& own = graph_.nodes[node];
  if (own->kind == NodeKind::number) return true;
  if (is_held_(node)) return false;
  if (own->kind == NodeKind::elementwise) return true;
  if (own->kind == NodeKind::take) return !only_maps_;
  if (shapes_.axis_of(node) != axis_) return false;
  if (own->kind == NodeKind::positions) return true;
  if (!own->reduces() || only_maps_) return false;
  const std::int64_t width = extent_at(shapes_[own.operands[0]], axis_);
  if (width_ == 1) width_ = width;
  return width == 1 || width == width_;
}

std::size_t Stage::add(std::size_t node) {
  if (const auto found = entry_of_.find(node); found != entry_of_.end()) return found->second;
  if (!joins(node)) return entry_of_[node] = add_leaf(node, Leaf::Is::value);
  const Graph::Node& own = graph_.nodes[node];
  Entry entry{node};
  for (const std::size_t operand : own.operands) {
    entry.operands.push_back(own->kind == NodeKind::positions ? add_leaf(node, Leaf::Is::ruler)
                             : own->kind == NodeKind::take && entry.operands.empty()
                                 ? add_leaf(node, Leaf::Is::table)
                                 : add(operand));
  }
  entries_.push_back(entry);
  return entry_of_[node] = entries_.size() - 1;
}

std::size_t Stage::add_leaf(std::size_t node, Leaf::Is is) {
  entries_.push_back({node, {}, leaves_.size()});
  leaves_.push_back({node, is});
  return entries_.size() - 1;
}

std::shared_ptr<const detail::FusedDefinition> Stage::definition(
    const detail::FusedDefinition& whole, const std::vector<DType>& types) const {
  std::vector<std::size_t> key = roots_;
  key.push_back(SIZE_MAX);
  for (const Entry& entry : entries_)
    key.insert(key.end(), {entry.node, entry.leaf.value_or(SIZE_MAX),
                           static_cast<std::size_t>(types[entry.node])});
  return whole.stages(key, [&] {
    using detail::TensorNode;
    const auto stage = std::make_shared<detail::FusedDefinition>();
    Graph& graph = stage->graph = {graph_.name, {}};
    std::vector<std::size_t> numbers;
    for (const Entry& entry : entries_) {
      const Graph::Node& source = graph_.nodes[entry.node];
      Graph::Node& node = graph.nodes.emplace_back(source.source);
      for (const std::size_t operand : entry.operands) node.operands.push_back(numbers[operand]);
      if (entry.leaf) {
        node.source = std::make_shared<const TensorNode>(
            TensorNode{.kind = NodeKind::input, .site = source->site, .index = *entry.leaf});
        graph.number_types.push_back(types[entry.node]);
      }
      // Memory holds booleans as u8.
      const bool is_read =
          entry.leaf ? leaves_[*entry.leaf].is == Leaf::Is::value : source->kind == NodeKind::take;
      if (is_read && types[entry.node] == boolean) {
        const auto to_boolean = [](const std::vector<Operand>& x) {
          return x[0].value().to(boolean);
        };
        graph.nodes.push_back(
            {std::make_shared<const TensorNode>(TensorNode{
                 .kind = NodeKind::elementwise, .site = source->site, .function = to_boolean}),
             {graph.nodes.size() - 1}});
      }
      numbers.push_back(graph.nodes.size() - 1);
    }
    for (const std::size_t root : roots_) graph.outputs.push_back(numbers[root]);
    return stage;
  });
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
