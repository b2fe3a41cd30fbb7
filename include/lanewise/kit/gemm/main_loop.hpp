#pragma once

#include <lanewise/dsl/pipeline.hpp>
#include <lanewise/dsl/sm90/wgmma.hpp>
#include <lanewise/dsl/tile_math.hpp>

#include <functional>
#include <optional>
#include <vector>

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

/// A product whose sums leave the tensor cores after every stage.
struct Promotion {
  /// Of a warpgroup's sums, and of what it multiplies at once. They differ along at most one axis.
  Shape whole;
  Shape part;
  /// What the tensor cores add in.
  DType accumulator = f32;
  /// Starts the wgmma that overwrites `sums` with one stage's product for part number `index`.
  std::function<void(Accumulator& sums, const Value& stage, int index)> product;
  /// If set, it gives what those sums are to be multiplied by. It may read the stage.
  std::function<Tile(const Value& stage, int index)> scales{};
};

/// As `main_loop`, but it adds the stages' products in f32 registers of its own, as FP8 needs for
/// accuracy and block scales need in any case. The tensor cores wait meanwhile, unless another
/// warpgroup has work for them.
inline Tile promoting_loop(Pipeline& pipeline, const Promotion& promotion, const Operand& steps,
                           const MainLoopOptions& options = {}, CallSite site = {}) {
  detail::at(site);
  const int axis = promotion.whole[0] == promotion.part[0] ? 1 : 0;
  const auto parts = static_cast<int>(detail::element_count(promotion.whole) /
                                      detail::element_count(promotion.part));
  Accumulator sums(promotion.part, promotion.accumulator);
  std::vector<TileVar> totals;
  pipeline.await_next(site);
  const auto step = [&](const Operand& has_next, const std::function<void()>& meanwhile) {
    const Value stage = pipeline.take_next(site);
    for (int i = 0; i < parts; ++i) {
      promotion.product(sums, stage, i);
      if (i == 0 && meanwhile) meanwhile();
      std::optional<Tile> scales;
      if (promotion.scales) scales.emplace(promotion.scales(stage, i));
      // Once the sums have come, each instruction before the next product delays the tensor cores.
      if (i == parts - 1) when(has_next, [&] { pipeline.await_next(site); });
      const Tile added = sums.wait(0, site).to(f32);
      if (i == parts - 1) {
        if (scales) warp::sync();
        pipeline.release(site);
      }
      if (std::ssize(totals) < parts) {
        totals.emplace_back(scales ? added * *scales : added);
      } else {
        TileVar& total = totals[static_cast<std::size_t>(i)];
        total = scales ? fma(added, *scales, total) : added + total;
      }
      detail::pin(totals[static_cast<std::size_t>(i)]);
    }
  };
  for (int first = 0; first < options.overlapped_steps; ++first) {
    step(first + 1 < options.overlapped_steps ? Operand(true)
                                              : Operand(steps.value(i32) > first + 1),
         [&] {
           if (options.during_step) options.during_step(first);
         });
  }
  for (const Value rest : range(options.overlapped_steps, steps)) step(rest + 1 < steps, {});
  if (options.during_last_step) options.during_last_step();
  return concatenate(std::vector<Tile>(totals.begin(), totals.end()), axis)
      .broadcast(warpgroup::mma_layout(promotion.whole));
}

}  // namespace lanewise::inline LANEWISE_ABI::kit
