// The instructions are counted in the IR that runs, so they cannot disagree with the kernel.

#include "runtime/explain.hpp"

#include "runtime/files.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

namespace lanewise::inline LANEWISE_ABI {
namespace detail {
namespace {

/// Empty for an op that is not worth listing.
std::string instruction_of(const ir::Module& module, const ir::Op& op) {
  using enum ir::Opcode;
  std::string name(ir::row(op.opcode).name);
  // clang-format off
  switch (op.opcode) {
    case load: case store: case reduce:
      return fmt::format("{} {} of {} bytes", op.attribute<ir::Space>(0) == ir::Space::global ? "global" : "shared",
                         name, (std::ssize(op.operands) - 2) * byte_width(module.type(op.operands[2])));
    case copy_async:      return fmt::format("cp.async of {} bytes", op.attribute(0));
    case tma_load:        return op.attribute<bool>(0) ? "multicast TMA load" : "TMA load";
    case wgmma_shared:    return fmt::format("wgmma m64n{}", 2 * (op.operands.size() - 5));
    case wgmma_registers: return fmt::format("wgmma m64n{} with A in registers", 2 * (op.operands.size() - 7));
    case tcgen05_shared: case tcgen05_tmem: case tcgen05_scaled: return "tcgen05.mma";
    case barrier_sync:    return "barrier";
    case atomic: case tma_store: case tma_reduce: case bulk_load: case bulk_store: case shuffle:
    case load_matrix: case store_matrix: case mma_sync: case tmem_load: case tmem_store:
      return name;
    default:              return "";
  }
  // clang-format on
}

/// Things that were said, each once with a count, in the order that they came.
class Tally {
 public:
  void add(const std::string& text) {
    auto found = std::ranges::find(counts_, text, &std::pair<std::string, int>::first);
    if (found == counts_.end()) found = counts_.insert(found, {text, 0});
    ++found->second;
  }
  [[nodiscard]] const auto& counts() const { return counts_; }

 private:
  std::vector<std::pair<std::string, int>> counts_;
};

std::vector<std::string> assembler_losses(const CompiledKernel& compiled) {
  std::vector<std::string> losses;
  if (compiled.spill_bytes > 0) {
    losses.push_back(
        fmt::format("each thread spills {} bytes of registers; use smaller tiles, or spread them "
                    "over more threads",
                    compiled.spill_bytes));
  }
  for (const std::string& advisory : compiled.advisories)
    losses.push_back("the assembler says: " + advisory);
  return losses;
}

}  // namespace

void explain_if_asked(const Kernel& kernel, const CompileOptions& options) {
  if (environment("LANEWISE_EXPLAIN").value_or("0") != "0" && !module_of(kernel).notes.empty())
    fmt::print(stderr, "{}", explain(kernel, options));
}

void warn_if_slow(const Kernel& kernel, const CompiledKernel& compiled) {
  if (environment("LANEWISE_EXPLAIN") == "0") return;
  for (const std::string& loss : assembler_losses(compiled))
    fmt::print(stderr, "lanewise: kernel '{}' will run slowly: {}\n", kernel.name(), loss);
}

}  // namespace detail

std::string explain(const Kernel& kernel, const CompileOptions& options) {
  struct Line {
    detail::Tally instructions;
    detail::Tally notes;
  };
  const detail::ir::Module& module = detail::module_of(kernel);
  std::map<std::pair<std::string_view, int>, Line> lines;
  detail::ir::for_each_op(module.body, [&](const detail::ir::Op& op) {
    const std::string instruction = detail::instruction_of(module, op);
    if (!instruction.empty())
      lines[{op.location.file, op.location.line}].instructions.add(instruction);
  });
  for (const detail::ir::Note& note : module.notes) {
    lines[{note.location.file, note.location.line}].notes.add((note.is_loss ? "SLOW: " : "") +
                                                              note.text);
  }

  CompileOptions lenient = options;
  lenient.allow_advisories = true;
  const CompiledKernel compiled = compile(kernel, lenient);
  std::string text = fmt::format(
      "kernel '{}' on {}: {} threads{}, {} registers, {} bytes of shared memory\n", kernel.name(),
      to_string(kernel.target()), kernel.threads(),
      kernel.cluster() > 1 ? fmt::format(" in clusters of {} blocks", kernel.cluster()) : "",
      compiled.registers, compiled.shared_bytes);
  for (const std::string& loss : detail::assembler_losses(compiled))
    text += fmt::format("  SLOW: {}\n", loss);
  for (const auto& [place, line] : lines) {
    std::vector<std::string> instructions;
    for (const auto& [instruction, count] : line.instructions.counts())
      instructions.push_back(fmt::format(" {} x {}", count, instruction));
    text += fmt::format("{}:{}:{}\n", place.first, place.second, fmt::join(instructions, ","));
    for (const auto& note : line.notes.counts()) text += fmt::format("  {}\n", note.first);
  }
  return text;
}

}  // namespace lanewise::inline LANEWISE_ABI
