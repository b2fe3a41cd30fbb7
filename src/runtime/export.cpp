// A kernel as a cubin and a C launcher.

#include "runtime/files.hpp"
#include "runtime/launcher_text.hpp"
#include "runtime/tensor_maps.hpp"

#include <lanewise/error.hpp>
#include <lanewise/runtime/ahead_of_time.hpp>

#include <fmt/format.h>

#include <map>

namespace lanewise::inline LANEWISE_ABI {
namespace detail {
namespace {

bool is_word_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

/// With `_` for whatever could end a comment or a string, or is not in `also`.
std::string tamed(std::string_view words, std::string_view also = " .,:;()[]{}<>=+-'") {
  std::string kept(words);
  for (char& c : kept) c = is_word_character(c) || also.find(c) != std::string_view::npos ? c : '_';
  return kept;
}

std::string filled(std::string_view form, const std::map<std::string_view, std::string>& parts) {
  std::string result;
  for (bool is_name = false; !form.empty(); is_name = !is_name) {
    const std::string_view piece = form.substr(0, form.find('@'));
    result += is_name ? std::string_view(parts.at(piece)) : piece;
    form.remove_prefix(std::min(piece.size() + 1, form.size()));
  }
  return result;
}

/// A narrow float is passed as its bits.
std::string c_type(DType type) {
  if (type == f32) return "float";
  return fmt::format("{}int{}_t", is_signed_integer(type) ? "" : "u", 8 * byte_width(type));
}

class Launcher {
 public:
  explicit Launcher(const ir::Module& module) : module_(module) {
    for (int i = 0; i < std::ssize(module.arguments); ++i) {
      if (is_nibble(argument(i).type)) {
        fail(ErrorKind::argument, "kernel '", module.name, "' cannot be exported: argument '",
             argument(i).name, "' is ", argument(i).type,
             "; declare it as u8, and split the bytes");
      }
      if (argument(i).is_tensor) {
        check_tensor(i);
      } else {
        body_ += fmt::format("  (void){};\n", name(i));
      }
    }
    for (std::size_t i = 0; i < module.tensor_maps.size(); ++i) encode_map(i);
    pass_parameters();
  }

  [[nodiscard]] const std::string& body() const { return body_; }

  [[nodiscard]] std::string signature(const std::string& prefix) const {
    std::string list = fmt::format(
        "const {}_kernel* kernel, CUstream stream,\n    unsigned blocks_x, unsigned blocks_y, "
        "unsigned blocks_z,\n",
        prefix);
    for (int i = 0; i < std::ssize(module_.arguments); ++i) {
      const ir::Argument& own = argument(i);
      list += own.is_tensor
                  ? fmt::format("    const lanewise_exported_tensor* {}, /* {}, of rank {} */\n",
                                name(i), to_string(own.type), own.extents.size())
                  : fmt::format("    {} {}, /* {} */\n", c_type(own.type), name(i),
                                to_string(own.type));
    }
    return list + "    const char** problem";
  }

 private:
  [[nodiscard]] const ir::Argument& argument(int i) const {
    return module_.arguments[static_cast<std::size_t>(i)];
  }
  /// The number keeps it apart from keywords, macros and the others.
  [[nodiscard]] std::string name(int i) const {
    return fmt::format("arg{}_{}", i, tamed(argument(i).name, ""));
  }
  [[nodiscard]] std::string is_empty(int i) const {
    return fmt::format("is_empty({}, {})", name(i), argument(i).extents.size());
  }
  [[nodiscard]] std::string has_aligned_lines(int i, int axis, int bytes) const {
    return fmt::format("has_aligned_lines({}, {}, {}, {}, {})", name(i), argument(i).extents.size(),
                       axis, byte_width(argument(i).type), bytes);
  }

  void require(int i, const std::string& condition, const std::string& rule) {
    body_ += fmt::format("  if (!({}))\n    return refuse(problem, \"argument '{}' {}\");\n",
                         condition, tamed(argument(i).name), rule);
  }
  void require_unless_empty(int i, const std::string& condition, const std::string& rule) {
    require(i, is_empty(i) + " || " + condition, rule);
  }

  void check_tensor(int i) {
    const ir::Argument& rule = argument(i);
    const int element = byte_width(rule.type);
    const bool is_long = rule.index_type == i64;
    require(i, name(i), "is null");
    require(i,
            fmt::format("extents_fit({}, {}, INT{}_MAX)", name(i), rule.extents.size(),
                        is_long ? 64 : 32),
            is_long ? "has a negative extent" : "must have extents from 0 to below 2^31");
    for (std::size_t axis = 0; axis < rule.extents.size(); ++axis) {
      if (rule.extents[axis] == ir::Argument::any_extent) continue;
      require(i, fmt::format("{}->shape[{}] == {}", name(i), axis, rule.extents[axis]),
              fmt::format("must have extent {} along axis {}", rule.extents[axis], axis));
    }
    require_unless_empty(
        i, fmt::format("({0}->data != 0 && {0}->data % {1} == 0)", name(i), element),
        fmt::format("must start at a multiple of its element's {} bytes, other than 0", element));
    const int axis = rule.contiguous_axis;
    if (axis < 0) return;
    require_unless_empty(i, has_aligned_lines(i, axis, rule.vector * element),
                         fmt::format("must have stride 1 along axis {}, and its address and other "
                                     "strides in multiples of {} elements",
                                     axis, rule.vector));
    if (rule.vector == 1 || rule.ragged) return;
    require_unless_empty(
        i, fmt::format("{}->shape[{}] % {} == 0", name(i), axis, rule.vector),
        fmt::format("must have a multiple of {} elements along axis {}", rule.vector, axis));
  }

  void encode_map(std::size_t index) {
    const ir::TensorMap& map = module_.tensor_maps[index];
    const int i = map.argument;
    const int element = byte_width(argument(i).type);
    require_unless_empty(
        i, has_aligned_lines(i, map.axes[0], 16),
        "is copied by TMA, so its address and strides must be multiples of 16 bytes");
    if (map.stores) {
      require_unless_empty(
          i, fmt::format("{}->shape[{}] % {} == 0", name(i), map.axes[0], 16 / element),
          "is written by TMA, so its rows must be multiples of 16 bytes");
    }
    body_ += fmt::format(
        "  _Alignas(128) CUtensorMap map{0};\n  memset(&map{0}, 0, sizeof map{0});\n", index);
    require_unless_empty(
        i,
        fmt::format("!encode(&map{}, {}, {}, CU_TENSOR_MAP_DATA_TYPE_{}, {}, (const int[]){{{}}}, "
                    "(const cuuint32_t[]){{{}}}, CU_TENSOR_MAP_SWIZZLE_{})",
                    index, name(i), element, tensor_map_type(map, argument(i).type).name,
                    map.axes.size(), joined(map.axes, ", "), joined(map.box, ", "),
                    map.swizzle_bytes < 32 ? "NONE" : text(map.swizzle_bytes, 'B')),
        "is copied by TMA, so its strides must be from 0 to below 2^40 bytes, and a context must "
        "be current");
  }

  /// Each is read from the low bytes of what it points to.
  void pass_parameters() {
    using Kind = ir::Parameter::Kind;
    body_ += "  void* parameters[] = {\n";
    for (const ir::Parameter& parameter : module_.parameters) {
      const int i = parameter.source;
      body_ += "      ";
      if (parameter.kind == Kind::tensor_map) {
        body_ += text("&map", i);
      } else if (parameter.kind == Kind::scalar && parameter.type == f32) {
        body_ += '&' + name(i);
      } else if (parameter.kind == Kind::scalar) {
        body_ += fmt::format("&(uint64_t){{(uint{}_t){}{}}}", 8 * byte_width(argument(i).type),
                             argument(i).type == boolean ? "!!" : "", name(i));
      } else if (parameter.kind == Kind::address) {
        body_ += fmt::format("&(CUdeviceptr){{{}->data}}", name(i));
      } else {
        body_ += fmt::format(
            fmt::runtime(parameter.kind == Kind::extent ? "&(int64_t){{{}->shape[{}]}}"
                                                        : "&(int64_t){{stride_of({}, {})}}"),
            name(i), parameter.axis);
      }
      body_ += ",\n";
    }
    body_ += "      0};\n";
  }

  const ir::Module& module_;
  std::string body_;
};

std::string as_array(const std::string& bytes) {
  std::string list;
  for (std::size_t i = 0; i < bytes.size(); ++i)
    list += fmt::format("{},{}", static_cast<unsigned char>(bytes[i]), i % 32 == 31 ? "\n" : "");
  return list;
}

std::string comment_on(const Kernel& kernel, std::string_view note) {
  std::string comment = fmt::format(
      " * Kernel '{}' for {}, with {} threads in each block and clusters of {}.\n",
      tamed(kernel.name()), to_string(kernel.target()), kernel.threads(), kernel.cluster());
  while (!note.empty()) {
    const std::string_view line = note.substr(0, note.find('\n'));
    comment += " * " + tamed(line) + '\n';
    note.remove_prefix(std::min(line.size() + 1, note.size()));
  }
  return comment;
}

void check_replaceable(const std::filesystem::path& stem) {
  const auto is_ours = [&](const char* ending) {
    return read_file(stem.string() + ending).value_or("").starts_with(export_mark);
  };
  for (const char* ending : {".h", ".c", ".cubin"}) {
    std::error_code problem;
    // A cubin has no mark, so its header speaks for it.
    if (std::filesystem::exists(stem.string() + ending, problem) &&
        !is_ours(ending == std::string_view(".c") ? ".c" : ".h")) {
      fail(ErrorKind::argument, stem.string(), ending,
           " exists and is not from an export; choose another name or folder");
    }
  }
}

}  // namespace
}  // namespace detail

void export_kernel(const Kernel& kernel, const std::string& folder, const std::string& name,
                   const ExportOptions& options) {
  using namespace detail;
  if (name.empty() || tamed(name, "") != name || (name[0] >= '0' && name[0] <= '9'))
    fail(ErrorKind::argument, "an export's name must be a C identifier, not '", name, '\'');
  if (options.compile.wait_limit_ms != 0)
    fail(ErrorKind::argument, "a wait limit needs Lanewise's runtime, so it cannot be exported");
  const std::filesystem::path stem = std::filesystem::path(folder) / name;
  check_replaceable(stem);

  const CompiledKernel compiled = compile(kernel, options.compile);
  const ir::Module& module = module_of(kernel);
  const Launcher launcher(module);
  const std::map<std::string_view, std::string> parts{
      {"name", name},
      {"about", comment_on(kernel, options.note)},
      {"signature", launcher.signature(name)},
      {"threads", text(module.threads)},
      {"cluster", text(module.cluster)},
      {"shared", text(compiled.shared_bytes)},
      {"cooperative", module.cooperative ? "1" : "0"},
      {"early", module.starts_early ? "1" : "0"},
      {"symbol", compiled.symbol},
      {"cubin", as_array(compiled.cubin)},
      {"body", launcher.body()}};
  std::error_code reported_below;
  std::filesystem::create_directories(folder, reported_below);
  replace_file(stem.string() + ".h", filled(launcher_header, parts));
  replace_file(stem.string() + ".c", filled(launcher_source, parts));
  replace_file(stem.string() + ".cubin", compiled.cubin);
}

}  // namespace lanewise::inline LANEWISE_ABI
