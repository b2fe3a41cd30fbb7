#include "levels/block/rules.hpp"

#include "levels/block/layouts.hpp"

#include <array>

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

using Offer = std::optional<TileLayout>;

namespace forward {

Offer none(const Step& /*step*/, const TileLayout& /*input*/) { return std::nullopt; }
Offer same(const Step& step, const TileLayout& input) {
  return input.shape() == step.shape ? Offer(input) : std::nullopt;
}
Offer narrow(const Step& step, const TileLayout& input) { return narrowed(input, step.shape); }
Offer reduce(const Step& step, const TileLayout& input) {
  return same(step, input.reduced(step.axis));
}
Offer sort(const Step& step, const TileLayout& input) {
  return detail::sorted_layout(input, step.axis, step.shape[static_cast<std::size_t>(step.axis)]);
}
Offer slice(const Step& step, const TileLayout& input) {
  return sliced_in_place(input, step.axis, step.start,
                         step.shape[static_cast<std::size_t>(step.axis)]);
}
Offer concatenate(const Step& step, const TileLayout& input) {
  return input.repeated(step.axis, std::ssize(step.inputs));
}
Offer reshape(const Step& step, const TileLayout& input) {
  return reshaped_in_place(input, step.shape);
}
Offer transpose(const Step& /*step*/, const TileLayout& input) { return input.transposed(); }
Offer unsqueeze(const Step& step, const TileLayout& input) { return with_axis(input, step.axis); }

}  // namespace forward

namespace backward {

Offer none(const Step& /*step*/, const TileLayout& /*own*/, std::size_t /*place*/,
           const Shape& /*shape*/) {
  return std::nullopt;
}
Offer broadcast(const Step& /*step*/, const TileLayout& own, std::size_t /*place*/,
                const Shape& shape) {
  return narrowed(own, shape);
}
Offer concatenate(const Step& step, const TileLayout& own, std::size_t /*place*/,
                  const Shape& shape) {
  return sliced_in_place(own, step.axis, 0, shape[static_cast<std::size_t>(step.axis)]);
}
Offer reshape(const Step& /*step*/, const TileLayout& own, std::size_t /*place*/,
              const Shape& shape) {
  return reshaped_in_place(own, shape);
}
/// The plan has seen to the two factors.
Offer addend(const Step& /*step*/, const TileLayout& own, std::size_t place, const Shape& shape) {
  return place == 2 ? Offer(narrowed(own, shape)) : std::nullopt;
}
Offer transpose(const Step& /*step*/, const TileLayout& own, std::size_t /*place*/,
                const Shape& /*shape*/) {
  return own.transposed();
}
Offer unsqueeze(const Step& step, const TileLayout& own, std::size_t /*place*/,
                const Shape& /*shape*/) {
  return without_axis(own, step.axis);
}

}  // namespace backward

// clang-format off
constexpr auto rules = std::to_array<Rule>({
  // kind             layout forward               backward               binds  stage
  {Kind::pattern,     false, forward::none,        backward::none,        false, StageUse::loads},
  {Kind::elementwise, true,  forward::same,        backward::broadcast,   false, StageUse::loads},
  {Kind::reduce,      true,  forward::reduce,      backward::none,        false, StageUse::loads},
  {Kind::scan,        true,  forward::same,        backward::broadcast,   false, StageUse::loads},
  {Kind::sort,        true,  forward::sort,        backward::none,        false, StageUse::loads},
  {Kind::member,      true,  forward::same,        backward::broadcast,   false, StageUse::loads},
  {Kind::transpose,   true,  forward::transpose,   backward::transpose,   false, StageUse::views},
  {Kind::unsqueeze,   true,  forward::unsqueeze,   backward::unsqueeze,   false, StageUse::loads},
  {Kind::slice,       true,  forward::slice,       backward::none,        false, StageUse::loads},
  {Kind::concatenate, true,  forward::concatenate, backward::concatenate, false, StageUse::loads},
  {Kind::reshape,     true,  forward::reshape,     backward::reshape,     false, StageUse::loads},
  {Kind::load,        true,  forward::none,        backward::broadcast,   false, StageUse::loads},
  {Kind::store,       true,  forward::same,        backward::broadcast,   false, StageUse::loads},
  {Kind::gather,      true,  forward::same,        backward::broadcast,   false, StageUse::loads},
  {Kind::scatter,     true,  forward::same,        backward::broadcast,   false, StageUse::loads},
  {Kind::dot,         true,  forward::none,        backward::addend,      false, StageUse::multiplies},
  {Kind::moved_dot,   false, forward::none,        backward::none,        false, StageUse::loads},
  {Kind::unused,      false, forward::none,        backward::none,        false, StageUse::loads},
  {Kind::variable,    true,  forward::same,        backward::broadcast,   false, StageUse::loads},
  {Kind::read,        true,  forward::same,        backward::broadcast,   false, StageUse::loads},
  {Kind::write,       true,  forward::same,        backward::broadcast,   true,  StageUse::loads},
  {Kind::to_tile,     true,  forward::same,        backward::broadcast,   false, StageUse::loads},
  {Kind::from_tile,   true,  forward::narrow,      backward::none,        false, StageUse::loads},
});
// clang-format on

static_assert(
    [] {
      for (std::size_t i = 0; i < rules.size(); ++i) {
        if (rules[i].kind != static_cast<Kind>(i)) return false;
      }
      return rules.size() == static_cast<std::size_t>(Kind::count);
    }(),
    "every Kind needs a row, in order");

}  // namespace

const Rule& rule_of(Kind kind) { return rules.at(static_cast<std::size_t>(kind)); }

}  // namespace lanewise::inline LANEWISE_ABI::levels
