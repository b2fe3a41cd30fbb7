#include "lower/spelling.hpp"

#include <lanewise/error.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <span>

namespace lanewise::inline LANEWISE_ABI::detail::lower {
namespace {

std::string braced(std::span<const std::string> names) { return "{" + joined(names, ", ") + "}"; }

/// The user numbers results and operands in order; booleans go by their predicates' names.
Spelled user_ptx(const Registers& r) {
  const std::string& source = r.op().text;
  std::string out;
  for (std::size_t at = 0; at < source.size();) {
    if (!is_placeholder(source, at)) {
      out += source[at++];
      continue;
    }
    std::size_t digits = 0;
    const std::size_t number = std::stoul(source.substr(at + 1, 7), &digits);
    const std::size_t results = r.op().results.size();
    out += number < results ? r.out(number) : r.in(number - results);
    at += digits + 1;
  }
  // The line break ends a trailing comment.
  return out + '\n';
}

SpellingTable make_table() {
  SpellingTable table;
  for (const ir::OpRow& row : ir::op_table) {
    if (row.family == ir::Family::control || row.family == ir::Family::user)
      table[row.opcode] = native;
  }
  table[Opcode::inline_ptx] = user_ptx;
  for (const auto family :
       {spell_index, spell_math, spell_conversions, spell_memory, spell_warp, spell_barrier,
        spell_mbarrier, spell_tma, spell_mma, spell_wgmma, spell_packed_math, spell_tensor_memory,
        spell_tcgen05, spell_launch_control}) {
    family(table);
  }
  return table;
}

}  // namespace

Registers::Registers(const ir::Module& module, const ir::Op& op)
    : module_(&module), op_(&op), operands_(op.operands.size()) {
  int next = 0;
  const auto name = [&](ir::ValueId value, bool is_result) {
    const int number = next++;
    if (module.type(value) != boolean) return fmt::format("%{}", number);
    const std::string predicate = fmt::format("lw_p{}", number);
    before_ += fmt::format(".reg .pred {}; ", predicate);
    if (is_result) {
      after_ += fmt::format(" selp.u32 %{}, 1, 0, {};", number, predicate);
    } else {
      before_ += fmt::format("setp.ne.u32 {}, %{}, 0; ", predicate, number);
    }
    return predicate;
  };
  for (const ir::ValueId result : op.results) results_.push_back(name(result, true));
  for (const bool variables : {true, false}) {
    for (std::size_t i = 0; i < op.operands.size(); ++i) {
      if (module.is_variable(op.operands[i]) == variables)
        operands_[i] = name(op.operands[i], false);
    }
  }
}

std::string Registers::ins(std::size_t first, std::optional<std::size_t> count) const {
  return braced(std::span(operands_).subspan(first, count.value_or(std::dynamic_extent)));
}

std::string Registers::outs() const { return braced(results_); }

std::string Registers::guard(std::size_t i) const {
  const ir::ValueId mask = op_->operands[i];
  if (module_->is_constant(mask) && module_->values[mask].bits != 0) return "";
  return "@" + in(i) + " ";
}

std::string Registers::wrapped(const std::string& body) const {
  const bool declares = !before_.empty() || body.find(".reg") != std::string::npos;
  return declares ? "{ " + before_ + body + after_ + " }" : body;
}

const SpellingTable& spellings() {
  static const SpellingTable table = make_table();
  return table;
}

std::optional<InlineAssembly> inline_assembly(const ir::Module& module, const ir::Op& op) {
  const Speller speller = spellings()[op.opcode];
  if (speller == nullptr) fail(ErrorKind::internal, "no PTX for '", ir::row(op.opcode).name, "'");
  if (speller == native) return std::nullopt;
  const Registers registers(module, op);
  const Spelled body = speller(registers);
  if (!body) return std::nullopt;
  InlineAssembly assembly{.text = registers.wrapped(*body),
                          .results = op.results,
                          .variables = {},
                          .inputs = {},
                          .is_pure = ir::row(op.opcode).effect == ir::Effect::pure};
  for (const ir::ValueId operand : op.operands) {
    (module.is_variable(operand) ? assembly.variables : assembly.inputs).push_back(operand);
  }
  return assembly;
}

DType carrier(DType type) {
  if (type == boolean) return u32;
  return bit_width(type) <= 8 ? u16 : type;
}

char constraint(DType type) {
  if (type == f32) return 'f';
  const int width = bit_width(carrier(type));
  if (width == 16) return 'h';
  return width == 32 ? 'r' : 'l';
}

std::string ptx_type(DType type) {
  return is_signed_integer(type) ? fmt::format("s{}", bit_width(type)) : to_string(type);
}

std::string vector_suffix(std::size_t count) {
  return count == 1 ? "" : fmt::format(".v{}", count);
}

bool is_placeholder(const std::string& text, std::size_t at) {
  return text[at] == '%' && std::isdigit(static_cast<unsigned char>(text[at + 1])) != 0;
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
