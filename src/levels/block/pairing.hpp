#pragma once

// TMA reads a row that does not start on a cache line in two parts, and then cannot keep up with
// the tensor cores unless two blocks share each tile. So a kernel that could not tell the
// difference runs in clusters of two without asking.

#include "levels/block/step.hpp"

#include <lanewise/runtime/device.hpp>

namespace lanewise::inline LANEWISE_ABI::levels {

bool straddles_lines(const TensorView& view, int contiguous_axis);

/// From what the host knows.
bool is_worth_pairing(const std::vector<LaunchArgument>& arguments,
                      const std::vector<TensorFacts>& facts);

/// For the author's code that a survey traces and drops.
void note_effects(const detail::ir::Region& ops);

/// Of the survey that is being traced.
bool is_blind_to_pairs(const Steps& steps, const std::vector<TensorFacts>& facts);

/// The view, which is empty in a block that only keeps its partner company.
GlobalTensor unless_spare(const GlobalTensor& written);

}  // namespace lanewise::inline LANEWISE_ABI::levels
