#pragma once

// Whether each hardware op of a kernel's IR has become the instruction that was meant.

#include "runtime/files.hpp"
#include "support/tool.hpp"

#include <lanewise/runtime/compile.hpp>

#include <fmt/format.h>

#include <set>

namespace lanewise::test {

namespace ir = detail::ir;

/// Empty for an op that is not of interest.
inline std::string instruction_for(const ir::Op& op) {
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

inline bool uses_tensor_cores(const Kernel& kernel) {
  bool found = false;
  ir::for_each_op(detail::module_of(kernel).body, [&](const ir::Op& op) {
    found = found || instruction_for(op).find("MMA") != std::string::npos;
  });
  return found;
}

/// What is wrong, if anything is.
inline std::string sass_fault(const Kernel& kernel, const CompiledKernel& compiled) {
  std::set<std::string> wanted;
  ir::for_each_op(detail::module_of(kernel).body,
                  [&](const ir::Op& op) { wanted.insert(instruction_for(op)); });
  const detail::TemporaryFolder folder;
  const std::filesystem::path cubin = folder.path() / "kernel.cubin";
  if (!detail::write_file(cubin, compiled.cubin)) return "cannot write its cubin";
  const Outcome sass = shell("nvdisasm --print-code --no-dataflow '" + cubin.string() + "'");
  if (sass.status != 0) return sass.output;
  std::erase_if(
      wanted, [&](const std::string& name) { return sass.output.find(name) != std::string::npos; });
  return wanted.empty() ? "" : "its SASS has no " + detail::joined(wanted, ", ");
}

}  // namespace lanewise::test
