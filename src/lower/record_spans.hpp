#pragma once

// Turns a kernel's span marks into stores of the time.

#include <lanewise/ir/module.hpp>

#include <cstdint>
#include <string>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::detail::lower {

/// Each recorded warp has a row of these. The first holds only how many spans it began, in `name`.
struct SpanRecord {
  /// One more than an index into the names; 0 until the span has ended.
  std::uint32_t name;
  std::uint32_t begin;
  std::uint32_t end;
  std::uint32_t unused;
};

/// Adds a last argument: a zeroed u32 tensor of rows of `1 + capacity` records, one for each warp
/// of the first `blocks` blocks. Returns the spans' names.
std::vector<std::string> record_spans(ir::Module& module, int blocks, int capacity);

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
