#include "conformance/agreement.hpp"

namespace lanewise::test {
namespace {

class HardwareOps : public Agreement {};
INSTANTIATE_TEST_SUITE_P(Conformance, HardwareOps, DeviceTest::backends(), DeviceTest::name);

Words bits_of(DType dtype, const Numbers& values) {
  Words bits;
  for (const double x : values)
    bits.push_back(detail::ir::float_bits(dtype, static_cast<float>(x)));
  return bits;
}

/// Copies out the bytes of shared memory as they lie, whatever the layout.
void dump(const SharedTensor& tensor, const GlobalTensor& words) {
  const Value first = tensor(0, 0).address();
  for (const Value i : range(thread::index(), tensor.layout().bytes() / 4, block::threads())) {
    store(words(i), load(Pointer(detail::ir::Space::shared, u32, first + (i * 4).to(u32))));
  }
}

TEST_P(HardwareOps, TmaPlacesAndClipsEverySwizzleAlike) {
  for (const DType type : {u8, f16, f32}) {
    for (const std::int64_t row_bytes : {16, 32, 64, 128}) {
      const std::int64_t chunk = 16 / byte_width(type);
      const Shape shape{16, row_bytes / byte_width(type)};
      const std::vector<Shape> origins{
          {0, 0}, {-5, -chunk}, {11, 4 * chunk}, {30, 0}, {0, 9 * chunk}};
      const Dims whole{21, 5 * chunk};
      const std::int64_t count = std::ssize(origins);
      const Words source = awkward_bits(type, static_cast<std::size_t>(whole[0] * whole[1]), 1);
      EXPECT_TRUE(agree(
          {}, {{type, whole, source}, {u32, {count, 4 * row_bytes}}, {type, {count, 21, whole[1]}}},
          [&](const Tensors& t) {
            const MBarrier full("full", 1, static_cast<int>(count));
            block::sync();
            for (std::size_t i = 0; i < origins.size(); ++i) {
              const SharedTensor tile("tile", SharedLayout::swizzled(type, shape));
              when(role::elect(), [&] {
                full[i].arrive_expecting(16 * row_bytes);
                tma::load(tile, t[0].window(shape, {origins[i][0], origins[i][1]}), full[i]);
              });
              full[i].wait(0);
              dump(tile, t[1][i]);
              when(role::elect(), [&] {
                const Shape& to = origins[(i + 1) % origins.size()];
                tma::store(t[2][i].window(shape, {std::abs(to[0]), std::abs(to[1])}), tile);
                tma::commit();
                tma::wait();
              });
            }
          }))
          << " with rows of " << row_bytes << " bytes";
    }
  }
}

TEST_P(HardwareOps, MatrixLoadsAndStoresAndCpAsync) {
  for (const std::int64_t columns : {8, 16, 32, 64}) {
    for (const int axis : {0, 1}) {
      const Shape shape{16, columns};
      const Words source = awkward_bits(u16, static_cast<std::size_t>(13 * columns), 2);
      EXPECT_TRUE(agree(
          {.threads = 32}, {{u16, {13, columns}, source}, {u32, {2, 8 * columns}}, {u16, shape}},
          [&](const Tensors& t) {
            const SharedTensor first("first", SharedLayout::swizzled(u16, shape));
            const SharedTensor second("second", SharedLayout::swizzled(u16, shape, axis));
            cp_async::copy(first, t[0],
                           TileLayout::coalesced(shape, 32, columns == 8 ? 2 : 4 << axis));
            cp_async::commit();
            cp_async::wait();
            warp::sync();
            store(second, load(first, warp::mma_layout(shape)));
            warp::sync();
            dump(first, t[1][0]);
            dump(second, t[1][1]);
            store(t[2], load(second, warp::mma_layout(shape)));
          }));
    }
  }
}

class Products : public Agreement {
 protected:
  static constexpr std::int64_t depth = 64;

  /// A [64,K] times B [N,K] by wgmma from shared memory and from registers, and by mma.sync.
  /// `panel` elements of each are contiguous, along `axis`.
  [[nodiscard]] Results multiply(DType type, const Words& a, const Words& b, std::int64_t panel,
                                 int axis) const {
    const Layout along({panel, 64 / panel}, {1, 64 * panel});
    const Layout across(64, panel);
    const SharedLayout layout{
        type, axis == 1 ? Layout::of_modes({across, along}) : Layout::of_modes({along, across}),
        Swizzle::for_row_bytes(2 * static_cast<int>(panel))};
    return run_both({}, {{type, {64, depth}, a}, {type, {64, depth}, b}, {f32, {3, 64, 64}}},
                    [&](const Tensors& t) {
                      const SharedTensor left("a", layout);
                      const SharedTensor right("b", layout);
                      const TileLayout rows = TileLayout::coalesced({64, depth}, 128, 2);
                      store(left, load(t[0], rows));
                      store(right, load(t[1], rows));
                      fence_async_shared();
                      block::sync();
                      Accumulator from_shared({64, 64});
                      Accumulator from_registers({64, 64});
                      warpgroup::mma(from_shared, left, right);
                      store(t[2][0], from_shared.wait());
                      warpgroup::mma(from_registers, load(left, warpgroup::mma_layout({64, depth})),
                                     right);
                      store(t[2][1], from_registers.wait());
                      const TileLayout part = warp::mma_layout({16, 64});
                      store(t[2][2].tile({16, 64}, {warp::index(), 0}),
                            warp::mma(Tile::full(part, f32, 0),
                                      load(left.tile({16, depth}, {warp::index(), 0}), part),
                                      load(right, warp::mma_b_layout({64, depth}))));
                    });
  }
};

INSTANTIATE_TEST_SUITE_P(Conformance, Products, DeviceTest::backends(), DeviceTest::name);

TEST_P(Products, ExactOnIntegersInEverySwizzleAndMajor) {
  const auto integers = [](DType type, std::int64_t period) {
    Numbers values =
        sequence(4096, [=](std::int64_t i) { return static_cast<double>(i * i % period - 20); });
    values[70] = HUGE_VAL;
    values[700] = std::nan("");
    return bits_of(type, values);
  };
  for (const std::int64_t panel : {8, 16, 32, 64}) {
    for (const int axis : {0, 1}) {
      const DType type = (panel / 8 + axis) % 2 == 0 ? f16 : bf16;
      const Results results = multiply(type, integers(type, 41), integers(type, 43), panel, axis);
      EXPECT_TRUE(same(results.simulated[2], results.actual[2], f32))
          << " for panels of " << panel << " along axis " << axis;
    }
  }
}

// The tensor cores truncate as they add, in an order that is not documented.
TEST_P(Products, WithinTheirBoundOnRealsAndSubnormals) {
  for (const auto& [type, size] :
       {std::pair{bf16, 1.0}, {f16, 1.0}, {f16, 0x1p-16}, {bf16, 0x1p-128}}) {
    const Numbers a = normal(4096, type, 1, size);
    const Numbers b = normal(4096, type, 2, 1024);
    const Results results = multiply(type, bits_of(type, a), bits_of(type, b), 64, 1);
    for (std::size_t i = 0; i < results.actual[2].size(); ++i) {
      double magnitudes = 0;
      for (std::size_t k = 0; k < depth; ++k)
        magnitudes += std::abs(a[i / 64 % 64 * depth + k] * b[i % 64 * depth + k]);
      ASSERT_NEAR(detail::ir::as_float(f32, results.actual[2][i]),
                  detail::ir::as_float(f32, results.simulated[2][i]), 0x1p-20 * magnitudes)
          << to_string(type) << " of size " << size;
    }
  }
}

TEST_P(HardwareOps, BarriersCarryDataRoundACluster) {
  EXPECT_TRUE(agree({.threads = 96, .cluster = 4}, {{i32, {4, 6, 96}}}, [](const Tensors& t) {
    const SharedTensor inbox("inbox", i32, {96});
    const MBarrier sent("sent", 96);
    const NamedBarrier pair("pair", 64);
    cluster::Gather gather("gather", i32, 4);
    const Value i = thread::index();
    const Value next = (cluster::rank() + 1) % 4;
    Var token(cluster::rank() * 100 + i);
    for (const Value round : range(6)) {
      store(inbox.on_block(next)(95 - i), token);
      sent.on_block(next).arrive();
      sent.wait(round);
      when(i < 64, [&] {
        const Value other = load(inbox(i ^ 32));
        pair.sync();
        store(inbox(i), other * 3);
      });
      const Value total = block::reduce(load(inbox(i)), combine::sum);
      token = load(inbox(i)) + gather({total, round, next, total >> 3})[3].values()[1];
      store(t[0](cluster::rank(), round, i), token);
      cluster::sync();
    }
  }));
}

}  // namespace
}  // namespace lanewise::test
