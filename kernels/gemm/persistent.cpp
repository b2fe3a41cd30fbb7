// A persistent, warp-specialised GEMM: one thread loads by TMA, and two warpgroups multiply. A
// finished tile waits in registers, rounded, and is stored between the first steps of the next, so
// the tensor cores hardly pause.

#include "gemm/operands.hpp"
#include "gemm/output.hpp"
#include "gemm/tuning.hpp"

#include <optional>

namespace lanewise::kernels {
namespace {

/// The kernel's arguments and shared state, and its two roles.
class PersistentGemm {
 public:
  PersistentGemm(const GemmConfig& config, Arguments& args)
      : config_(config),
        tuning_(config.tuning),
        ping_pong_(tuning_.schedule == GemmSchedule::ping_pong),
        plan_(config),
        operands_(config, args,
                  {.stages = plan_.stages,
                   .consumer_warps = ping_pong_ ? 4 : 8,
                   .multicast = true,
                   .read_by = Reader::wgmma}),
        out_(args.tensor("out", config.out_dtype, 3, output_options(config))),
        epilogue_(config, args),
        k_tiles_(max(operands_.k_tiles(), plan_.busy_steps())),
        schedule_(schedule_for(config, out_)) {}

  void fetch() {
    if (config_.empty_sum) return;
    when(role::elect(), [&] { operands_.prefetch(schedule_.first(), constant(i32, 0)); });
    grid::wait_for_previous();
    grid::allow_next();
    when(role::elect(), [&] {
      // Every other tile runs backwards along K, starting on what the L2 cache still holds.
      Var backwards(false);
      for (const TileIndex tile : schedule_.tiles()) {
        const profile::Span span("load");
        const auto step = [&](const Value& k) { return where(backwards, k_tiles_ - 1 - k, k); };
        operands_.fetch(tile, range(k_tiles_).map(step));
        backwards = !backwards;
      }
      if (tuning_.cluster > 1) operands_.pipeline.drain();
    });
  }

  void multiply() {
    const Value group = role::warpgroup_index();
    const Value part = ping_pong_ ? constant(i32, 0) : group;
    Output output(plan_, out_, epilogue_);
    if (ping_pong_) {
      turns_.emplace("main loop");
      operands_.pipeline.skip(group * k_tiles_);
    }
    grid::wait_for_previous();
    for (const TileIndex tile : ping_pong_ ? schedule_.share(group, 2) : schedule_.tiles()) {
      const Place place{tile.batch, tile.m * tuning_.tile_m + part * plan_.rows,
                        tile.n * config_.columns()};
      const Tile sums = product(part, place, output);
      const profile::Span span("epilogue");
      output.write(sums, place);
    }
    const profile::Span span("last stores");
    output.finish();
  }

 private:
  Tile product(const Value& part, const Place& place, Output& output) {
    if (config_.empty_sum) {
      for (int k = 0; k < plan_.busy_steps(); ++k) output.after_step(k, place);
      return Tile::full(warpgroup::mma_layout({plan_.rows, tuning_.tile_n}), f32, 0);
    }
    if (ping_pong_) turns_->take();
    const profile::Span span("multiply");
    Product sums(operands_, plan_.rows, part);
    for (int k = 0; k < plan_.busy_steps(); ++k) {
      if (k > 0) sums.step();
      output.after_step(k, place);
    }
    for ([[maybe_unused]] const Value k : range(plan_.busy_steps(), k_tiles_)) sums.step();
    if (ping_pong_) turns_->pass();
    const Tile result = sums.finish();
    if (ping_pong_) operands_.pipeline.skip(k_tiles_);
    return result;
  }

  const GemmConfig& config_;
  GemmTuning tuning_;
  bool ping_pong_;
  OutputPlan plan_;
  Operands operands_;
  GlobalTensor out_;
  Epilogue epilogue_;
  Value k_tiles_;
  TileScheduler schedule_;
  std::optional<Turns> turns_;
};

}  // namespace

Kernel persistent_gemm_kernel(const GemmConfig& config) {
  const KernelOptions options{
      .threads = 384, .cluster = config.tuning.cluster, .allow_advisories = true};
  return trace(kernel_name(config), options, [&](Arguments& args) {
    PersistentGemm gemm(config, args);
    block::specialize(
        {{.warps = 4, .registers = 40, .body = [&] { gemm.fetch(); }, .name = "loader"},
         {.warps = 8, .registers = 232, .body = [&] { gemm.multiply(); }, .name = "multiplier"}},
        {.sync_cluster_at_end = false});
  });
}

}  // namespace lanewise::kernels
