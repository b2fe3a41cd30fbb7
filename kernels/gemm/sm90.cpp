// A persistent, warp-specialised GEMM: one thread loads by TMA, and two warpgroups multiply. A
// finished tile waits in registers, rounded, and is stored between the first steps of the next, so
// the tensor cores hardly pause.

#include "gemm/epilogue.hpp"
#include "gemm/loader.hpp"
#include "gemm/staged_input.hpp"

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
  std::optional<StagedInput> staged{};

  void produce() {
    if (!config.empty_sum)
      when(role::elect(), [&] { operands.prefetch(schedule.first(), constant(i32, 0)); });
    grid::wait_for_previous();
    grid::allow_next();
    if (!config.empty_sum) when(role::elect(), [&] { load_operands(); });
    if (!staged) return;
    when((role::warp_index() == 1) & warp::elect(), [&] {
      for (const TileIndex tile : schedule.tiles()) staged->load(tile);
    });
  }

  void load_operands() {
    Loader loader(config, operands);
    // Every other tile runs backwards along K, starting on what the L2 cache still holds.
    Var backwards(false);
    for (const TileIndex tile : schedule.tiles()) {
      const profile::Span span("load");
      loader.start(tile);
      for (const Value step : range(steps))
        loader.load(tile, where(backwards, steps - 1 - step, step));
      if (!config.batch_invariant) backwards = !backwards;
    }
    if (config.tuning.cluster > 1) operands.pipeline.drain();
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
          loaded.push_back(epilogue.load_ahead(output.place_of(place, i), output.piece_layout(i),
                                               budget.spare_registers / budget.pieces()));
      };
      const Tile product = multiply(ping_pong ? constant(i32, 0) : group, turns, during_step);
      const profile::Span span("epilogue");
      if (staged) staged->wait();
      output.write(product, tile, [&](const auto& products, const Place& at, int piece) {
        Epilogue::Loaded& inputs = loaded[static_cast<std::size_t>(piece)];
        if (staged) {
          const Value zero = constant(i32, 0);
          const Place within = output.place_of(output.place_of({zero, zero, zero}), piece);
          inputs[static_cast<std::size_t>(config.staged_input())].emplace(
              staged->read(within, output.piece_layout(piece)));
          if (piece == budget.pieces() - 1) staged->release();
        }
        return epilogue.apply(products, at, inputs);
      });
    }
    const profile::Span span("last stores");
    output.finish();
  }

  /// A warpgroup's `part` of one tile. With `turns`, the other warpgroup has the next tile.
  Tile multiply(const Value& part, const std::optional<Turns>& turns,
                const std::function<void(int)>& during_step) {
    const Shape shape = budget.accumulator_shape();
    if (config.empty_sum) {
      for (int step = 0; step < budget.overlapped_steps; ++step) during_step(step);
      return Tile::full(warpgroup::mma_layout(shape), f32, 0);
    }
    if (turns) turns->take();
    const profile::Span span("multiply");
    Accumulator accumulator(shape);
    const auto product = [&](const Value& stage, bool accumulate) {
      if (budget.tile.swapped) {
        warpgroup::mma(accumulator, own_weights(stage, part), operands.a[stage],
                       {.accumulate = accumulate});
      } else {
        warpgroup::mma(accumulator, operands.a[stage].tile({shape[0], operands.tile_k}, {part, 0}),
                       operands.b[stage], {.accumulate = accumulate});
      }
    };
    kit::MainLoopOptions overlap{.overlapped_steps = budget.overlapped_steps,
                                 .during_step = during_step};
    if (turns) overlap.during_last_step = [&] { turns->pass(); };
    const Tile result = kit::main_loop(operands.pipeline, accumulator, steps, product, overlap);
    if (turns) operands.pipeline.skip(steps);
    return result;
  }

  /// The same rows of each B, as one operand.
  [[nodiscard]] SharedTensor own_weights(const Value& stage, const Value& part) const {
    const SharedTensor all = operands.b[stage];
    SharedLayout own = all.layout();
    const Layout rows({budget.columns, config.b_count()}, {1, config.columns()});
    own.layout = Layout::of_modes({composition(own.layout.mode(0), rows), own.layout.mode(1)});
    return relaid(all.tile({budget.columns, operands.tile_k}, {part, 0}), own);
  }
};

}  // namespace

Kernel sm90_kernel(const GemmConfig& config) {
  const bool ping_pong = config.tuning.schedule == GemmSchedule::ping_pong;
  const int staged = config.staged_input();
  kit::GemmTile tile = tile_of(
      config.tuning, config.out_dtype, config.b_count(),
      staged < 0 ? 0 : byte_width(config.inputs.at(static_cast<std::size_t>(staged)).dtype));
  tile.loads_inputs =
      std::ranges::count_if(config.inputs, &InputKind::is_tensor) > (staged < 0 ? 0 : 1);
  const kit::GemmBudget budget(tile);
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
    if (staged >= 0) gemm.staged.emplace(config, gemm.epilogue.tensor(staged));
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
