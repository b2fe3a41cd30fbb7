#pragma once

#include "runtime/driver.hpp"

#include <functional>

namespace lanewise::inline LANEWISE_ABI::detail {

/// Captures what `queue` puts on the stream, and gives the median seconds of a few replays. Needs a
/// current context.
double time_as_graph(const Driver& driver, CUstream stream, const std::function<void()>& queue);

}  // namespace lanewise::inline LANEWISE_ABI::detail
