#include "levels/tensor/cluster_totals.hpp"

namespace lanewise::inline LANEWISE_ABI::levels {

ClusterTotals::ClusterTotals(const RowConfig& config) : graph_(config.definition->graph) {
  if (cluster::blocks() == 1) return;
  const Passes passes(graph_, config.operands);
  if (passes.reducing == 0) return;
  if (std::ranges::count_if(graph_.nodes, [](const auto& node) { return node->reduces(); }) >
      passes.reducing)
    words_ = 4;
  gather_.emplace("partial results", u32, static_cast<int>(words_));
}

std::map<std::size_t, Value> ClusterTotals::operator()(std::map<std::size_t, Value> totals) {
  if (!gather_) return totals;
  std::vector<Operand> sent;
  for (const auto& [node, total] : totals) {
    sent.emplace_back(to_word(total).to(u32));
    if (bit_width(total.dtype()) == 64) sent.emplace_back((to_word(total) >> 32).to(u32));
  }
  while (sent.size() % words_ != 0) sent.emplace_back(0);
  std::vector<Tile> words;
  while (words.size() < sent.size()) {
    const std::span next = std::span(sent).subspan(words.size(), words_);
    for (const Tile& word : (*gather_)({next.begin(), next.end()})) words.push_back(word.to(u64));
  }
  auto word = words.begin();
  for (auto& [node, total] : totals) {
    const DType type = total.dtype();
    Tile bits = *word++;
    if (bit_width(type) == 64) bits = bits | *word++ << 32;
    const Tile parts = bits.map([&](const Value& each) { return from_word(each, type); });
    total = reduce(parts, 0, combine_of(graph_.nodes[node]->reduction())).values()[0];
  }
  return totals;
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
