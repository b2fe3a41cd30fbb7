#pragma once

// A module laid out flat, with jumps for its regions and register slots for its values.

#include <lanewise/ir/module.hpp>

#include <array>
#include <cstdint>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::detail::sim {

inline constexpr unsigned warp_size = 32;
using Lanes = std::array<ir::Bits, warp_size>;
using Slot = std::uint32_t;

struct Instruction {
  /// `loop` here means an unconditional jump; `op` is then the construct that needed it.
  ir::Opcode opcode;
  const ir::Op* op;
  std::vector<Slot> in{};
  std::vector<Slot> out{};
  std::uint32_t target = 0;
  /// It is in a loop that goes on until memory changes; see spins.hpp.
  bool polls = false;
  /// And what it gives can change the course of that loop.
  bool steers = false;
  bool ends_pass = false;
};

class Program {
 public:
  /// The module must outlive the program.
  explicit Program(const ir::Module& module);

  [[nodiscard]] const ir::Module& module() const { return *module_; }
  [[nodiscard]] const std::vector<Instruction>& code() const { return code_; }
  /// The first slots; a warp's own registers follow them.
  [[nodiscard]] const std::vector<Lanes>& constants() const { return constants_; }
  [[nodiscard]] Slot register_count() const { return register_count_; }

 private:
  void flatten(const ir::Region& region, std::vector<std::uint32_t>& exits);
  [[nodiscard]] std::vector<std::uint32_t> last_uses() const;
  void assign_slots();

  const ir::Module* module_;
  std::vector<Instruction> code_;
  std::vector<Lanes> constants_;
  Slot register_count_ = 0;
};

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
