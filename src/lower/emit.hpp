#pragma once

#include <lanewise/ir/module.hpp>

#include <string>

namespace lanewise::inline LANEWISE_ABI::detail::lower {

/// The kernel's name in a cubin. Whatever the user called it, this is an identifier.
inline std::string symbol_name(const ir::Module& module) {
  std::string symbol = "lanewise_";
  for (const char c : module.name.substr(0, 100)) {
    const bool plain = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
    symbol += plain ? c : '_';
  }
  return symbol;
}

/// CUDA C++ that includes nothing.
std::string emit_cuda(const ir::Module& module, bool line_info);

/// Textual LLVM IR for the NVPTX target, not yet optimised.
std::string emit_llvm(const ir::Module& module, bool line_info);

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
