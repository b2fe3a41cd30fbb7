#pragma once

// What the planner must know of each kind of step. Nothing has a default, and a kind that has no
// row does not compile.

#include "levels/block/step.hpp"

namespace lanewise::inline LANEWISE_ABI::levels {

/// What a step does with an input that has been fetched into a stage of shared memory.
enum class StageUse : std::uint8_t {
  loads,       ///< Into registers, there and then.
  views,       ///< Its result is the same stage, so that result's users count too.
  multiplies,  ///< The tensor cores read its first two inputs where they lie.
};

struct Rule {
  /// The layout that would move no element, if there is one, given that of an input.
  using Forward = std::optional<TileLayout> (*)(const Step& step, const TileLayout& of_input);
  /// The same for its input at `place`, which has this shape, given the step's own.
  using Backward = std::optional<TileLayout> (*)(const Step& step, const TileLayout& own,
                                                 std::size_t place, const Shape& shape);

  Kind kind;
  bool has_layout;
  Forward forward;
  Backward backward;
  /// Its last input takes its layout at once, before any other is offered.
  bool binds_last_input;
  StageUse stage_use;
};

const Rule& rule_of(Kind kind);

}  // namespace lanewise::inline LANEWISE_ABI::levels
