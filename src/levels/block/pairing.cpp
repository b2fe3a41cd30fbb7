#include "levels/block/pairing.hpp"

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

/// With fewer rows, the spare block of an odd tile would cost more than pairs gain.
constexpr std::int64_t long_extent = 640;

std::int64_t shorter_side(const TensorView& view) {
  return view.rank() < 2 ? 1 : std::min(view.extent(-1), view.extent(-2));
}

}  // namespace

bool straddles_lines(const TensorView& view, int contiguous_axis) {
  constexpr int line_bytes = 128;
  return shorter_side(view) >= long_extent && !view.has_aligned_lines(contiguous_axis, line_bytes);
}

bool is_worth_pairing(const std::vector<LaunchArgument>& arguments,
                      const std::vector<TensorFacts>& facts) {
  return std::ranges::any_of(facts, &TensorFacts::straddles_lines) &&
         std::ranges::none_of(arguments, [](const LaunchArgument& argument) {
           const auto* view = std::get_if<TensorView>(&argument.content());
           return view != nullptr && shorter_side(*view) > 1 && shorter_side(*view) < long_extent;
         });
}

void note_effects(const detail::ir::Region& ops) {
  namespace ir = detail::ir;
  std::optional<detail::Pairing>& pairing = detail::at().pairing;
  if (!pairing) return;
  ir::for_each_op(ops, [&](const ir::Op& op) {
    const ir::OpRow& row = ir::row(op.opcode);
    if (row.effect == ir::Effect::writes && row.family != ir::Family::control &&
        op.opcode != ir::Opcode::mark)
      pairing->has_effects = true;
  });
}

bool is_blind_to_pairs(const Steps& steps, const std::vector<TensorFacts>& facts) {
  namespace ir = detail::ir;
  const ir::Region& body = detail::at().current_ops();
  note_effects(body);
  const detail::Pairing pairing = detail::at().pairing.value();
  if (pairing.sees_cluster || pairing.has_effects) return false;
  if (pairing.tile_loops == 0) return true;
  // A scheduler deals the tiles otherwise, so nothing may pass from one to the next.
  const auto is_for_one_tile = [&](const Step& step) {
    if (step.kind == Kind::variable) return step.in_loop;
    return !step.access || step.access->mode == Access::Mode::read ||
           (step.kind == Kind::store && step.access->mode == Access::Mode::write &&
            facts[static_cast<std::size_t>(step.access->argument)].has_one_user);
  };
  return pairing.tile_loops == 1 && !pairing.sees_block &&
         std::ranges::count(body, ir::Opcode::variable, &ir::Op::opcode) == 1 &&
         std::ranges::all_of(steps, is_for_one_tile);
}

GlobalTensor unless_spare(const GlobalTensor& written) {
  const std::optional<detail::Pairing>& pairing = detail::at().pairing;
  if (!pairing || !pairing->is_spare || !detail::at().is_visible(*pairing->is_spare))
    return written;
  detail::GlobalView view = view_of(written);
  view.axes[0].extent = where(detail::Access::wrap(*pairing->is_spare), 0, view.axes[0].extent);
  return GlobalTensor(std::move(view));
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
