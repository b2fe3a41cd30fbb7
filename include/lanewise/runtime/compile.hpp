#pragma once

// From a kernel to a cubin. None of this needs a GPU or a driver.

#include <lanewise/kernel.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {

enum class Route : std::uint8_t {
  llvm,   ///< LLVM's NVPTX back end, then ptxas.
  nvrtc,  ///< CUDA C++, compiled by NVRTC.
};

/// Whether this build has the route. NVRTC it always has.
LANEWISE_API bool has_route(Route route);
LANEWISE_API std::string to_string(Route route);

struct CompileOptions {
  /// By default LLVM, if this build has it.
  std::optional<Route> route{};
  /// The assembler reports serialised wgmma and an ignored register budget as mere information.
  /// They are errors unless this is set, or the kernel prints, asserts or has a wait limit.
  bool allow_advisories = false;
  /// Whether to look in, and add to, the memory and disk caches.
  bool cache = true;
  /// Records your source lines, for compute-sanitizer and Nsight Compute.
  bool line_info = false;
  /// For debugging. If positive, a barrier wait that lasts this long stops the kernel, and the next
  /// synchronisation throws, naming the barriers and lines. It slows the kernel.
  int wait_limit_ms = 0;
  bool operator==(const CompileOptions&) const = default;
};

struct CompiledKernel {
  enum class Origin : std::uint8_t { compiler, memory_cache, disk_cache, precompiled };

  std::string symbol;
  std::string cubin;
  int registers = 0;
  int spill_bytes = 0;
  std::int64_t shared_bytes = 0;
  std::vector<std::string> advisories;
  Origin origin = Origin::compiler;
};

/// The programs that `compile` would use, and their versions, in one line for a bug report.
LANEWISE_API std::string compiler_version(const CompileOptions& options = {});

LANEWISE_API CompiledKernel compile(const Kernel& kernel, const CompileOptions& options = {});

/// For this process, so far.
struct CompileStatistics {
  /// Calls of `compile`, which loading a kernel on a GPU makes.
  std::int64_t requests = 0;
  /// Those for which no cache had the cubin.
  std::int64_t compilations = 0;
};

LANEWISE_API CompileStatistics compile_statistics();

LANEWISE_API std::string to_ptx(const Kernel& kernel, const CompileOptions& options = {});

/// CUDA C++ that includes no headers.
LANEWISE_API std::string to_cuda(const Kernel& kernel);

}  // namespace lanewise::inline LANEWISE_ABI
