#pragma once

// The fetching threads run the author's own code, less all that does not decide what to fetch.

#include "levels/block/plan.hpp"

#include <functional>
#include <map>

namespace lanewise::inline LANEWISE_ABI::levels {

/// In the survey, stands for this step's fetch, which uses these scalars.
void mark_fetch(const std::vector<Value>& scalars, int step);

/// At the end of the survey: sets `is_written` for the tensors that the body may write. Returns
/// whether any step assumed otherwise.
bool find_written(const Steps& steps, std::vector<TensorFacts>& tensors);

/// Then finds the reads whose places threads that run ahead can tell, and the `items` that those
/// threads must be sent. They cannot tell one that depends on a thread's index, an atomic or memory
/// that the kernel writes, or any if the author drives TMA or the tensor cores directly.
void foresee(Steps& steps, const std::vector<TensorFacts>& tensors,
             const std::map<detail::ir::ValueId, int>& items, const Value& cluster_index);

/// Traces `body` as if in the first `threads`, and keeps only what leads to `as_one_step`.
void trace_fetching(int threads, const std::function<void()>& body);

}  // namespace lanewise::inline LANEWISE_ABI::levels
