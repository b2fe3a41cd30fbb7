#include "support/staging.hpp"

#include <lanewise/levels/tensor.hpp>
#include <lanewise/ops/rotary.hpp>

namespace lanewise::inline LANEWISE_ABI {
namespace kernels::rotary {
namespace {

using support::Named;

const Fused& rotation() {
  static const Fused fused(
      "rotary", [](const Tensor& a, const Tensor& b, const Tensor& cos, const Tensor& sin) {
        return std::vector{a * cos - b * sin, b * cos + a * sin};
      });
  return fused;
}

/// Views of the pairs' first and second elements.
using Sides = std::array<TensorView, 2>;

void turn(const support::Checks& checks, Named from, const TensorView& cos, const TensorView& sin,
          Named to, const Stream& stream, const RotaryOptions& options,
          const std::function<void(const Sides& from, const Sides& to)>& turn_pairs) {
  if (std::min(from.view.rank(), cos.rank()) == 0)
    checks.refuse("'{}' and 'cos' each need at least one axis", from.name);
  checks.float_type(from);
  checks.same_type(to, from);
  checks.gradient({to.name, to.view}, {from.name, from.view});
  checks.floats({{"cos", cos}, {"sin", sin}}, cos.shape(), "the shape of 'cos'");
  const std::int64_t pairs = cos.extent(-1);
  const std::int64_t rest = from.view.extent(-1) - 2 * pairs;
  if (rest < 0) {
    checks.refuse(
        "'cos' has {} angles in a row, each for a pair, but the rows of '{}' have only {} elements",
        pairs, from.name, from.view.extent(-1));
  }
  const auto sides = [&](const TensorView& rows) {
    const TensorView paired = rows.slice(-1, 0, 2 * pairs);
    return options.interleaved && pairs > 0
               ? Sides{paired.every(-1, 2), paired.every(-1, 2, 1)}
               : Sides{paired.slice(-1, 0, pairs), paired.slice(-1, pairs, pairs)};
  };
  checks.broadcasts({"cos", cos}, {fmt::format("{}'s pairs", from.name), sides(from.view)[0]});
  checks.outputs({{to.name, to.view}}, {{"cos", cos}, {"sin", sin}}, {{from.name, from.view}});
  turn_pairs(sides(from.view), sides(to.view));
  if (to.view.data() != from.view.data())
    support::copy(from.view.slice(-1, 2 * pairs, rest), to.view.slice(-1, 2 * pairs, rest), stream);
}

}  // namespace
}  // namespace kernels::rotary

void rotary(const TensorView& x, const TensorView& cos, const TensorView& sin,
            const TensorView& out, const Stream& stream, const RotaryOptions& options) {
  using namespace kernels::rotary;
  turn(support::Checks("rotary"), {"x", x}, cos, sin, {"out", out}, stream, options,
       [&](const Sides& from, const Sides& to) {
         rotation()({from[0], from[1], cos, sin}, {to[0], to[1]}, stream);
       });
}

void rotary_backward(const TensorView& d_out, const TensorView& cos, const TensorView& sin,
                     const TensorView& d_x, const Stream& stream, const RotaryOptions& options) {
  using namespace kernels::rotary;
  turn(support::Checks("rotary_backward"), {"d_out", d_out}, cos, sin, {"d_x", d_x}, stream,
       options, [&](const Sides& from, const Sides& to) {
         // It is linear, so only the shapes of its inputs matter.
         rotation().backward({from[0], from[1], cos, sin}, {from[0], from[1]},
                             {to[0], to[1], {}, {}}, stream);
       });
}

}  // namespace lanewise::inline LANEWISE_ABI
