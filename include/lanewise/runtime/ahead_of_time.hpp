#pragma once

// Compiling on one machine for another. None of this needs a GPU or a driver.

#include <lanewise/runtime/device.hpp>

#include <functional>
#include <span>
#include <string>

namespace lanewise::inline LANEWISE_ABI {

/// For `Device::precompiler`. Make the calls that a server will make, on views of its
/// DeviceTensors, which take no memory. A process whose LANEWISE_PRECOMPILED_DIR names the folder
/// then finds their kernels there, and needs no compiler for them.
struct PrecompileOptions {
  /// Made if need be. If it is empty, nothing is compiled.
  std::string folder;
  /// Of the GPU that will make the calls, since the library chooses its tiles by this.
  int multiprocessors = 132;
  CompileOptions compile{};
  /// Told of each launch.
  std::function<void(const Kernel&, Grid, std::span<const LaunchArgument>)> on_launch{};
  /// That GPU's DeviceLimits, if they are less than its target's.
  int cluster_blocks = 16;
  int shared_bytes = INT32_MAX;
};

struct ExportOptions {
  CompileOptions compile{};
  /// Any text, for a comment in the header.
  std::string note{};
};

/// Writes `name`.cubin, and `name`.h and `name`.c, a launcher that holds the cubin and needs only
/// the CUDA driver. The name is a C identifier. Only files from an earlier export are replaced.
LANEWISE_API void export_kernel(const Kernel& kernel, const std::string& folder,
                                const std::string& name, const ExportOptions& options = {});

}  // namespace lanewise::inline LANEWISE_ABI
