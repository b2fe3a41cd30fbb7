#pragma once

// The one PTX spelling of each op, which both emitters wrap as inline assembly.

#include <lanewise/ir/module.hpp>

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::detail::lower {

using ir::Opcode;

/// Names an op's results and operands for its spelling.
class Registers {
 public:
  Registers(const ir::Module& module, const ir::Op& op);

  [[nodiscard]] const ir::Op& op() const { return *op_; }
  [[nodiscard]] Target target() const { return module_->target; }
  [[nodiscard]] std::size_t operand_count() const { return op_->operands.size(); }
  [[nodiscard]] DType in_type(std::size_t i) const { return module_->type(op_->operands[i]); }
  [[nodiscard]] DType out_type(std::size_t i) const { return module_->type(op_->results[i]); }
  [[nodiscard]] std::string attribute(std::size_t i) const { return ir::attribute_text(*op_, i); }

  /// A boolean is named as a predicate.
  [[nodiscard]] const std::string& in(std::size_t i) const { return operands_[i]; }
  [[nodiscard]] const std::string& out(std::size_t i) const { return results_[i]; }
  /// "{a, b}", of `count` operands or of all from `first`.
  [[nodiscard]] std::string ins(std::size_t first, std::optional<std::size_t> count = {}) const;
  [[nodiscard]] std::string outs() const;
  /// "@p ", or nothing if the boolean operand is constant true.
  [[nodiscard]] std::string guard(std::size_t i) const;

  /// Adds the conversions between predicates and the 32-bit registers that carry them.
  [[nodiscard]] std::string wrapped(const std::string& body) const;

 private:
  const ir::Module* module_;
  const ir::Op* op_;
  std::vector<std::string> results_;
  std::vector<std::string> operands_;
  std::string before_;
  std::string after_;
};

/// Returns the PTX, or nothing for an op that each emitter writes in its own language.
using Speller = std::optional<std::string> (*)(const Registers&);
using Spelled = std::optional<std::string>;

class SpellingTable {
 public:
  Speller& operator[](Opcode opcode) { return spellers_.at(static_cast<std::size_t>(opcode)); }
  Speller operator[](Opcode opcode) const { return spellers_.at(static_cast<std::size_t>(opcode)); }

 private:
  std::array<Speller, ir::op_table.size()> spellers_{};
};

inline Spelled native(const Registers& /*registers*/) { return std::nullopt; }

/// Null for an op that no family spells.
const SpellingTable& spellings();

void spell_index(SpellingTable& table);
void spell_math(SpellingTable& table);
void spell_conversions(SpellingTable& table);
void spell_memory(SpellingTable& table);
void spell_warp(SpellingTable& table);
void spell_barrier(SpellingTable& table);
void spell_mbarrier(SpellingTable& table);
void spell_tma(SpellingTable& table);
void spell_mma(SpellingTable& table);
void spell_wgmma(SpellingTable& table);
void spell_packed_math(SpellingTable& table);
void spell_tensor_memory(SpellingTable& table);
void spell_tcgen05(SpellingTable& table);
void spell_launch_control(SpellingTable& table);

/// In `text`, %0, %1... are the results, then the variables, then the inputs.
struct InlineAssembly {
  std::string text;
  std::vector<ir::ValueId> results;
  std::vector<ir::ValueId> variables;  ///< Both read and written.
  std::vector<ir::ValueId> inputs;
  bool is_pure;
};

std::optional<InlineAssembly> inline_assembly(const ir::Module& module, const ir::Op& op);

/// The type that carries a value into inline assembly, which has no operands under 16 bits.
DType carrier(DType type);
char constraint(DType type);
/// "s32", "u8", "bf16"...
std::string ptx_type(DType type);
/// ".v4", or nothing for one element.
std::string vector_suffix(std::size_t count);
/// sm_80 lacks the form that can sleep.
inline const char* mbarrier_poll(Target target) {
  return target == Target::sm_80 ? "mbarrier.test_wait" : "mbarrier.try_wait";
}
/// Whether text[at] begins a %N.
bool is_placeholder(const std::string& text, std::size_t at);

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
