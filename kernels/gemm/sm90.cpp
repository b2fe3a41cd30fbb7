// A persistent, warp-specialised GEMM: one thread loads by TMA, and two warpgroups multiply. A
// finished tile waits in registers, rounded, and is stored between the first steps of the next, so
// the tensor cores hardly pause.

#include "gemm/epilogue.hpp"
#include "gemm/operands.hpp"

#include <algorithm>
#include <optional>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {
namespace {

/// What the producer and the consumers share.
struct Sm90Gemm {
  const GemmConfig& config;
  kit::GemmBudget budget;
  Operands operands;
  GlobalTensor out;
  Epilogue epilogue;
  Value steps = max(operands.k_tiles(), budget.overlapped_steps);
  TileScheduler schedule = schedule_for(config, out);

  void produce() {
    if (config.empty_sum) return;
    when(role::elect(), [&] { operands.prefetch(schedule.first(), constant(i32, 0)); });
    grid::wait_for_previous();
    grid::allow_next();
    when(role::elect(), [&] {
      // Every other tile runs backwards along K, starting on what the L2 cache still holds.
      Var backwards(false);
      for (const TileIndex tile : schedule.tiles()) {
        const profile::Span span("load");
        for (const Value step : range(steps)) {
          const Value k = where(backwards, steps - 1 - step, step);
          operands.pipeline.produce([&](const Pipeline::Stage& stage) {
            for (int i = 0; i < config.b_count(); ++i) {
              const SharedTensor b = operands.b_part(stage.index, i);
              tma::load(b, operands.b_source(i, tile, k), stage.full, operands.b_options);
            }
            const GlobalTensor a = operands.a_source(tile, k);
            tma::load(operands.a[stage.index], a, stage.full, operands.a_options);
          });
        }
        if (!config.batch_invariant) backwards = !backwards;
      }
      if (config.tuning.cluster > 1) operands.pipeline.drain();
    });
  }

  void consume() {
    const bool ping_pong = budget.tile.ping_pong;
    const Value group = role::warpgroup_index();
    kit::GemmOutput output(budget, out, {.by_tma = config.stores_by_tma});
    std::optional<Turns> turns;
    if (ping_pong) {
      turns.emplace("main loop");
      operands.pipeline.skip(group * steps);
    }
    grid::wait_for_previous();
    for (const TileIndex tile : ping_pong ? schedule.share(group, 2) : schedule.tiles()) {
      // The epilogue's inputs load into the registers that storing the last tile frees.
      const Place place = output.place_of(tile);
      std::vector<Epilogue::Loaded> loaded;
      const auto during_step = [&](int step) {
        output.store_held(step);
        for (int i = budget.first_piece(step); i < budget.first_piece(step + 1); ++i)
          loaded.push_back(epilogue.load_ahead(output.place_of(place, i), output.piece_layout(),
                                               budget.spare_registers / budget.pieces()));
      };
      const Tile product = multiply(ping_pong ? constant(i32, 0) : group, turns, during_step);
      const profile::Span span("epilogue");
      output.write(product, tile, [&](const auto& products, const Place& at, int piece) {
        return epilogue.apply(products, at, loaded[static_cast<std::size_t>(piece)]);
      });
    }
    const profile::Span span("last stores");
    output.finish();
  }

  /// One tile's rows number `part`. With `turns`, the other warpgroup has the next tile.
  Tile multiply(const Value& part, const std::optional<Turns>& turns,
                const std::function<void(int)>& during_step) {
    const Shape shape{budget.rows, budget.tile.n};
    if (config.empty_sum) {
      for (int step = 0; step < budget.overlapped_steps; ++step) during_step(step);
      return Tile::full(warpgroup::mma_layout(shape), f32, 0);
    }
    if (turns) turns->take();
    const profile::Span span("multiply");
    Accumulator accumulator(shape);
    const auto product = [&](const Value& stage, bool accumulate) {
      const SharedTensor b = operands.b[stage];
      const SharedTensor a = operands.a[stage].tile({budget.rows, operands.tile_k}, {part, 0});
      warpgroup::mma(accumulator, a, b, {.accumulate = accumulate});
    };
    kit::MainLoopOptions overlap{.overlapped_steps = budget.overlapped_steps,
                                 .during_step = during_step};
    if (turns) overlap.during_last_step = [&] { turns->pass(); };
    const Tile result = kit::main_loop(operands.pipeline, accumulator, steps, product, overlap);
    if (turns) operands.pipeline.skip(steps);
    return result;
  }
};

}  // namespace

Kernel sm90_kernel(const GemmConfig& config) {
  const bool ping_pong = config.tuning.schedule == GemmSchedule::ping_pong;
  const kit::GemmBudget budget(
      {.m = config.tuning.tile_m,
       .n = config.tuning.tile_n,
       .out_dtype = config.out_dtype,
       .ping_pong = ping_pong,
       .products = config.b_count(),
       .loads_inputs = std::ranges::any_of(config.inputs, &InputKind::is_tensor)});
  const PipelineOptions pipeline{.stages = budget.stages,
                                 .consumer_warps = ping_pong ? 4 : 8,
                                 .multicast = true,
                                 .read_by = Reader::wgmma};
  const KernelOptions options{
      .threads = 3 * warpgroup_threads, .cluster = config.tuning.cluster, .allow_advisories = true};
  return trace(kernel_name(config), options, [&](Arguments& args) {
    Sm90Gemm gemm{.config = config,
                  .budget = budget,
                  .operands = Operands(config, args, pipeline),
                  .out = declare_output(config, args),
                  .epilogue = Epilogue(config, gemm.out, args)};
    block::specialize({{.warps = 4,
                        .registers = kit::producer_registers,
                        .body = [&] { gemm.produce(); },
                        .name = "loader"},
                       {.warps = 8,
                        .registers = kit::consumer_registers,
                        .body = [&] { gemm.consume(); },
                        .name = "multiplier"}},
                      {.sync_cluster_at_end = false});
  });
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
