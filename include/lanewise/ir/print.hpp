#pragma once

#include <lanewise/detail/text.hpp>
#include <lanewise/ir/module.hpp>

#include <array>
#include <charconv>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::detail::ir {

/// The shortest text that reads back as the same value.
inline std::string scalar_text(DType type, Bits bits) {
  if (type == boolean) return bits != 0 ? "true" : "false";
  if (type == u64) return std::to_string(bits);
  if (is_integer(type)) return std::to_string(as_integer(type, bits));
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), as_float(type, bits)).ptr};
}

/// Values are numbered in order of appearance: %n for a result, $n for a variable.
class Printer {
 public:
  static std::string run(const Module& module) {
    Printer printer(module);
    printer.print_header();
    printer.print_region(module.body, "  ");
    return printer.out_ + "}\n";
  }

 private:
  explicit Printer(const Module& module) : module_(&module), names_(module.values.size()) {}

  void print_header() {
    out_ = text("kernel ", string_literal(module_->name), " target=", module_->target,
                " threads=", module_->threads, " cluster=", module_->cluster,
                " min_blocks_per_sm=", module_->min_blocks_per_sm,
                module_->cooperative ? " cooperative" : "", " {\n");
    for (std::size_t i = 0; i < module_->parameters.size(); ++i) {
      const Parameter& parameter = module_->parameters[i];
      out_ += text("  parameter ", i, ": ", parameter.type, " = ", describe(parameter), '\n');
    }
    for (const SharedAllocation& allocation : module_->shared) {
      out_ += text("  shared ", string_literal(allocation.name), " offset=", allocation.offset,
                   " bytes=", allocation.bytes, '\n');
    }
  }

  [[nodiscard]] std::string describe(const Parameter& parameter) const {
    const auto name = [&](int argument) {
      return string_literal(module_->arguments[static_cast<std::size_t>(argument)].name);
    };
    switch (parameter.kind) {
      case Parameter::Kind::scalar:
        return name(parameter.source);
      case Parameter::Kind::address:
        return text("address of ", name(parameter.source));
      case Parameter::Kind::extent:
        return text("extent ", parameter.axis, " of ", name(parameter.source));
      case Parameter::Kind::stride:
        return text("stride ", parameter.axis, " of ", name(parameter.source));
      case Parameter::Kind::wait_records:
        return "wait records";
      case Parameter::Kind::tensor_map:
        break;
    }
    const TensorMap& map = module_->tensor_maps[static_cast<std::size_t>(parameter.source)];
    return text("tensor map of ", name(map.argument), " axes=", joined(map.axes, ","),
                " box=", joined(map.box, ","), " swizzle=", map.swizzle_bytes);
  }

  void print_region(const Region& region, const std::string& indent) {
    for (const Op& op : region) {
      out_ += indent;
      print_op(op);
      for (const Region& nested : op.regions) {
        const bool is_first = &nested == op.regions.data();
        if (!is_first && nested.empty()) continue;
        out_ += is_first ? " {\n" : " else {\n";
        print_region(nested, indent + "  ");
        out_ += indent + "}";
      }
      out_ += '\n';
    }
  }

  void print_op(const Op& op) {
    std::vector<std::string> words;
    for (const ValueId result : op.results) {
      names_[result] = text(module_->is_variable(result) ? '$' : '%', next_number_++);
      words.push_back(text(names_[result], ':', module_->type(result)));
    }
    out_ += text(joined(words, ", "), words.empty() ? "" : " = ", row(op.opcode).name);

    words.clear();
    for (const ValueId operand : op.operands) {
      const ValueInfo& info = module_->values[operand];
      words.push_back(module_->is_constant(operand) ? scalar_text(info.type, info.bits)
                                                    : names_[operand]);
    }
    if (!words.empty()) out_ += ' ' + joined(words, ", ");

    std::string_view attributes = row(op.opcode).attributes;
    for (const Attribute attribute : op.attributes) {
      const std::string_view name = take_word(attributes);
      out_ += text(' ', name, '=', attribute_text(name, attribute.value));
    }
    if (!op.text.empty()) out_ += ' ' + string_literal(op.text);
  }

  const Module* module_;
  std::vector<std::string> names_;
  std::string out_;
  int next_number_ = 0;
};

}  // namespace lanewise::inline LANEWISE_ABI::detail::ir
