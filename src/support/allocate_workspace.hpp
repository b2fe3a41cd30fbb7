#pragma once

#include <lanewise/ops/workspace.hpp>

#include <functional>

namespace lanewise::inline LANEWISE_ABI::support {

/// Supplies a call's workspace if it needs some and was given none, or each piece of its scratch.
/// The memory lasts until the call has been queued, and is reused only in the stream's order.
using AllocateWorkspace = std::function<Workspace(std::size_t bytes)>;

}  // namespace lanewise::inline LANEWISE_ABI::support
