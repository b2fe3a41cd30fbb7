#pragma once

#include <lanewise/runtime/compile.hpp>

#include <fmt/format.h>

namespace lanewise::cli {

/// Why a library kernel must not ship as it was assembled, or empty.
inline std::string assembly_fault(const CompiledKernel& compiled) {
  if (!compiled.advisories.empty()) return compiled.advisories[0];
  if (compiled.cubin.find("__cuda_syscall") != std::string::npos) return "it calls into the driver";
  return compiled.spill_bytes > 0 ? fmt::format("it spills {} bytes", compiled.spill_bytes) : "";
}

}  // namespace lanewise::cli
