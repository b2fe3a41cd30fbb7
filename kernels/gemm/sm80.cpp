// The GEMM for every target. All warps load by cp.async, several steps ahead, and multiply by
// mma.sync. Each reads its next fragments from shared memory while it multiplies the last.

#include "gemm/block_scales.hpp"
#include "gemm/epilogue.hpp"
#include "gemm/groups.hpp"
#include "gemm/operands.hpp"

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {
namespace {

/// How a tile is divided: among warps, of up to 64 by 64 each, and into stages.
struct Sm80Plan {
  /// Whether the largest parts are halved, to leave registers for copies or for scaled sums.
  static bool is_crowded(const GemmConfig& config) {
    const GemmTuning& tuning = config.tuning;
    if (config.method.has_block_scales()) return tuning.tile_m == 64 && tuning.tile_n == 128;
    return (config.ragged || config.method.copies_operands()) && tuning.tile_m == 128 &&
           tuning.tile_n == 128;
  }

  explicit Sm80Plan(const GemmConfig& config)
      : warps_m(config.tuning.tile_m < 64 ? 1 : 2),
        warps_n(is_crowded(config) ? 4 : std::max(4 / warps_m, config.tuning.tile_n / 64)),
        mma_k(kit::mma_k(kit::TensorCores::mma_sync, config.dtype)),
        tile_k(config.tile_k()) {
    constexpr int least_stages = 3;
    constexpr std::int64_t most_stages = 6;
    const auto stages_that_fit = [&] {
      const std::int64_t bytes = stage_bytes(config.tuning, {.packing = config.method.packing}, 1) *
                                 tile_k / config.tile_k();
      return static_cast<int>(
          std::min(kit::shared_bytes_for_tiles(Target::sm_80) / bytes, most_stages));
    };
    if (stages_that_fit() < least_stages) tile_k /= 2;
    stages = stages_that_fit();
  }

  int warps_m;
  int warps_n;
  std::int64_t mma_k;
  std::int64_t tile_k;
  int stages = 0;
};

class Sm80Gemm {
 public:
  Sm80Gemm(const GemmConfig& config, const Sm80Plan& plan, Arguments& args)
      : config_(config),
        plan_(plan),
        own_{config.tuning.tile_m / plan.warps_m, config.columns() / plan.warps_n},
        matrices_(config, args,
                  {.vector = config.empty_sum ? 1 : elements_in(config.dtype, 16),
                   .ragged = config.ragged}),
        out_(declare_direct_output(config, args)),
        epilogue_(config, out_, args),
        groups_(config, out_, args),
        scales_(config, args),
        work_(groups_.work_of(groups_.schedule()[block::index()])),
        warp_m_(warp::index() & (plan.warps_m - 1)),
        warp_n_(warp::index() >> (plan.warps_m - 1)) {
    stages_.emplace_back("a", stage_layout(config.dtype, config.tuning.tile_m, config.a_axis));
    const DType sum_type = kit::accumulator_type(config.dtype);
    for (int i = 0; i < config.b_count(); ++i) {
      stages_.emplace_back("b", config.method.packing
                                    ? Operands::b_layout(config).repeated(plan.stages)
                                    : stage_layout(config.b_dtype.value_or(config.dtype),
                                                   config.columns(), config.b_axis));
      accumulators_.emplace_back(Tile::full(warp::mma_layout(own_), sum_type, 0));
      if (config.method.has_block_scales())
        totals_.emplace_back(Tile::full(warp::mma_layout(own_), f32, 0));
    }
  }

  void multiply() {
    const profile::Span span("multiply");
    const int ahead = plan_.stages - 1;
    if (groups_.gathers()) gathered_.emplace(groups_.rows_to_gather(work_));
    for (const Value k : range(ahead)) fetch(k, k);
    await_stage();
    std::vector<TileVar> carried;
    for (const Tile& fragment : fragments(constant(i32, 0), 0)) carried.emplace_back(fragment);
    Var stage(0);
    Var free_stage(ahead);
    const Value has_rows = work_.place.end_row ? *work_.place.end_row > 0 : constant(boolean, true);
    for (const Value k : range(where(has_rows, matrices_.steps(work_, plan_.tile_k), 0))) {
      const std::vector<Tile> factors = factors_of(k);
      std::vector<Tile> current(carried.begin(), carried.end());
      for (int step = 1; step < plan_.tile_k / plan_.mma_k; ++step) {
        std::vector<Tile> next = fragments(stage, step);
        // Steps past the end of K read nothing.
        if (step == 1) fetch(k + ahead, free_stage);
        add_products(current);
        current.swap(next);
      }
      // The barrier also frees this stage, all of whose fragments are now in registers.
      await_stage();
      free_stage = stage;
      stage = where(stage == ahead, 0, stage + 1);
      const std::vector<Tile> next = fragments(stage, 0);
      add_products(current);
      for (std::size_t i = 0; i < next.size(); ++i) carried[i] = next[i];
      for (std::size_t i = 0; i < totals_.size(); ++i) {
        totals_[i] = fma(accumulators_[i].get().to(f32), factors[i], totals_[i]);
        accumulators_[i] = 0;
      }
    }
    cp_async::wait();
  }

  /// A few rows at a time, so that the epilogue needs few registers.
  void store_results() const {
    const profile::Span span("epilogue");
    const Place first = work_.place.moved(warp_m_ * own_[0], warp_n_ * own_[1]);
    constexpr std::int64_t piece_rows = 16;
    for (std::int64_t row = 0; row < own_[0]; row += piece_rows) {
      std::vector<Tile> products;
      products.reserve(accumulators_.size());
      for (const TileVar& accumulator : totals_.empty() ? accumulators_ : totals_)
        products.push_back(accumulator.get().slice(0, row, piece_rows));
      const Place place = first.moved(row, 0);
      store(place.in(out_, products[0].shape()), epilogue_.apply(products, place));
    }
  }

 private:
  [[nodiscard]] SharedLayout stage_layout(DType type, std::int64_t rows, int axis) const {
    return SharedLayout::swizzled(type, {rows, plan_.tile_k}, axis).repeated(plan_.stages);
  }

  void fetch(const Value& k, const Value& stage) const {
    for (int i = 0; i <= config_.b_count(); ++i) {
      const SharedTensor to = stages_[static_cast<std::size_t>(i)][stage];
      const GlobalTensor from = matrices_.own_tile(i, work_, to.shape(), k);
      if (i == 0 && gathered_) {
        Groups::gather(to, matrices_.of(0, work_), *gathered_, k);
      } else if (i > 0 && config_.method.packing) {
        fetch_units(to, from);
      } else {
        cp_async::copy(
            to, from,
            copying_layout(to.shape(), i == 0 ? config_.a_axis : config_.b_axis, to.dtype()));
      }
    }
    cp_async::commit();
  }

  /// Their length is no multiple of the threads'.
  static void fetch_units(const SharedTensor& to, const GlobalTensor& from) {
    const Shape pair{1, 2};
    const std::int64_t across = to.shape()[1] / pair[1];
    for (const Value i : range(thread::index(), to.shape()[0] * across, block::threads())) {
      cp_async::copy(to.tile(pair, {i / across, i % across}),
                     from.window(pair, {i / across, i % across * pair[1]}),
                     TileLayout::coalesced(pair, 1, 2));
    }
  }

  /// For each B, if there are block scales.
  [[nodiscard]] std::vector<Tile> factors_of(const Value& k) const {
    const auto side = [](const Value& warp, std::int64_t own) {
      return BlockScales::Side{[=](std::int64_t) { return warp * own; }, own};
    };
    std::vector<Tile> all;
    all.reserve(totals_.size());
    for (int i = 0; i < std::ssize(totals_); ++i) {
      all.push_back(scales_.factors(warp::mma_layout(own_), false,
                                    {side(warp_m_, own_[0]), side(warp_n_, own_[1])},
                                    scales_.from_memory(work_, k * plan_.tile_k / scale_block, i)));
    }
    return all;
  }

  void await_stage() const {
    cp_async::wait(plan_.stages - 2);
    block::sync();
  }

  /// This warp's part of A and of each B, for one instruction's K.
  [[nodiscard]] std::vector<Tile> fragments(const Value& stage, int step) const {
    const Shape of_a{own_[0], plan_.mma_k};
    const Shape of_b{own_[1], plan_.mma_k};
    std::vector<Tile> all{load(stages_[0][stage].tile(of_a, {warp_m_, step}),
                               warp::mma_a_layout(of_a, config_.dtype))};
    for (std::size_t i = 1; i < stages_.size(); ++i) {
      all.push_back(config_.method.packing ? unpacked_weights(stage, step)
                                           : load(stages_[i][stage].tile(of_b, {warp_n_, step}),
                                                  warp::mma_b_layout(of_b, config_.dtype)));
    }
    // Unlike TMA, cp.async does not round.
    for (Tile& fragment : all) {
      if (config_.dtype == tf32)
        fragment = fragment.map([](const Value& x) { return x.bitcast(f32).to(tf32); });
    }
    return all;
  }

  /// A fragment of A is two of B.
  [[nodiscard]] Tile unpacked_weights(const Value& stage, int step) const {
    const std::int64_t count = own_[1] / kit::WeightPacking::unit_rows;
    std::vector<Tile> parts;
    parts.reserve(static_cast<std::size_t>(count));
    for (int i = 0; i < count; ++i)
      parts.push_back(unit_of(config_, stages_[1][stage], warp_n_ * count + i).weights(step));
    return concatenate(parts, 0).broadcast(
        warp::mma_b_layout({own_[1], plan_.mma_k}, config_.dtype));
  }

  void add_products(const std::vector<Tile>& fragments) {
    for (std::size_t i = 0; i < accumulators_.size(); ++i)
      accumulators_[i] = warp::mma(accumulators_[i], fragments[0], fragments[i + 1]);
  }

  const GemmConfig& config_;
  Sm80Plan plan_;
  /// Of this warp's part of the output.
  Shape own_;
  MatrixArguments matrices_;
  GlobalTensor out_;
  Epilogue epilogue_;
  Groups groups_;
  BlockScales scales_;
  Work work_;
  Value warp_m_;
  Value warp_n_;
  /// For A, and then for each B.
  std::vector<SharedTensor> stages_;
  std::vector<TileVar> accumulators_;
  /// With block scales, what the accumulators are added to after each step.
  std::vector<TileVar> totals_;
  std::optional<Tile> gathered_;
};

}  // namespace

std::int64_t sm80_piece_columns(const GemmConfig& config) {
  return config.columns() / Sm80Plan(config).warps_n;
}

Kernel sm80_kernel(const GemmConfig& config) {
  const Sm80Plan plan(config);
  const KernelOptions options{.target = config.target,
                              .threads = warp_threads * plan.warps_m * plan.warps_n};
  return trace(kernel_name(config), options, [&](Arguments& args) {
    Sm80Gemm gemm(config, plan, args);
    if (config.method.grouping == Grouping::none) grid::wait_for_previous();
    grid::allow_next();
    if (!config.empty_sum) gemm.multiply();
    gemm.store_results();
  });
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
