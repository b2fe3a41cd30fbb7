// A persistent, warp-specialised GEMM: one thread loads by TMA, and two warpgroups multiply. A
// finished tile waits in registers, rounded, and is stored between the first steps of the next, so
// the tensor cores hardly pause.

#include "gemm/epilogue.hpp"
#include "gemm/loader.hpp"
#include "gemm/sm90_product.hpp"
#include "gemm/staged_input.hpp"

#include <algorithm>
#include <optional>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {
namespace {

TileScheduler hopper_schedule(const GemmConfig& config, const Groups& groups) {
  const GemmTuning& tuning = config.tuning;
  const Value tiles_m = groups.tiles_m(false);
  const Value tiles_n = groups.tiles_n();
  return {tiles_m,
          tiles_n,
          {.band = band_tiles(tuning),
           .cluster_axis = tuning.cluster_axis,
           .batches = groups.batches(),
           .walks_along_n = walks_along_n<Operand>(tuning, tiles_n < tiles_m)}};
}

kit::GemmBudget hopper_budget(const GemmConfig& config) {
  const bool loads_inputs = std::ranges::any_of(config.inputs, [&](const InputKind& input) {
    return input.is_tensor && !config.is_staged(input);
  });
  kit::GemmBudget budget =
      budget_of(config.tuning, config.method, config.out_dtype, config.b_count(), loads_inputs);
  // Each further output needs a piece's worth of registers, and its addresses.
  const bool reads_matrix = std::ranges::any_of(config.inputs, [](const InputKind& input) {
    return input.is_tensor && input.varies_by_row && input.varies_by_column;
  });
  if (config.further_count > 0 && reads_matrix && budget.spare_registers < 128) {
    budget.holds = false;
    budget.spare_registers = 0;
    budget.overlapped_steps = 1;
  }
  return budget;
}

/// What the producer and the consumers share.
struct Sm90Gemm {
  const GemmConfig& config;
  kit::GemmBudget budget;
  Operands operands;
  GlobalTensor out;
  Epilogue epilogue;
  Groups groups;
  BlockScales scales;
  TileScheduler schedule = hopper_schedule(config, groups);
  Value splits = config.tuning.splits > 1 ? out.extent(0) / operands.matrices.batches()
                                          : constant(i32, 1);
  Value all_steps = max(operands.k_tiles(), budget.overlapped_steps);
  std::optional<StagedInput> staged{};

  [[nodiscard]] Operands::Steps steps_of(const Work& work) const {
    if (config.tuning.splits > 1) return operands.part_of_k(work.place.batch % splits, splits);
    return {constant(i32, 0), work.depth ? max(operands.matrices.steps(work, operands.tile_k),
                                               budget.overlapped_steps)
                                         : all_steps};
  }

  void produce() {
    // Finding a tile takes three divisions, so the first is found while the previous kernel ends.
    const TileIndex first = schedule.first();
    if (config.method.grouping == Grouping::none) {
      const Work work = groups.work_of(first, splits);
      if (config.loads_b_early) {
        when(role::elect() & (cluster::index() < schedule.count()),
             [&] { operands.load_bs_early(work, steps_of(work)); });
      } else if (!config.empty_sum) {
        when(role::elect(), [&] { operands.prefetch(work, steps_of(work).first); });
      }
      grid::wait_for_previous();
    }
    grid::allow_next();
    Loader::in_its_threads(config, [&] {
      Loader loader(config, operands, groups, scales);
      // Every other tile runs backwards along K, starting on what the L2 cache still holds.
      Var backwards(false);
      Var m(first.m), n(first.n), batch(first.batch);
      for (const Value order : range(cluster::index(), schedule.count(), grid::clusters())) {
        const TileIndex tile{m, n, batch};
        const Work work = groups.work_of(tile, splits);
        const auto prefetch_input = [&](const Value& steps_left) {
          if (staged) staged->prefetch(tile, steps_left);
        };
        if (!config.empty_sum) loader.load(work, steps_of(work), backwards, prefetch_input);
        if (!config.batch_invariant) backwards = !backwards;
        if (staged) {
          staged->load(tile);
          loader.forget_zeros();
        }
        const TileIndex next = schedule[order + grid::clusters()];
        m = next.m;
        n = next.n;
        batch = next.batch;
      }
      // Helpers must outlive their copies.
      if (config.tuning.cluster > 1 || config.method.has_helpers()) operands.pipeline.drain();
    });
  }

  void consume() {
    const bool ping_pong = budget.tile.ping_pong;
    const Value group = role::warpgroup_index();
    kit::GemmOutput output(
        budget, out, {.by_tma = config.stores_by_tma, .has_end_rows = config.method.groups_rows()});
    epilogue.write_through(output);
    std::optional<Turns> turns;
    if (ping_pong) {
      turns.emplace("main loop");
      operands.pipeline.skip(group * all_steps);
    }
    if (config.method.grouping == Grouping::none) grid::wait_for_previous();
    for (const TileIndex tile : ping_pong ? schedule.share(group, 2) : schedule.tiles()) {
      const Work work = groups.work_of(tile, splits);
      // The epilogue's inputs load into the registers that storing the last tile frees, or else
      // into those that the main loop does.
      const Place place = output.part_of(work.place);
      std::vector<Epilogue::Loaded> loaded(static_cast<std::size_t>(budget.pieces()));
      const auto load_inputs = [&](int first, int past, int registers) {
        for (int i = first; i < past; ++i) {
          epilogue.load_ahead(loaded[static_cast<std::size_t>(i)], output.place_of(place, i),
                              output.piece_layout(i), registers / budget.pieces());
        }
      };
      const auto during_step = [&](int step) {
        output.store_held(step);
        load_inputs(budget.first_piece(step), budget.first_piece(step + 1), budget.spare_registers);
      };
      const Tile product =
          multiply(ping_pong ? constant(i32, 0) : group, steps_of(work).count, turns, during_step);
      const profile::Span span("epilogue");
      if (budget.tile.loop_registers > 0)
        load_inputs(0, budget.pieces(), budget.tile.loop_registers + 16);
      output.write_part(product, place, [&](const auto& products, const Place& at, int piece) {
        Epilogue::Loaded& inputs = loaded[static_cast<std::size_t>(piece)];
        if (staged) inputs[epilogue.stageable()].emplace(staged->read(output, piece));
        return epilogue.apply(products, at, inputs);
      });
    }
    const profile::Span span("last stores");
    output.finish();
  }

  /// A warpgroup's `part` of one tile. With `turns`, the other warpgroup has the next tile.
  Tile multiply(const Value& part, const Value& steps, const std::optional<Turns>& turns,
                const std::function<void(int)>& during_step) {
    const Shape shape = budget.accumulator_shape();
    if (config.empty_sum) {
      for (int step = 0; step < budget.overlapped_steps; ++step) during_step(step);
      return Tile::full(warpgroup::mma_layout(shape), f32, 0);
    }
    if (turns) turns->take();
    const profile::Span span("multiply");
    kit::MainLoopOptions overlap{.overlapped_steps = budget.overlapped_steps,
                                 .during_step = during_step};
    if (turns) overlap.during_last_step = [&] { turns->pass(); };
    const Tile result = Sm90Product(config, operands, scales, shape, part).multiply(steps, overlap);
    if (turns) operands.pipeline.skip(steps);
    return result;
  }
};

}  // namespace

std::int64_t sm90_piece_columns(const GemmConfig& config) {
  return hopper_budget(config).piece_columns;
}

Kernel sm90_kernel(const GemmConfig& config) {
  const bool ping_pong = config.tuning.schedule == GemmSchedule::ping_pong;
  const kit::GemmBudget budget = hopper_budget(config);
  const PipelineOptions pipeline{
      .stages = budget.stages,
      .consumer_warps = ping_pong ? 4 : 8,
      .multicast = true,
      .read_by = Reader::wgmma,
      .helping_threads = config.method.has_helpers() ? warpgroup_threads : 0};
  const KernelOptions options{
      .threads = 3 * warpgroup_threads, .cluster = config.tuning.cluster, .allow_advisories = true};
  return trace(kernel_name(config), options, [&](Arguments& args) {
    Sm90Gemm gemm{.config = config,
                  .budget = budget,
                  .operands = Operands(config, args, pipeline),
                  .out = declare_output(config, args),
                  .epilogue = Epilogue(config, gemm.out, args),
                  .groups = Groups(config, gemm.out, args),
                  .scales = BlockScales(config, args)};
    gemm.scales.add_to(budget.stages);
    if (config.strips().steps > 0) {
      gemm.staged.emplace(config, budget, gemm.operands,
                          gemm.epilogue.tensor(gemm.epilogue.stageable()));
    }
    // For the addresses of the rows that each thread gathers.
    const int lent = gemm.groups.gathers() ? 8 : 0;
    block::specialize({{.warps = 4,
                        .registers = kit::producer_registers + 2 * lent,
                        .body = [&] { gemm.produce(); },
                        .name = "loader"},
                       {.warps = 8,
                        .registers = kit::consumer_registers - lent,
                        .body = [&] { gemm.consume(); },
                        .name = "multiplier"}},
                      {.sync_cluster_at_end = false});
  });
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
