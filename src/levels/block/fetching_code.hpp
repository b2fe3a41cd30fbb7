#pragma once

// The fetching thread runs the author's own code, less all that does not decide what to fetch.

#include "levels/block/plan.hpp"

#include <functional>

namespace lanewise::inline LANEWISE_ABI::levels {

/// In the survey, stands for this step's fetch of the view.
void mark_fetch(const GlobalTensor& view, int step);

/// Whether one thread, running ahead of the rest, can tell what the surveyed body would fetch. It
/// cannot if that depends on a tile, a thread's index or memory that the kernel writes, or if the
/// author drives TMA or the tensor cores directly.
bool can_run_ahead(const Plan& plan, const std::vector<TensorFacts>& tensors);

/// In one thread: traces `body` as if in the first `threads`, and keeps only what fetches.
void trace_fetching(int threads, const std::function<void()>& body);

}  // namespace lanewise::inline LANEWISE_ABI::levels
