#pragma once

#include <lanewise/runtime/explain.hpp>

namespace lanewise::inline LANEWISE_ABI::detail {

/// Prints a block or tensor kernel's explanation, if LANEWISE_EXPLAIN asks for it.
void explain_if_asked(const Kernel& kernel, const CompileOptions& options);

/// Prints a line if the kernel spills or the assembler objected, unless LANEWISE_EXPLAIN is 0.
void warn_if_slow(const Kernel& kernel, const CompiledKernel& compiled);

}  // namespace lanewise::inline LANEWISE_ABI::detail
