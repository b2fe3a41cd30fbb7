// Blocks are paired without asking only where no answer can change.

#include "short_kernels.hpp"
#include "support/device_test.hpp"

#include <lanewise/dsl/debug.hpp>
#include <lanewise/runtime/ahead_of_time.hpp>

namespace lanewise::test {
namespace {

using Body = std::function<void(const GlobalTensor&, const GlobalTensor&, const GlobalTensor&)>;

Block tile_of_product(const GlobalTensor& a, const GlobalTensor& b, const Value& m,
                      const Value& n) {
  BlockVar sums(zeros({128, 128}));
  for (const Value k : pipelined(range(ceil_div(a.extent(1), 64))))
    sums += dot(load(a.tile({128, 64}, {m, k})), load(b.tile({64, 128}, {k, n})));
  return sums;
}

void by_block_index(const GlobalTensor& a, const GlobalTensor& b, const GlobalTensor& out) {
  const Value m = block::index(0), n = block::index(1);
  store(out.tile({128, 128}, {m, n}), tile_of_product(a, b, m, n));
}

/// Five rows of tiles, whatever the output has.
Body scheduled(const std::function<void(const GlobalTensor&, const Block&)>& finish) {
  return [=](const GlobalTensor& a, const GlobalTensor& b, const GlobalTensor& out) {
    for (const TileIndex at : TileScheduler(5, 2).tiles())
      finish(out.tile({128, 128}, {at.m, at.n}), tile_of_product(a, b, at.m, at.n));
  };
}

void plainly(const GlobalTensor& to, const Block& sums) { store(to, sums); }

class Pairs : public DeviceTest {};
INSTANTIATE_TEST_SUITE_P(On, Pairs, DeviceTest::backends(), DeviceTest::name);

TEST_P(Pairs, ASpareBlockWritesNothing) {
  constexpr std::int64_t m = 700, n = 640, k = 648;
  const DeviceTensor a(device(), f16, {m, k},
                       sequence(m * k, [](auto i) { return i % k == 600 ? i / k : 0; }));
  const DeviceTensor b(device(), f16, {n, k},
                       sequence(n * k, [](auto i) { return static_cast<double>(i / k % 3); }));
  const auto expected = [](std::int64_t rows) {
    return sequence(m * n, [=](auto i) {
      return static_cast<double>(i / n < rows && i % n < 256 ? i / n * (i % n % 3) : -1);
    });
  };
  const GuardedTensor out(device(), f32, {m, n}, {}, Numbers(m * n, -1));
  BlockKernel("tiles", scheduled(plainly)).launch(stream(), 4, {a, b.transposed(), out});
  EXPECT_EQ(out.read(), expected(640));
  BlockKernel("grid", by_block_index).launch(stream(), {6, 2}, {a, b.transposed(), out});
  EXPECT_EQ(out.read(), expected(m));
}

int cluster_of(const Body& body, std::int64_t m = 4000, std::int64_t k = 3000, Grid grid = 132,
               BlockOptions options = {}) {
  int cluster = 0;
  const Device device = Device::precompiler(
      Target::sm_90a, {.folder = "", .on_launch = [&](const Kernel& kernel, Grid, auto) {
                         cluster = kernel.cluster();
                       }});
  BlockKernel("gemm", body, options)
      .launch(
          device.stream(), grid,
          {DeviceTensor(device, bf16, {m, k}), DeviceTensor(device, bf16, {4096, k}).transposed(),
           DeviceTensor(device, f32, {m, 4096})});
  return cluster;
}

TEST(Pairing, IsForLargeTensorsWhoseRowsStraddleLines) {
  EXPECT_EQ(cluster_of(examples::block_gemm), 2);
  EXPECT_EQ(cluster_of(by_block_index), 2);
  EXPECT_EQ(cluster_of(scheduled(plainly)), 2);
  EXPECT_EQ(cluster_of(examples::block_gemm, 4000, 3072), 1);
  EXPECT_EQ(cluster_of(examples::block_gemm, 100), 1);
  EXPECT_EQ(cluster_of(examples::block_gemm, 4000, 3000, 131), 1);
  EXPECT_EQ(cluster_of(examples::block_gemm, 4000, 3000, 132, {.cluster = 1}), 1);
}

TEST(Pairing, IsNotForAKernelThatCouldTell) {
  const auto adding = [](const std::function<Value()>& term) {
    return scheduled(
        [=](const GlobalTensor& to, const Block& sums) { store(to, sums + term().to(f32)); });
  };
  const auto carrying = [](bool in_block) -> Body {
    return [=](const GlobalTensor& a, const GlobalTensor& b, const GlobalTensor& out) {
      std::optional<Var> count;
      std::optional<BlockVar> total;
      in_block ? void(total.emplace(zeros({128, 128}))) : void(count.emplace(0.0));
      scheduled([&](const GlobalTensor& to, const Block& sums) {
        in_block ? void(*total += sums) : void(*count += 1);
        store(to, in_block ? sums + *total : sums + count->get());
      })(a, b, out);
    };
  };
  const std::vector<Body> bodies{
      adding([] { return block::index(); }),
      adding([] { return cluster::rank(); }),
      adding([] { return grid::clusters(); }),
      adding([] { return TileScheduler(5, 2).count(); }),
      carrying(false),
      carrying(true),
      scheduled([](const GlobalTensor& to, const Block& sums) { atomic::add(to, sums); }),
      scheduled([](const GlobalTensor& to, const Block& sums) { store(to, sums + load(to)); }),
      scheduled([](const GlobalTensor& to, const Block& sums) {
        store(to, sums.map([](const Value& x) {
          print("{}", {x});
          return x;
        }));
      }),
      scheduled([](const GlobalTensor& to, const Block& sums) {
        const auto add = [](const Value& x, const Value& y) {
          return x + y + cluster::rank().to(f32);
        };
        store(to, sums.reduce(0, add) + sums);
      }),
      [](const GlobalTensor& a, const GlobalTensor& b, const GlobalTensor& out) {
        when(cluster::index() < 9, [&] { by_block_index(a, b, out); });
      }};
  for (std::size_t i = 0; i < bodies.size(); ++i) EXPECT_EQ(cluster_of(bodies[i]), 1) << i;
}

TEST(Pairing, IsAdvisedWhereItIsMissing) {
  const TensorView a(nullptr, bf16, {4000, 3000}), out(nullptr, bf16, {4000, 4000});
  const auto text = [&](BlockOptions options) {
    return explain(BlockKernel("gemm", examples::block_gemm, options)
                       .kernel(Target::sm_90a, {a, a.transposed(), out}));
  };
  EXPECT_TRUE(contains(text({}), {"SLOW: its rows do not start on 128 bytes"}));
  EXPECT_FALSE(contains(text({.cluster = 2}), {"SLOW"}));
}

}  // namespace
}  // namespace lanewise::test
