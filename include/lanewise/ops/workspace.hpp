#pragma once

#include <lanewise/version.hpp>

#include <cstddef>

namespace lanewise::inline LANEWISE_ABI {

/// Device memory of the caller's, aligned to 16 bytes, that a call may overwrite until the stream
/// has run it. A call that needs some and is given none takes it from the stream's pool.
struct Workspace {
  void* data;
  std::size_t bytes;
};

}  // namespace lanewise::inline LANEWISE_ABI
