// Applying a score modifier, and the built-in ones, which are written as a user's would be.

#include "attention/modifiers.hpp"

#include <fmt/core.h>

#include <cmath>

namespace lanewise::inline LANEWISE_ABI {
namespace {

void check_slopes(const std::vector<LaunchArgument>& inputs, std::int64_t batch,
                  std::int64_t heads) {
  const auto* slopes = inputs.empty() ? nullptr : std::get_if<TensorView>(&inputs[0].content());
  if (slopes == nullptr || slopes->dtype() != f32 ||
      (slopes->shape() != Dims{heads} && slopes->shape() != Dims{batch, heads})) {
    throw Error(
        ErrorKind::argument,
        fmt::format(
            "alibi: the slopes are {} but must be f32, [H] or [B,H], with B = {} and H = {}",
            slopes != nullptr ? to_string(*slopes) : "missing", batch, heads));
  }
}

}  // namespace

Tile kernels::attention::with_modifier(const ScoreModifier& modifier, const Tile& scores,
                                       const ScoreContext& at) {
  const Tile result = modifier.function()(scores, at);
  if (result.dtype() != f32 && result.dtype() != boolean) {
    throw Error(
        ErrorKind::argument,
        fmt::format("attention: modifier '{}' gives {} but must give f32 scores or booleans",
                    modifier.name(), to_string(result.dtype())));
  }
  return result.dtype() == boolean ? where(result, scores, -infinity)
                                   : result.broadcast(scores.layout());
}

ScoreModifier soft_cap(float cap) {
  static const ScoreModifier modifier("soft_cap", [](const Tile& scores, const ScoreContext& at) {
    // A score that an earlier step has masked stays masked.
    return where(scores == -infinity, scores, at.number(0) * fast::tanh(scores * at.number(1)));
  });
  if (!std::isnormal(cap) || cap < 0) {
    throw Error(ErrorKind::argument,
                fmt::format("soft_cap: the cap is {} but must be positive and finite", cap));
  }
  return modifier.with({cap, 1 / cap});
}

ScoreModifier alibi(const TensorView& slopes) {
  static const ScoreModifier modifier(
      "alibi",
      [](const Tile& scores, const ScoreContext& at) {
        const GlobalTensor& table = at.tensor(0);
        const Tile slope = gather(table.rank() == 1 ? table : table[at.batch], {at.head});
        return fma(-slope, abs((at.key - at.own_key).to(f32)), scores);
      },
      check_slopes);
  return modifier.with({slopes});
}

}  // namespace lanewise::inline LANEWISE_ABI
