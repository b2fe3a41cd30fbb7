// The GEMM for data-centre Blackwell. One thread loads by TMA, one issues the products, and four
// warps store the results. Tensor memory holds two accumulators, so one is stored while the next
// is multiplied. Clusters stay resident, and take over the tiles of those that have not started.

#include "gemm/epilogue.hpp"
#include "gemm/groups.hpp"
#include "gemm/micro_scales.hpp"

#include <numeric>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {
namespace {

constexpr int storing_warps = 4;

tma::WriterOptions writer_options(const GemmConfig& config) {
  return {.columns = std::gcd(config.columns(), 32), .buffers = 2, .rows = warp_threads};
}

int stages_for(const GemmConfig& config) {
  const tma::WriterOptions writer = writer_options(config);
  const std::int64_t writing =
      bytes_of(config.out_dtype, tmem_rows * writer.columns * writer.buffers);
  const std::int64_t scales = config.method.micro_scale
                                  ? std::int64_t{2} * tmem_rows * MicroScales::shape_for(config)[1]
                                  : 0;
  return kit::stages_beside(config.target, writing,
                            stage_bytes(config.tuning, config.method, config.b_count()) + scales);
}

class Sm100Gemm {
 public:
  Sm100Gemm(const GemmConfig& config, Arguments& args)
      : config_(config),
        memory_({.columns = 2 * config.tuning.tile_n +
                            (config.method.micro_scale ? MicroScales::tmem_columns(config) : 0),
                 .pair = is_pair(config.tuning)}),
        full_("sums full", 1, 2),
        empty_("sums empty", storing_warps * cluster::blocks(), 2),
        work_("tiles", 1 + storing_warps),
        operands_(config, args, {.stages = stages_for(config), .read_by = Reader::tcgen05}),
        out_(declare_output(config, args)),
        epilogue_(config, out_, args),
        groups_(config, out_, args),
        schedule_(groups_.schedule()) {
    if (config.method.micro_scale) scales_.emplace(config, args, operands_.pipeline);
  }

  void produce() {
    if (!config_.method.groups_rows()) {
      when(warp::elect(),
           [&] { operands_.prefetch(groups_.work_of(schedule_.first()), constant(i32, 0)); });
      grid::wait_for_previous();
    }
    grid::allow_next();
    work_.lead([&](const Value& order) {
      const profile::Span span("load");
      when(warp::elect(), [&] {
        const Work work = groups_.work_of(schedule_[order]);
        for (const Value k : range(steps_of(work))) {
          operands_.pipeline.produce([&](const Pipeline::Stage& stage) {
            operands_.for_each_copy(work, k, stage.index,
                                    [&](const auto& to, const auto& from, const auto& how) {
                                      tma::load(to, from, stage.full, how);
                                    });
            if (scales_) scales_->load(work, k, stage);
          });
        }
      });
    });
    when(warp::elect(), [&] { operands_.pipeline.drain(); });
  }

  void multiply() {
    const TmemTensor both = memory_.tensor();
    Var tile_count(0);
    work_.follow([&](const Value& order) {
      const profile::Span span("multiply");
      when((cluster::rank() == 0) & warp::elect(), [&] {
        tmem::take_over(empty_[tile_count & 1], (tile_count >> 1) ^ 1);
        for (const Value k : range(steps_of(groups_.work_of(schedule_[order])))) {
          operands_.pipeline.consume([&](const Value& stage) {
            const TmemTensor sums = accumulator_of(both, tile_count);
            const tcgen05::MmaOptions options{.accumulate = k > 0};
            if (!scales_)
              return tcgen05::mma(sums, operands_.a[stage], operands_.b[stage], options);
            const TmemTensor staging =
                both.columns(2 * config_.tuning.tile_n, MicroScales::tmem_columns(config_));
            tcgen05::scaled_mma(sums, operands_.a[stage], operands_.b[stage],
                                scales_->in(stage, staging), options);
          });
        }
        tcgen05::commit(full_[tile_count & 1]);
      });
      tile_count += 1;
    });
  }

  void store_results() {
    const TmemTensor both = memory_.tensor().own_rows();
    if (config_.stores_by_tma) writer_.emplace("out", out_.dtype(), writer_options(config_));
    Var tile_count(0);
    if (!config_.method.groups_rows()) grid::wait_for_previous();
    work_.follow([&](const Value& order) {
      const Work work = groups_.work_of(schedule_[order]);
      tmem::take_over(full_[tile_count & 1], tile_count >> 1);
      const profile::Span span("epilogue");
      store_rows(accumulator_of(both, tile_count),
                 work.place.moved(role::warp_index() * warp_threads, 0));
      const MBarrier empty = empty_[tile_count & 1];
      tmem::hand_over(is_pair(config_.tuning) ? empty.on_block(0) : empty);
      tile_count += 1;
    });
    if (writer_) writer_->finish();
  }

  void finish() const { memory_.release(); }

 private:
  [[nodiscard]] TmemTensor accumulator_of(const TmemTensor& both, const Value& tile_count) const {
    return both.as(kit::accumulator_type(config_.dtype))
        .columns((tile_count & 1) * config_.tuning.tile_n, config_.tuning.tile_n);
  }

  /// A tile with no rows takes one.
  [[nodiscard]] Value steps_of(const Work& work) const {
    return work.place.end_row ? where(*work.place.end_row > 0, operands_.k_tiles(), 1)
                              : operands_.k_tiles();
  }

  void store_rows(const TmemTensor& accumulator, const Place& place) {
    const Shape piece{warp_threads, writer_options(config_).columns};
    for (const Value column : range(0, constant(i32, config_.columns()), piece[1])) {
      std::vector<Tile> products;
      for (std::int64_t first = 0; first < accumulator.shape()[1]; first += config_.columns())
        products.push_back(
            tmem::load(accumulator.columns(column + first, piece[1]), warp::mma_layout(piece)));
      tmem::wait_loads();
      const Place at = place.moved(0, column);
      const Tile result = epilogue_.apply(products, at);
      writer_ ? writer_->store(at.in(out_, piece), result) : store(at.in(out_, piece), result);
    }
  }

  const GemmConfig& config_;
  TensorMemory memory_;
  MBarrier full_;
  MBarrier empty_;
  WorkStealer work_;
  Operands operands_;
  GlobalTensor out_;
  Epilogue epilogue_;
  Groups groups_;
  TileScheduler schedule_;
  std::optional<MicroScales> scales_;
  std::optional<tma::Writer> writer_;
};

}  // namespace

std::int64_t sm100_piece_columns(const GemmConfig& config) {
  return writer_options(config).columns;
}

Kernel sm100_kernel(const GemmConfig& config) {
  const KernelOptions options{.target = config.target,
                              .threads = warp_threads * (storing_warps + 2),
                              .cluster = config.tuning.cluster,
                              .allow_advisories = true};
  return trace(kernel_name(config), options, [&](Arguments& args) {
    Sm100Gemm gemm(config, args);
    block::specialize(
        {{.warps = storing_warps, .body = [&] { gemm.store_results(); }, .name = "storer"},
         {.warps = 1, .body = [&] { gemm.multiply(); }, .name = "multiplier"},
         {.warps = 1, .body = [&] { gemm.produce(); }, .name = "loader"}},
        {.sync_cluster_at_end = false});
    gemm.finish();
  });
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
