#pragma once

#include <lanewise/runtime/compile.hpp>

#include <string>

namespace lanewise::inline LANEWISE_ABI {

/// For each of the source lines that made the kernel: its memory, tensor-core and synchronising
/// instructions, what the block or tensor level chose there, and where a faster way was lost, why
/// and what to change. It compiles the kernel, to give its registers and spills, but needs no GPU.
///
/// With LANEWISE_EXPLAIN=1, this is printed for each block or tensor kernel as it is loaded.
LANEWISE_API std::string explain(const Kernel& kernel, const CompileOptions& options = {});

}  // namespace lanewise::inline LANEWISE_ABI
