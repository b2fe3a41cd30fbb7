#pragma once

#include "levels/block/rules.hpp"

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI::levels {

/// Of a tile in shared memory, which a transpose only views.
struct Uses {
  int last;
  /// The dots that take it as a factor.
  std::vector<int> products{};
  bool only_as_factor = true;
  bool is_second_factor = false;
};

inline void add_uses(const Steps& steps, const ByStep<std::vector<int>>& users, int step,
                     Uses& uses) {
  for (const int i : users[step]) {
    const Step& user = steps[i];
    const StageUse use = rule_of(user.kind).stage_use;
    uses.last = std::max(uses.last, i);
    if (use == StageUse::views) {
      add_uses(steps, users, i, uses);
    } else if (use == StageUse::multiplies && (user.inputs.size() == 2 || user.inputs[2] != step)) {
      uses.products.push_back(i);
      uses.is_second_factor = uses.is_second_factor || user.inputs[1] == step;
    } else {
      uses.only_as_factor = false;
    }
  }
}

inline Uses uses_of(const Steps& steps, const ByStep<std::vector<int>>& users, int step) {
  Uses uses{.last = step};
  add_uses(steps, users, step, uses);
  return uses;
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
