#include "lower/emit.hpp"
#include "lower/invariant_factors.hpp"
#include "lower/rejoin.hpp"
#include "lower/spelling.hpp"

#include <lanewise/error.hpp>

#include <fmt/format.h>

#include <map>
#include <set>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::detail::lower {
namespace {

/// Narrow floats are plain integers: only inline PTX looks inside them.
std::string llvm_type(DType type) { return type == f32 ? "float" : text('i', bit_width(type)); }

std::string llvm_string(std::string_view raw) {
  std::string out = "\"";
  for (const char c : raw) {
    const bool plain = c >= ' ' && c <= '~' && c != '"' && c != '\\';
    out += plain ? std::string(1, c) : fmt::format("\\{:02X}", static_cast<unsigned char>(c));
  }
  return out + '"';
}

class LlvmEmitter {
 public:
  LlvmEmitter(const ir::Module& module, bool line_info)
      : module_(module), line_info_(line_info), names_(module.values.size()) {}

  std::string run() {
    const std::string subprogram = line_info_ ? start_line_info() : "";
    body_.reserve(module_.values.size() * 1024);
    emit_region(module_.body, "");
    std::vector<std::string> parameters;
    for (const ir::Parameter& parameter : module_.parameters) {
      const bool is_map = parameter.kind == ir::Parameter::Kind::tensor_map;
      parameters.push_back(text(is_map ? R"(ptr byval([128 x i8]) align 64 "nvvm.grid_constant")"
                                       : llvm_type(parameter.type),
                                " %p", parameters.size()));
    }
    // The body is long, so it is never copied.
    body_.insert(
        0,
        fmt::format(
            R"(target triple = "nvptx64-nvidia-cuda"
@shared_memory = external addrspace(3) global [0 x i8], align 1024
{}
define ptx_kernel void @{}({}) convergent nounwind "nvvm.maxntid"="{}"{}{}{} {{
{})",
            joined(globals_, "\n"), symbol_name(module_), joined(parameters, ", "), module_.threads,
            module_.min_blocks_per_sm > 0
                ? fmt::format(R"( "nvvm.minctasm"="{}")", module_.min_blocks_per_sm)
                : "",
            module_.cluster > 1 ? fmt::format(R"( "nvvm.cluster_dim"="{},1,1")", module_.cluster)
                                : "",
            subprogram, stack_));
    body_ += "  ret void\n}\n!0 = !{!\"llvm.loop.unroll.disable\"}\n" + metadata_;
    return std::move(body_);
  }

 private:
  std::string add_metadata(const std::string& node) {
    const std::string name = fresh('!');
    metadata_ += name + " = " + node + '\n';
    return name;
  }

  /// Only .loc directives: full debug information would change the code.
  std::string start_line_info() {
    const std::string file = add_metadata(R"(!DIFile(filename: "kernel", directory: ""))");
    const std::string unit =
        add_metadata(fmt::format("distinct !DICompileUnit(language: DW_LANG_C, file: {}, "
                                 "isOptimized: true, emissionKind: DebugDirectivesOnly)",
                                 file));
    const std::string version = add_metadata(R"(!{i32 2, !"Debug Info Version", i32 3})");
    metadata_ +=
        fmt::format("!llvm.dbg.cu = !{{{}}}\n!llvm.module.flags = !{{{}}}\n", unit, version);
    subprogram_ = add_metadata(
        fmt::format("distinct !DISubprogram(name: {}, file: {}, type: !DISubroutineType(types: "
                    "!{{}}), spFlags: DISPFlagDefinition | DISPFlagOptimized, unit: {})",
                    llvm_string(symbol_name(module_)), file, unit));
    return " !dbg " + subprogram_;
  }

  void locate(const ir::Location& location) {
    std::string& node = locations_[to_string(location)];
    if (node.empty()) {
      node = add_metadata(fmt::format(
          R"(!DILocation(line: {}, scope: !DILexicalBlockFile(scope: {}, file: !DIFile(filename: {}, directory: ""), discriminator: 0)))",
          location.line, subprogram_, llvm_string(location.file)));
    }
    location_suffix_ = ", !dbg " + node;
  }

  void line(const std::string& code) {
    body_.append("  ").append(code).append(location_suffix_) += '\n';
  }
  void label(const std::string& name) { body_ += name + ":\n"; }
  std::string fresh(char prefix) { return text(prefix, ++next_name_); }

  std::string assign(const std::string& instruction) {
    const std::string name = '%' + fresh('t');
    line(name + " = " + instruction);
    return name;
  }

  std::string allocate(const std::string& type) {
    const std::string name = '%' + fresh('v');
    stack_ += fmt::format("  {} = alloca {}\n", name, type);
    return name;
  }

  [[nodiscard]] std::string name(ir::ValueId value) const {
    const ir::ValueInfo& info = module_.values[value];
    if (info.kind != ir::ValueKind::constant) return names_[value];
    return info.type == f32 ? fmt::format("bitcast (i32 {} to float)", info.bits) : text(info.bits);
  }
  [[nodiscard]] std::string type_of(ir::ValueId value) const {
    return llvm_type(module_.type(value));
  }
  [[nodiscard]] std::string typed(ir::ValueId value) const {
    return type_of(value) + ' ' + name(value);
  }

  std::string string_constant(std::string_view content) {
    const std::string name = '@' + fresh('s');
    globals_.insert(fmt::format("{} = private unnamed_addr addrspace(1) constant [{} x i8] c{}",
                                name, content.size() + 1,
                                llvm_string(std::string(content) + '\0')));
    return fmt::format("ptr addrspacecast (ptr addrspace(1) {} to ptr)", name);
  }

  void emit_region(const ir::Region& region, const std::string& loop_exit) {
    for (const ir::Op& op : region) {
      if (line_info_) locate(op.location);
      if (const auto assembly = inline_assembly(module_, op)) {
        emit_assembly(*assembly);
      } else if (op.results.empty()) {
        emit_statement(op, loop_exit);
      } else {
        names_[op.results[0]] = expression(op);
      }
    }
  }

  void emit_statement(const ir::Op& op, const std::string& loop_exit) {
    if (op.opcode == Opcode::write) {
      line(fmt::format("store {}, ptr {}", typed(op.operands[1]), name(op.operands[0])));
      return;
    }
    if (op.opcode == Opcode::print) {
      emit_print(op);
      return;
    }
    const std::string first = fresh('b');
    const std::string second = fresh('b');
    const std::string after = fresh('b');
    const auto branch = [&](const std::string& yes, const std::string& no) {
      line(fmt::format("br {}, label %{}, label %{}", typed(op.operands[0]), yes, no));
    };
    switch (op.opcode) {
      case Opcode::span_mark:
        return;
      case Opcode::branch:
        branch(first, second);
        for (const std::size_t arm : {0U, 1U}) {
          label(arm == 0 ? first : second);
          emit_region(op.regions[arm], "");
          line("br label %" + after);
        }
        break;
      case Opcode::loop: {
        const int hint = ++next_name_;
        metadata_ += fmt::format("!{0} = distinct !{{!{0}, !0}}\n", hint);
        line("br label %" + first);
        label(first);
        emit_region(op.regions[0], after);
        line(fmt::format("br label %{}, !llvm.loop !{}", first, hint));
        break;
      }
      case Opcode::exit_unless:
        branch(after, loop_exit);
        break;
      case Opcode::assertion:
        globals_.insert("declare void @__assertfail(ptr, ptr, i32, ptr, i64)");
        branch(after, first);
        label(first);
        line(fmt::format("call void @__assertfail({}, {}, i32 {}, {}, i64 1)",
                         string_constant(op.text), string_constant(op.location.file),
                         op.location.line, string_constant(module_.name)));
        line("br label %" + after);
        break;
      default:
        fail(ErrorKind::internal, "no LLVM IR for '", ir::row(op.opcode).name, "'");
    }
    label(after);
  }

  void emit_print(const ir::Op& op) {
    globals_.insert("declare i32 @vprintf(ptr, ptr)");
    const std::string buffer = allocate(fmt::format("[{} x i64]", op.operands.size() + 1));
    for (std::size_t i = 0; i < op.operands.size(); ++i) {
      const ir::ValueId value = op.operands[i];
      const std::string wide = module_.type(value) == f32
                                   ? "double " + assign("fpext " + typed(value) + " to double")
                                   : typed(value);
      const std::string slot = assign(fmt::format("getelementptr i64, ptr {}, i32 {}", buffer, i));
      line(fmt::format("store {}, ptr {}", wide, slot));
    }
    assign(fmt::format("call i32 @vprintf({}, ptr {})", string_constant(op.text), buffer));
  }

  std::string call(const std::string& function, const ir::Op& op) {
    const std::string type = type_of(op.results[0]);
    std::vector<std::string> arguments;
    arguments.reserve(op.operands.size());
    for (const ir::ValueId operand : op.operands) arguments.push_back(typed(operand));
    globals_.insert(fmt::format("declare {} @{}({})", type, function,
                                joined(std::vector(arguments.size(), type), ", ")));
    return assign(fmt::format("call {} @{}({})", type, function, joined(arguments, ", ")));
  }

  std::string expression(const ir::Op& op) {
    const std::string result_type = type_of(op.results[0]);
    switch (op.opcode) {
      case Opcode::variable: {
        const std::string slot = allocate(result_type);
        line(fmt::format("store {}, ptr {}", typed(op.operands[0]), slot));
        return slot;
      }
      case Opcode::read:
        return assign(fmt::format("load {}, ptr {}", result_type, name(op.operands[0])));
      case Opcode::parameter: {
        const auto index = op.attribute<std::size_t>(0);
        const bool is_map = module_.parameters[index].kind == ir::Parameter::Kind::tensor_map;
        return is_map ? assign(text("ptrtoint ptr %p", index, " to i64")) : text("%p", index);
      }
      case Opcode::shared_base:
        return assign("ptrtoint ptr addrspace(3) @shared_memory to i32");
      default:
        if (ir::row(op.opcode).family == ir::Family::math) return arithmetic(op);
        return call(text("__nv_", ir::row(op.opcode).name, 'f'), op);
    }
  }

  std::string arithmetic(const ir::Op& op) {
    const DType type = module_.type(op.operands[0]);
    const DType result = module_.type(op.results[0]);
    const auto pick = [&](const char* real, const char* is_signed, const char* is_unsigned) {
      if (type == f32) return real;
      return is_signed_integer(type) ? is_signed : is_unsigned;
    };
    const auto binary = [&](std::string_view instruction) {
      return assign(text(instruction, ' ', typed(op.operands[0]), ", ", name(op.operands[1])));
    };
    const auto shift = [&](std::string_view instruction) {
      const std::string count =
          assign(text("and ", typed(op.operands[1]), ", ", bit_width(type) - 1));
      return assign(text(instruction, ' ', typed(op.operands[0]), ", ", count));
    };
    const auto cast = [&](std::string_view resizing) {
      return assign(text(bit_width(type) == bit_width(result) ? "bitcast" : resizing, ' ',
                         typed(op.operands[0]), " to ", llvm_type(result)));
    };
    // clang-format off
    switch (op.opcode) {
      case Opcode::add:     return binary(pick("fadd", "add", "add"));
      case Opcode::sub:     return binary(pick("fsub", "sub", "sub"));
      case Opcode::mul:     return binary(pick("fmul", "mul", "mul"));
      case Opcode::div:     return binary(pick("", "sdiv", "udiv"));
      case Opcode::rem:     return binary(pick("", "srem", "urem"));
      case Opcode::min:     return call(pick("", "llvm.smin.", "llvm.umin.") + llvm_type(type), op);
      case Opcode::max:     return call(pick("", "llvm.smax.", "llvm.umax.") + llvm_type(type), op);
      case Opcode::bit_and: return binary("and");
      case Opcode::bit_or:  return binary("or");
      case Opcode::bit_xor: return binary("xor");
      case Opcode::shl:     return shift("shl");
      case Opcode::shr:     return shift(pick("", "ashr", "lshr"));
      case Opcode::eq:      return binary(pick("fcmp oeq", "icmp eq", "icmp eq"));
      case Opcode::ne:      return binary(pick("fcmp une", "icmp ne", "icmp ne"));
      case Opcode::lt:      return binary(pick("fcmp olt", "icmp slt", "icmp ult"));
      case Opcode::le:      return binary(pick("fcmp ole", "icmp sle", "icmp ule"));
      case Opcode::neg:     return assign("fneg " + typed(op.operands[0]));
      case Opcode::fma:     return call("llvm.fma.f32", op);
      case Opcode::select:  return assign(text("select ", typed(op.operands[0]), ", ", typed(op.operands[1]), ", ", typed(op.operands[2])));
      case Opcode::bitcast: return cast("");
      case Opcode::convert: return cast(bit_width(result) < bit_width(type) ? "trunc" : pick("", "sext", "zext"));
      default:              fail(ErrorKind::internal, "no LLVM IR for '", ir::row(op.opcode).name, "'");
    }
    // clang-format on
  }

  static std::string assembly_string(const std::string& ptx) {
    std::string escaped;
    for (std::size_t at = 0; at < ptx.size(); ++at) {
      escaped.append(ptx[at] == '$' ? 2 : 1, is_placeholder(ptx, at) ? '$' : ptx[at]);
    }
    return llvm_string(escaped);
  }

  /// A variable goes in and comes out through a tied pair of operands.
  void emit_assembly(const InlineAssembly& assembly) {
    std::vector<ir::ValueId> outputs = assembly.results;
    outputs.insert(outputs.end(), assembly.variables.begin(), assembly.variables.end());
    const auto carrier_of = [&](ir::ValueId value) {
      return llvm_type(carrier(module_.type(value)));
    };
    std::vector<std::string> constraints;
    std::vector<std::string> output_types;
    std::vector<std::string> arguments;
    for (const ir::ValueId output : outputs) {
      constraints.push_back(text('=', constraint(module_.type(output))));
      output_types.push_back(carrier_of(output));
    }
    for (const ir::ValueId input : assembly.inputs) {
      constraints.push_back(text(constraint(module_.type(input))));
      const std::string wide = carrier_of(input);
      arguments.push_back(wide == type_of(input)
                              ? typed(input)
                              : wide + ' ' + assign("zext " + typed(input) + " to " + wide));
    }
    for (std::size_t i = assembly.results.size(); i < outputs.size(); ++i) {
      constraints.push_back(text(i));
      arguments.push_back(output_types[i] + ' ' +
                          assign("load " + output_types[i] + ", ptr " + name(outputs[i])));
    }
    if (!assembly.is_pure) constraints.emplace_back("~{memory}");

    std::string returned = outputs.empty() ? "void" : output_types[0];
    if (outputs.size() > 1) returned = "{" + joined(output_types, ", ") + "}";
    const std::string instruction =
        fmt::format(R"(call {} asm {}{}, "{}"({}) nounwind {})", returned,
                    assembly.is_pure ? "" : "sideeffect ", assembly_string(assembly.text),
                    joined(constraints, ","), joined(arguments, ", "),
                    assembly.is_pure ? "willreturn memory(none)" : "convergent");
    if (outputs.empty()) {
      line(instruction);
      return;
    }
    const std::string all = assign(instruction);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      bind(outputs[i],
           outputs.size() == 1 ? all : assign(text("extractvalue ", returned, ' ', all, ", ", i)));
    }
  }

  void bind(ir::ValueId output, const std::string& carried) {
    const std::string type = type_of(output);
    const std::string wide = llvm_type(carrier(module_.type(output)));
    if (module_.is_variable(output)) {
      line(fmt::format("store {} {}, ptr {}", type, carried, name(output)));
    } else if (type == "i1") {
      names_[output] = assign("icmp ne i32 " + carried + ", 0");
    } else {
      names_[output] =
          wide == type ? carried : assign(text("trunc ", wide, ' ', carried, " to ", type));
    }
  }

  const ir::Module& module_;
  bool line_info_;
  std::string subprogram_;
  std::map<std::string, std::string> locations_;
  std::string location_suffix_;
  std::vector<std::string> names_;
  std::set<std::string> globals_;
  std::string stack_;
  std::string body_;
  std::string metadata_;
  int next_name_ = 0;
};

}  // namespace

std::string emit_llvm(const ir::Module& module, bool line_info) {
  return LlvmEmitter(with_invariant_factors_renewed(with_warps_rejoined(module)), line_info).run();
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
