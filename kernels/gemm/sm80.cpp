// The GEMM for every target. All warps load by cp.async, several steps ahead, and multiply by
// mma.sync. Each reads its next fragments from shared memory while it multiplies the last.

#include "gemm/arguments.hpp"
#include "gemm/epilogue.hpp"

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {
namespace {

/// How a tile is divided: among warps, of up to 64 by 64 each, and into stages.
struct Sm80Plan {
  /// Ragged copies need registers, so there the largest parts are halved where that is possible.
  Sm80Plan(const GemmTuning& tuning, DType dtype, bool ragged)
      : warps_m(tuning.tile_m < 64 ? 1 : 2),
        warps_n(ragged && tuning.tile_m == 128 && tuning.tile_n == 128
                    ? 4
                    : std::max(4 / warps_m, tuning.tile_n / 64)),
        mma_k(kit::mma_k(kit::TensorCores::mma_sync, dtype)),
        vector(16 / byte_width(dtype)),
        tile_k(kit::stage_k(dtype)) {
    constexpr int least_stages = 3;
    constexpr std::int64_t most_stages = 6;
    const auto stages_that_fit = [&] {
      const std::int64_t bytes = bytes_of(dtype, (tuning.tile_m + tuning.tile_n) * tile_k);
      return static_cast<int>(
          std::min(kit::shared_bytes_for_tiles(Target::sm_80) / bytes, most_stages));
    };
    if (stages_that_fit() < least_stages) tile_k /= 2;
    stages = stages_that_fit();
  }

  int warps_m;
  int warps_n;
  std::int64_t mma_k;
  /// The elements that one cp.async copies.
  int vector;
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
                  {.vector = config.empty_sum ? 1 : plan.vector, .ragged = config.ragged}),
        out_(declare_direct_output(config, args)),
        epilogue_(config, out_, args),
        tile_(schedule_for(config, out_)[block::index()]),
        warp_m_(warp::index() & (plan.warps_m - 1)),
        warp_n_(warp::index() >> (plan.warps_m - 1)) {
    stages_.emplace_back("a", stage_layout(config.tuning.tile_m, config.a_axis));
    for (int i = 0; i < config.b_count(); ++i) {
      stages_.emplace_back("b", stage_layout(config.columns(), config.b_axis));
      accumulators_.emplace_back(Tile::full(warp::mma_layout(own_), f32, 0));
    }
  }

  void multiply() {
    const profile::Span span("multiply");
    const int ahead = plan_.stages - 1;
    for (const Value k : range(ahead)) fetch(k, k);
    await_stage();
    std::vector<TileVar> carried;
    for (const Tile& fragment : fragments(constant(i32, 0), 0)) carried.emplace_back(fragment);
    Var stage(0);
    Var free_stage(ahead);
    for (const Value k : range(ceil_div(matrices_.k_extent(), plan_.tile_k))) {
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
    }
    cp_async::wait();
  }

  /// A few rows at a time, so that the epilogue needs few registers.
  void store_results() const {
    const profile::Span span("epilogue");
    const Place first{tile_.batch, tile_.m * config_.tuning.tile_m + warp_m_ * own_[0],
                      tile_.n * config_.columns() + warp_n_ * own_[1]};
    constexpr std::int64_t piece_rows = 16;
    for (std::int64_t row = 0; row < own_[0]; row += piece_rows) {
      std::vector<Tile> products;
      products.reserve(accumulators_.size());
      for (const TileVar& accumulator : accumulators_)
        products.push_back(accumulator.get().slice(0, row, piece_rows));
      const Place place = first.moved(row, 0);
      store(place.in(out_, products[0].shape()), epilogue_.apply(products, place));
    }
  }

 private:
  [[nodiscard]] SharedLayout stage_layout(std::int64_t rows, int axis) const {
    return SharedLayout::swizzled(config_.dtype, {rows, plan_.tile_k}, axis).repeated(plan_.stages);
  }

  void fetch(const Value& k, const Value& stage) const {
    for (int i = 0; i <= config_.b_count(); ++i) {
      const SharedTensor to = stages_[static_cast<std::size_t>(i)][stage];
      const Shape shape = to.shape();
      const TileLayout layout =
          (i == 0 ? config_.a_axis : config_.b_axis) == 1
              ? TileLayout::coalesced(shape, block::threads(), plan_.vector)
              : TileLayout::coalesced({shape[1], shape[0]}, block::threads(), plan_.vector)
                    .transposed();
      cp_async::copy(to, matrices_.tile(i, tile_.batch, shape, i == 0 ? tile_.m : tile_.n, k),
                     layout);
    }
    cp_async::commit();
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
    for (std::size_t i = 1; i < stages_.size(); ++i)
      all.push_back(load(stages_[i][stage].tile(of_b, {warp_n_, step}),
                         warp::mma_b_layout(of_b, config_.dtype)));
    return all;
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
  TileIndex tile_;
  Value warp_m_;
  Value warp_n_;
  /// For A, and then for each B.
  std::vector<SharedTensor> stages_;
  std::vector<TileVar> accumulators_;
};

}  // namespace

std::int64_t sm80_piece_columns(const GemmConfig& config) {
  return config.columns() / Sm80Plan(config.tuning, config.dtype, config.ragged).warps_n;
}

Kernel sm80_kernel(const GemmConfig& config) {
  const Sm80Plan plan(config.tuning, config.dtype, config.ragged);
  const KernelOptions options{.target = config.target,
                              .threads = warp_threads * plan.warps_m * plan.warps_n};
  return trace(kernel_name(config), options, [&](Arguments& args) {
    Sm80Gemm gemm(config, plan, args);
    grid::wait_for_previous();
    grid::allow_next();
    if (!config.empty_sum) gemm.multiply();
    gemm.store_results();
  });
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
