// A GEMM for outputs with too few tiles to fill the GPU. The blocks of a cluster each take a part
// of K, and join their sums through shared memory. With `splits`, several clusters share a tile,
// and the output has a batch for each of them.

#include "gemm/cluster_sum.hpp"
#include "gemm/epilogue.hpp"
#include "gemm/loader.hpp"
#include "gemm/sm90_product.hpp"

#include <optional>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {
namespace {

/// A buffer for each part that a block finishes, if those are large enough to gain from TMA and
/// have room in the stages that the inboxes leave alone.
std::optional<SharedLayout> output_buffers(const GemmConfig& config, const SplitBudget& budget) {
  constexpr std::int64_t least_columns = 24;
  const GemmTuning& tuning = config.tuning;
  const std::int64_t columns = budget.part_columns;
  if (!config.stores_by_tma || columns < least_columns || bit_width(config.out_dtype) < 16 ||
      config.method.packing)
    return std::nullopt;
  const Shape shape = tuning.swapped ? Shape{columns, SplitBudget::warp_rows}
                                     : Shape{SplitBudget::warp_rows, columns};
  // Odd widths would take many narrow panels, and hardly conflict without a swizzle.
  const bool swizzles = tuning.swapped || columns % 32 == 0;
  SharedLayout buffers = (swizzles ? SharedLayout::swizzled(config.out_dtype, shape)
                                   : SharedLayout::row_major(config.out_dtype, shape))
                             .repeated(budget.inboxes);
  const bool in_a = (tuning.cluster == 1) == tuning.swapped;
  const SharedLayout stage = SharedLayout::swizzled(
      config.dtype, {in_a ? tuning.tile_m : tuning.tile_n, kit::stage_k(config.dtype)},
      in_a ? config.a_axis : config.b_axis);
  if (buffers.bytes() > stage.bytes() * budget.stages || buffers.alignment() > stage.alignment())
    return std::nullopt;
  return buffers;
}

void store_by_tma(const GlobalTensor& to, const Tile& tile, const SharedTensor& buffer) {
  store(buffer, tile);
  fence_async_shared();
  warp::sync();
  when(warp::elect(), [&] {
    tma::store(to, buffer);
    tma::commit();
    tma::wait_read();
  });
}

TileIndex own_tile(const GemmTuning& tuning, const Groups& groups) {
  const Value tiles_m = groups.tiles_m(true);
  const Value tiles_n = groups.tiles_n();
  const Value order = cluster::index();
  const Value along_n = walks_along_n<Operand>(tuning, tiles_n < tiles_m).value(boolean);
  const Value width = where(along_n, tiles_n, tiles_m);
  const Value batch = order / (tiles_m * tiles_n);
  const Value slow = (order - batch * (tiles_m * tiles_n)) / width;
  const Value fast = order % width;
  return {where(along_n, slow, fast), where(along_n, fast, slow), batch};
}

/// A warp's part of the output.
Place own_place(const GemmTuning& tuning, const SplitBudget& budget, const ClusterSum& sum,
                const Place& tile) {
  // In the accumulator's rows and columns.
  const Value down = SplitBudget::warp_rows * role::warp_index();
  const Value across = sum.own_part() * budget.part_columns;
  // A warp with no part must not read another's inputs, which may also be its output.
  return {where(sum.own_part() < budget.parts, tile.batch, -1),
          tile.row + (tuning.swapped ? across : down),
          tile.column + (tuning.swapped ? down : across)};
}

/// What the loader does while the previous kernel ends.
void start_early(const GemmConfig& config, const Operands& operands, const Work& work,
                 const Operands::Steps& steps) {
  // Unpacking is slower than loading, so that would only take bandwidth from the previous kernel.
  if (config.method.packing) return;
  when(role::elect(), [&] {
    operands.matrices.in_its_part(work, [&](const Work& own) {
      config.loads_b_early ? operands.load_bs_early(own, steps)
                           : operands.prefetch(own, steps.first);
    });
  });
}

}  // namespace

std::int64_t sm90_split_k_piece_columns(const GemmConfig& config) {
  return SplitBudget(config.tuning, config.method, config.b_count()).part_columns;
}

Kernel sm90_split_k_kernel(const GemmConfig& config) {
  const GemmTuning tuning = config.tuning;
  const SplitBudget budget(tuning, config.method, config.b_count());
  const std::optional<SharedLayout> buffers = output_buffers(config, budget);
  constexpr int input_registers = 48;
  const KernelOptions options{.threads = warp_threads * (budget.warps + 1),
                              .cluster = tuning.cluster,
                              .allow_advisories = true};

  return trace(kernel_name(config), options, [&](Arguments& args) {
    Operands operands(config, args,
                      {.stages = budget.stages,
                       .consumer_warps = budget.warps,
                       .read_by = Reader::wgmma,
                       .helping_threads = config.method.has_helpers() ? warp_threads : 0});
    const GlobalTensor out =
        buffers ? declare_output(config, args) : declare_direct_output(config, args);
    const Epilogue epilogue(config, out, args);
    const Groups groups(config, out, args);
    BlockScales scales(config, args);
    scales.add_to(budget.stages);
    const Value splits =
        tuning.splits > 1 ? out.extent(0) / operands.matrices.batches() : constant(i32, 1);
    // As the tensor cores take them.
    const SharedTensor& tall = tuning.swapped ? operands.b : operands.a;
    const SharedTensor& wide = tuning.swapped ? operands.a : operands.b;
    const ClusterSum sum(budget, config.b_count(), wide,
                         config.method.promotes ? f32 : kit::accumulator_type(config.dtype));

    const TileIndex tile = own_tile(tuning, groups);
    const Value& out_batch = tile.batch;
    const Work work = groups.work_of(tile, splits);
    const Operands::Steps steps = operands.part_of_k(
        out_batch % splits * tuning.cluster + cluster::rank(), splits * tuning.cluster);

    const auto produce = [&] {
      start_early(config, operands, work, steps);
      grid::wait_for_previous();
      grid::allow_next();
      Loader::in_its_threads(config, [&] {
        operands.matrices.in_its_part(work, [&](const Work& own) {
          Loader(config, operands, groups, scales).load(own, steps, constant(boolean, false));
        });
      });
      // Helpers must outlive their copies.
      if (config.method.has_helpers()) operands.pipeline.drain();
    };

    const auto consume = [&] {
      const Place place =
          own_place(tuning, budget, sum, {out_batch, work.place.row, work.place.column});
      const TileLayout layout = tuning.swapped ? sum.layout().transposed() : sum.layout();
      grid::wait_for_previous();
      Epilogue::Loaded loaded;
      epilogue.load_ahead(loaded, place, layout, input_registers);

      std::optional<profile::Span> span(std::in_place, "multiply");
      const Tile partial =
          Sm90Product(config, operands, scales, {warpgroup::mma_rows, mma_n(tuning)},
                      role::warpgroup_index())
              .multiply(steps.count);

      span.emplace("join");
      // No product still reads the stages that the output is to overwrite.
      if (buffers && !budget.reuses_stages) role::sync();
      const Value has_work =
          tuning.swapped ? place.column < out.extent(2) : place.row < out.extent(1);
      sum.join(partial, has_work, [&](std::vector<Tile> products) {
        if (tuning.swapped) products = {products[0].transposed()};
        const GlobalTensor to = place.in(out, layout.shape());
        const Tile result = epilogue.apply(products, place, loaded);
        if (!buffers) return store(to, result);
        store_by_tma(to, result,
                     relaid(tuning.cluster == 1 ? wide : tall, *buffers)[sum.own_inbox()]);
      });
    };

    // A block waits for all that is sent to it, so none exits too soon.
    block::specialize({{.warps = budget.warps, .body = consume, .name = "multiplier"},
                       {.warps = 1, .body = produce, .name = "loader"}},
                      {.sync_cluster_at_end = false});
  });
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
