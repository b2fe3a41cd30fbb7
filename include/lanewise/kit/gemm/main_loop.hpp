#pragma once

#include <lanewise/dsl/pipeline.hpp>
#include <lanewise/dsl/sm90/wgmma.hpp>

#include <functional>

namespace lanewise::inline LANEWISE_ABI::kit {

/// Starts the wgmma for one stage. `accumulate` is false for a tile's first.
using StageProduct = std::function<void(const Value& stage, bool accumulate)>;

struct MainLoopOptions {
  /// This many steps are unrolled, and taken whatever `steps` is; the producer must fill them too.
  int overlapped_steps = 1;
  /// Runs after each of those has started, while the tensor cores are busy with it.
  std::function<void(int step)> during_step{};
  /// Runs once the last step has started.
  std::function<void()> during_last_step{};
};

/// A warpgroup's product over the pipeline's next `steps` stages, at least one. A stage is released
/// only once the next has started, so the tensor cores never wait for the warpgroup.
inline Tile main_loop(Pipeline& pipeline, Accumulator& accumulator, const Operand& steps,
                      const StageProduct& product, const MainLoopOptions& options = {},
                      CallSite site = {}) {
  detail::at(site);
  if (options.overlapped_steps < 1)
    detail::trace_error("a main loop overlaps at least 1 step, not ", options.overlapped_steps);
  const auto next_step = [&] {
    product(pipeline.wait(site), true);
    warpgroup::wait(1, site);
    pipeline.release(site);
  };
  product(pipeline.wait(site), false);
  for (int step = 0; step < options.overlapped_steps; ++step) {
    if (step > 0) next_step();
    if (options.during_step) options.during_step(step);
  }
  for ([[maybe_unused]] const Value step : range(options.overlapped_steps, steps)) next_step();
  if (options.during_last_step) options.during_last_step();
  const Tile result = accumulator.wait(0, site);
  pipeline.release(site);
  return result;
}

}  // namespace lanewise::inline LANEWISE_ABI::kit
