// Disassembles the library's GEMM and attention kernels, and checks that each hardware op of their
// IR has become the instruction that was meant.
//
//   lanewise_check_sass TARGET llvm|nvrtc

#include "runtime/files.hpp"
#include "support/parallel.hpp"
#include "support/tool.hpp"

#include <lanewise/ops.hpp>
#include <lanewise/runtime.hpp>

#include <fmt/format.h>

#include <atomic>
#include <set>

namespace lanewise::test {
namespace {

namespace ir = detail::ir;

/// Empty for an op that is not of interest.
std::string instruction_for(const ir::Op& op) {
  using enum ir::Opcode;
  // clang-format off
  switch (op.opcode) {
    case mma_sync:                           return "HMMA.16816.F32";
    case wgmma_shared: case wgmma_registers: return "HGMMA.64x";
    case tcgen05_shared:                     return op.attribute(0) == 2 ? "UTCHMMA.2CTA gdesc" : "UTCHMMA gdesc";
    case tcgen05_tmem:                       return op.attribute(0) == 2 ? "UTCHMMA.2CTA tmem" : "UTCHMMA tmem";
    case tcgen05_commit:                     return op.attribute(0) == 2 ? "UTCBAR.2CTA.MULTICAST" : "UTCBAR ";
    case tmem_load:                          return "LDTM";
    case tmem_store:                         return "STTM";
    case tma_load:                           return fmt::format("UTMALDG.{}D{}", op.operands.size() - 4, op.attribute<bool>(0) ? ".MULTICAST" : op.attribute<bool>(1) ? ".2CTA" : " ");
    case tma_store:                          return "UTMASTG";
    case try_cancel:                         return "UGETNEXTWORKID";
    case copy_async:                         return "LDGSTS.E.BYPASS";
    case load_matrix:                        return "LDSM";
    case store_matrix:                       return "STSM";
    case fma_x2:                             return "FFMA2";
    default:                                 return "";
  }
  // clang-format on
}

/// What is wrong, if anything is.
std::string fault_in(const Kernel& kernel, Route route) {
  std::set<std::string> wanted;
  bool multiplies = false;
  ir::for_each_op(detail::module_of(kernel).body, [&](const ir::Op& op) {
    multiplies =
        wanted.insert(instruction_for(op)).first->find("MMA") != std::string::npos || multiplies;
  });
  if (!multiplies) return "it does not use the tensor cores";
  const detail::TemporaryFolder folder;
  const std::filesystem::path cubin = folder.path() / "kernel.cubin";
  if (!detail::write_file(cubin, compile(kernel, {.route = route}).cubin))
    return "cannot write its cubin";
  const Outcome sass = shell("nvdisasm --print-code --no-dataflow '" + cubin.string() + "'");
  if (sass.status != 0) return sass.output;
  std::erase_if(
      wanted, [&](const std::string& name) { return sass.output.find(name) != std::string::npos; });
  return wanted.empty() ? "" : "its SASS has no " + detail::joined(wanted, ", ");
}

bool check(Target target, Route route) {
  std::atomic<int> checked = 0;
  std::atomic<int> failures = 0;
  std::vector<std::function<void()>> jobs;
  for (const auto& variant : catalog::variants(target)) {
    jobs.emplace_back([&, variant, number = jobs.size()] {
      const Kernel kernel = variant();
      const std::string& name = kernel.name();
      if (!name.starts_with("gemm") && name != "attention" && name != "attention_decode") return;
      ++checked;
      const std::string fault = fault_in(kernel, route);
      if (fault.empty()) return;
      ++failures;
      fmt::print(stderr, "variant {}, '{}': {}\n", number, name, fault);
    });
  }
  run_in_parallel(jobs);
  fmt::print("{} of {} tensor-core variants for {} have the instructions meant\n",
             checked - failures, checked.load(), to_string(target));
  return checked > 0 && failures == 0;
}

}  // namespace
}  // namespace lanewise::test

int main(int argc, char** argv) try {
  using namespace lanewise;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() != 2 || (arguments[1] != "llvm" && arguments[1] != "nvrtc")) {
    std::fputs("usage: lanewise_check_sass TARGET llvm|nvrtc\n", stderr);
    return 2;
  }
  const Route route = arguments[1] == "llvm" ? Route::llvm : Route::nvrtc;
  return test::check(parse_target(arguments[0]), route) ? 0 : 1;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
