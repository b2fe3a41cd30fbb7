#include "op_check.hpp"
#include "reference/reference.hpp"

#include <fmt/format.h>

#include <cmath>

namespace lanewise::selftest {
namespace {

void check_tensor_memory(Trial& trial) {
  const DeviceTensor x = integers(trial, f32, {128, 56});
  const TileLayout rows = tmem::row_layout({32, 56});
  const TileLayout fragments = warp::mma_layout({32, 56});
  for (const bool stores_rows : {true, false}) {
    run_case(trial, {stores_rows ? "rows in, fragments out" : "fragments in, rows out",
                     {},
                     1,
                     {x},
                     {trial.device(), f32, x.shape()},
                     x.read(),
                     [&](const Tensors& t) {
                       const TensorMemory memory({.columns = 64});
                       block::sync();
                       const TmemTensor own = memory.tensor().own_rows().columns(8, 56);
                       const auto part = [](const GlobalTensor& whole) {
                         return whole.tile({32, 56}, {warp::index(), 0});
                       };
                       tmem::store(own, load(part(t[0]), stores_rows ? rows : fragments));
                       tmem::wait_stores();
                       store(part(t[1]), tmem::load(own, stores_rows ? fragments : rows));
                       tmem::wait_loads();
                       memory.release();
                     }});
  }
}

/// Adds A B' with A from shared memory, and again with A from tensor memory. The operands come by
/// TMA, so `t` has them transposed if `axis` is 0.
void multiply_twice(const Tensors& t, std::int64_t panel, int axis) {
  const bool pair = cluster::blocks() == 2;
  const TensorMemory memory({.columns = 160, .pair = pair});
  const MBarrier loaded("loaded", 1);
  const MBarrier copied("copied", 4 * cluster::blocks());
  const MBarrier done("done", 1);
  const SharedTensor a("a", in_panels(t[0].dtype(), {128, 64}, panel, axis));
  const SharedTensor b("b", in_panels(t[0].dtype(), {128 / cluster::blocks(), 64}, panel, axis));
  cluster::sync();
  const auto part = [&](const GlobalTensor& whole, const Shape& shape, const Value& index) {
    return (axis == 1 ? whole : whole.transposed()).tile(shape, {index, 0});
  };
  const Value leads = (cluster::rank() == 0) & role::elect();
  when(leads, [&] {
    loaded.arrive_expecting((a.layout().bytes() + b.layout().bytes()) * cluster::blocks());
  });
  when(role::elect(), [&] {
    tma::load(a, part(t[0], a.shape(), cluster::rank()), loaded, {.pair = pair});
    tma::load(b, part(t[1], b.shape(), cluster::rank()), loaded, {.pair = pair});
  });
  const Value own_rows = 4 * cluster::rank() + warp::index();
  const TmemTensor sums = memory.tensor().columns(0, 128);
  const TmemTensor held = memory.tensor().columns(128, 32).as(a.dtype());
  tmem::store(held.own_rows(), load(part(t[0], {32, 64}, own_rows), tmem::row_layout({32, 64})));
  tmem::wait_stores();
  tmem::hand_over(pair ? copied.on_block(0) : copied);
  when(leads, [&] {
    loaded.wait(0);
    tmem::take_over(copied, 0);
    tcgen05::mma(sums, a, b, {.accumulate = false});
    tcgen05::mma(sums, held, b);
    tcgen05::commit(done);
  });
  tmem::take_over(done, 0);
  store(t[2].tile({32, 128}, {own_rows, 0}),
        tmem::load(sums.own_rows(), tmem::row_layout({32, 128})));
  tmem::wait_loads();
  memory.release();
}

void check_products(Trial& trial, int blocks) {
  const std::int64_t m = std::int64_t{128} * blocks;
  for (const int axis : {0, 1}) {
    for (const std::int64_t panel : {8, 16, 32, 64}) {
      const DType dtype = panel == 32 ? f16 : bf16;
      const auto element = [](std::int64_t row, std::int64_t k, std::int64_t period) {
        return static_cast<double>((row * row + 5 * k * k + row * k) % period - 20);
      };
      const auto values = [&](std::int64_t rows, std::int64_t period, int contiguous) {
        return sequence(rows * 64, [&](std::int64_t i) {
          return contiguous == 1 ? element(i / 64, i % 64, period)
                                 : element(i % rows, i / rows, period);
        });
      };
      const DeviceTensor a(trial.device(), dtype, axis == 1 ? Dims{m, 64} : Dims{64, m},
                           values(m, 41, axis));
      const DeviceTensor b(trial.device(), dtype, axis == 1 ? Dims{128, 64} : Dims{64, 128},
                           values(128, 43, axis));
      Numbers expected = reference::reference_product(values(m, 41, 1), values(128, 43, 1),
                                                      static_cast<std::size_t>(m), 128);
      for (double& value : expected) value *= 2;
      run_case(trial, {fmt::format("{}, panels of {} along axis {}", to_string(dtype), panel, axis),
                       {.cluster = blocks},
                       1,
                       {a, b},
                       {trial.device(), f32, {m, 128}},
                       expected,
                       [&](const Tensors& t) { multiply_twice(t, panel, axis); }});
    }
  }
}

void check_launch_control(Trial& trial) {
  // Far more than can run at once.
  const std::int64_t clusters = std::int64_t{40} * trial.device().multiprocessors();
  for (const int blocks : {1, 2}) {
    run_case(trial, {fmt::format("clusters of {}", blocks),
                     {.threads = 64, .cluster = blocks},
                     clusters,
                     {},
                     {trial.device(), i32, {clusters}},
                     Numbers(static_cast<std::size_t>(clusters), 64 * blocks),
                     [](const Tensors& t) {
                       const WorkStealer work("work", 1);
                       const auto count = [&](const Value& i) { atomic::add(t[0](i), 1); };
                       block::specialize({{.warps = 1, .body = [&] { work.lead(count); }},
                                          {.warps = 1, .body = [&] { work.follow(count); }}});
                     }});
  }
}

void check_packed_math(Trial& trial) {
  const DeviceTensor x = integers(trial, f32, {512});
  Numbers expected = x.read();
  for (double& value : expected) value = (value * 3 + std::exp2(std::min(value, 0.0) + 20)) * 2 + 1;
  run_case(trial, {"add, multiply and 2^x",
                   {},
                   1,
                   {x},
                   {trial.device(), f32, x.shape()},
                   expected,
                   [](const Tensors& t) {
                     const Tile values = load(t[0], TileLayout::coalesced({512}, 128, 4));
                     const Tile sums = f32x2::fma(values, 3, f32x2::exp2(min(values, 0) + 20));
                     store(t[1], f32x2::add(f32x2::mul(sums, 2), 1));
                   }});
}

}  // namespace

std::vector<Check> blackwell_op_checks() {
  return {{"f32x2", check_packed_math},
          {"tensor memory", check_tensor_memory},
          {"tcgen05.mma", [](Trial& trial) { check_products(trial, 1); }},
          {"tcgen05.mma and TMA in pairs", [](Trial& trial) { check_products(trial, 2); }},
          {"cluster launch control", check_launch_control}};
}

}  // namespace lanewise::selftest
