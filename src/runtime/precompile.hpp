#pragma once

#include <lanewise/runtime/compile.hpp>

#include <filesystem>

namespace lanewise::inline LANEWISE_ABI::detail {

/// Adds the kernel to a folder for LANEWISE_PRECOMPILED_DIR, or throws.
void precompile(const Kernel& kernel, const CompileOptions& options,
                const std::filesystem::path& folder);

}  // namespace lanewise::inline LANEWISE_ABI::detail
