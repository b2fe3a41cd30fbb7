#include "op_check.hpp"
#include "reference/reference.hpp"

#include <fmt/format.h>

#include <cmath>

namespace lanewise::selftest {

Numbers sequence(std::int64_t count, const std::function<double(std::int64_t)>& element) {
  Numbers numbers;
  while (std::ssize(numbers) < count) numbers.push_back(element(std::ssize(numbers)));
  return numbers;
}

DeviceTensor integers(const Trial& trial, DType dtype, const Dims& shape, std::int64_t period) {
  return {trial.device(), dtype, shape,
          sequence(TensorView(nullptr, dtype, shape).size(), [=](std::int64_t i) {
            return static_cast<double>((i * i + i / 7) % period - 20);
          })};
}

void run_case(Trial& trial, const OpCase& one) {
  std::vector<TensorView> views = one.inputs;
  views.push_back(one.out);
  KernelOptions options = one.options;
  options.target = trial.device().target();
  const Kernel kernel = trace("selftest", options, [&](Arguments& args) {
    Tensors tensors;
    for (const TensorView& view : views) {
      tensors.push_back(args.tensor(fmt::format("t{}", tensors.size()), view.dtype(), view.rank(),
                                    {.vector = elements_in(view.dtype(), 16), .ragged = true}));
    }
    one.body(tensors);
  });
  trial.expect(one.name, one.out, one.expected, 0, [&](const Device& on) {
    if (on.is_simulator()) compile(kernel, trial.options());
    on.load(kernel).launch(on.stream(), one.clusters * options.cluster,
                           std::vector<LaunchArgument>(views.begin(), views.end()));
  });
}

SharedLayout in_panels(DType dtype, const Shape& shape, std::int64_t panel, int axis) {
  const std::int64_t rows = shape[axis == 1 ? 0 : 1];
  const Layout along({panel, shape[axis == 1 ? 1 : 0] / panel}, {1, rows * panel});
  const Layout across(rows, panel);
  return {dtype, axis == 1 ? Layout::of_modes({across, along}) : Layout::of_modes({along, across}),
          Swizzle::for_row_bytes(static_cast<int>(panel) * byte_width(dtype))};
}

namespace {

void check_arithmetic(Trial& trial) {
  const auto expected = [](std::int64_t place) {
    const auto i = static_cast<int>(place % 128) - 64;
    const auto x = static_cast<float>(i);
    const std::array<double, 6> answers{x / 7,
                                        std::fma(x, 0.1F, 3.0F),
                                        std::sqrt(std::abs(x)),
                                        std::trunc(x / 5) + static_cast<float>(i % 5),
                                        std::nearbyint(x / 2),
                                        std::nearbyint((400 + x) / 2) * 2};
    return answers.at(static_cast<std::size_t>(place / 128));
  };
  run_case(trial, {"exact operations",
                   {},
                   1,
                   {},
                   {trial.device(), f32, {6, 128}},
                   sequence(768, expected),
                   [](const Tensors& t) {
                     const Value i = thread::index() - 64;
                     const Value x = i.to(f32);
                     int row = 0;
                     for (const Value& answer : {x / 7, fma(x, 0.1, 3), sqrt(abs(x)), i / 5 + i % 5,
                                                 rint(x / 2), (x + 400).to(bf16)}) {
                       store(t[0](row++, thread::index()), answer.to(f32));
                     }
                   }});
}

void check_exchanges(Trial& trial) {
  const auto expected = [](std::int64_t i) {
    return static_cast<double>((i ^ 5) + 11 + 8128 + (i - i % 32 + 3));
  };
  run_case(trial, {"shuffles, votes, barriers and atomics",
                   {},
                   1,
                   {},
                   {trial.device(), i32, {128}},
                   sequence(128, expected),
                   [](const Tensors& t) {
                     const Value i = thread::index();
                     const Value votes = popcount(warp::ballot(thread::lane() % 3 == 0));
                     atomic::add(t[0](i), warp::shuffle_xor(i, 5) + votes);
                     atomic::add(t[0](i), block::reduce(i, combine::sum) + warp::shuffle(i, 3));
                   }});
}

void check_mma_sync(Trial& trial) {
  for (const DType dtype : {f16, bf16}) {
    const DeviceTensor a = integers(trial, dtype, {16, 64}, 41);
    const DeviceTensor b = integers(trial, dtype, {32, 64});
    // The last three of each row lie outside the views.
    Numbers clipped = a.read();
    for (std::size_t i = 0; i < clipped.size(); ++i) clipped[i] *= i % 64 < 61 ? 1 : 0;
    run_case(trial, {to_string(dtype),
                     {.threads = 32},
                     1,
                     {a.slice(1, 0, 61), b},
                     {trial.device(), f32, {16, 32}},
                     reference::reference_product(clipped, b.read(), 16, 32),
                     [&](const Tensors& t) {
                       const SharedTensor left("a", SharedLayout::swizzled(dtype, {16, 64}));
                       const SharedTensor right("b", SharedLayout::swizzled(dtype, {32, 64}));
                       cp_async::copy(left, t[0], TileLayout::coalesced({16, 64}, 32, 8));
                       cp_async::copy(right, t[1], TileLayout::coalesced({32, 64}, 32, 8));
                       cp_async::commit();
                       cp_async::wait();
                       warp::sync();
                       store(t[2], warp::mma(Tile::full(warp::mma_layout({16, 32}), f32, 0),
                                             load(left, warp::mma_layout({16, 64})),
                                             load(right, warp::mma_b_layout({32, 64}))));
                     }});
  }
}

void check_tma(Trial& trial) {
  const DeviceTensor x = integers(trial, f16, {21, 56});
  Numbers expected = x.read();
  for (double& value : expected) value += 1;
  for (const std::int64_t panel : {8, 16, 32, 64}) {
    run_case(trial, {fmt::format("rows of {} bytes", 2 * panel),
                     {.threads = 32},
                     1,
                     {x},
                     {trial.device(), f16, x.shape()},
                     expected,
                     [&](const Tensors& t) {
                       const SharedTensor in("in", in_panels(f16, {32, 64}, panel, 1));
                       const SharedTensor out("out", SharedLayout::swizzled(f16, {32, 64}));
                       const MBarrier full("full", 1);
                       block::sync();
                       when(warp::elect(), [&] {
                         full.arrive_expecting(in.layout().bytes());
                         tma::load(in, t[0], full);
                       });
                       full.wait(0);
                       store(out, load(in, warp::mma_layout({32, 64})) + 1);
                       fence_async_shared();
                       warp::sync();
                       when(warp::elect(), [&] {
                         tma::store(t[1], out);
                         tma::commit();
                         tma::wait();
                       });
                     }});
  }
}

void check_clusters(Trial& trial) {
  run_case(trial, {"4 blocks",
                   {.threads = 32, .cluster = 4},
                   1,
                   {},
                   {trial.device(), i32, {128}},
                   Numbers(128, 8128 + 20),
                   [](const Tensors& t) {
                     cluster::Gather gather("gather", i32, 1);
                     const Value i = grid::thread_index().to(i32);
                     const Value third = gather({cluster::rank() * 10})[0].values()[2];
                     store(t[0](i), cluster::reduce(i, combine::sum) + third);
                   }});
}

void check_wgmma(Trial& trial) {
  const DeviceTensor a = integers(trial, bf16, {64, 64}, 41);
  const DeviceTensor b = integers(trial, bf16, {64, 64});
  Numbers expected = reference::reference_product(a.read(), b.read(), 64, 64);
  for (double& value : expected) value *= 2;
  for (const int axis : {0, 1}) {
    for (const std::int64_t panel : {8, 16, 32, 64}) {
      run_case(trial, {fmt::format("panels of {} along axis {}", panel, axis),
                       {},
                       1,
                       {a, b},
                       {trial.device(), f32, {64, 64}},
                       expected,
                       [&](const Tensors& t) {
                         const TileLayout layout = warpgroup::mma_layout({64, 64});
                         const SharedTensor left("a", in_panels(bf16, {64, 64}, panel, axis));
                         const SharedTensor right("b", left.layout());
                         const Tile held = load(t[0], layout);
                         store(left, held);
                         store(right, load(t[1], layout));
                         fence_async_shared();
                         block::sync();
                         Accumulator sums({64, 64});
                         warpgroup::mma(sums, left, right);
                         sums.wait();
                         warpgroup::mma(sums, held, right);
                         store(t[2], sums.wait());
                       }});
    }
  }
}

}  // namespace

std::vector<Check> op_checks(Target target) {
  std::vector<Check> checks{{"arithmetic", check_arithmetic},
                            {"warp and block exchanges", check_exchanges},
                            {"cp.async, ldmatrix and mma.sync", check_mma_sync}};
  if (target == Target::sm_80) return checks;
  checks.insert(checks.end(), {{"TMA", check_tma}, {"clusters", check_clusters}});
  if (target == Target::sm_90a) checks.push_back({"wgmma", check_wgmma});
  if (has_tensor_memory(target))
    std::ranges::copy(blackwell_op_checks(), std::back_inserter(checks));
  return checks;
}

}  // namespace lanewise::selftest
