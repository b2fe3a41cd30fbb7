#pragma once

// LLVM itself. Only nvptx.cpp includes it, and only when built with LANEWISE_WITH_LLVM.

#include <lanewise/target.hpp>

#include <string>

namespace lanewise::inline LANEWISE_ABI::detail::lower {

/// Optimises textual LLVM IR and returns its PTX.
std::string llvm_to_ptx(const std::string& source, Target target);

/// Everything besides the source and the target that decides what `llvm_to_ptx` returns.
std::string llvm_identity();
std::string llvm_version();

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
