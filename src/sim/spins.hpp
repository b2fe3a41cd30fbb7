#pragma once

// Telling a thread that spins from one that works. A pass of a polling loop that sees exactly what
// the pass before saw has got nowhere, and will not until another thread does something.

#include "sim/check/history.hpp"
#include "sim/program.hpp"

#include <string>

namespace lanewise::inline LANEWISE_ABI::detail::sim {

class Step;

/// Sets `polls` and `steers`, while operands are still value ids.
void find_polling_loops(const ir::Module& module, std::vector<Instruction>& code);

/// One warp's.
class Spins {
 public:
  /// After each step. Returns whether it got anywhere.
  bool note(const Step& step);
  [[nodiscard]] Mask lanes() const { return spinning_; }
  /// Such as "kernel.cpp:12: spins on global 'flag' at byte 0".
  [[nodiscard]] std::string describe(const Step& step) const;
  /// For a warp that runs on and on, though its passes differ.
  [[nodiscard]] std::string last_poll(const Step& step) const;

 private:
  // For each lane, a hash of what has steered this pass, and the one before.
  Lanes seen_{};
  Lanes seen_before_{};
  Mask spinning_ = 0;
  const ir::Op* poll_ = nullptr;
  ir::Bits address_ = 0;
};

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
