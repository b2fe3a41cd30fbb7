#include "support/kernel_test.hpp"
#include "support/reference.hpp"

namespace lanewise::test {
namespace {

class Hopper : public KernelTest {
 protected:
  struct Product {
    Shape shape;  ///< M, N and K.
    int a_axis = 1;
    int b_axis = 1;
    bool a_in_registers = false;
    DType dtype = bf16;
  };

  [[nodiscard]] Numbers multiply(const Product& product, const Numbers& a, const Numbers& b) const {
    const Shape a_shape{product.shape[0], product.shape[2]};
    const Shape b_shape{product.shape[1], product.shape[2]};
    const GuardedTensor c(device(), f32, {a_shape[0], b_shape[0]});
    run({}, 1,
        {DeviceTensor(device(), product.dtype, a_shape, a),
         DeviceTensor(device(), product.dtype, b_shape, b), c},
        [&](const Tensors& t) {
          const SharedTensor left("a",
                                  SharedLayout::swizzled(product.dtype, a_shape, product.a_axis));
          const SharedTensor right("b",
                                   SharedLayout::swizzled(product.dtype, b_shape, product.b_axis));
          store(left, load(t[0], TileLayout::coalesced(a_shape, 128)));
          store(right, load(t[1], TileLayout::coalesced(b_shape, 128)));
          fence_async_shared();
          block::sync();
          Accumulator sums({a_shape[0], b_shape[0]});
          if (product.a_in_registers) {
            warpgroup::mma(sums, load(left, warpgroup::mma_layout(a_shape)), right);
          } else {
            warpgroup::mma(sums, left, right);
          }
          store(t[2], sums.wait());
        });
    return c.read();
  }
};

INSTANTIATE_TEST_SUITE_P(On, Hopper, DeviceTest::backends(), DeviceTest::name);

/// Loads by TMA in one thread, and waits in all.
void fetch(const SharedTensor& to, const GlobalTensor& from, tma::LoadOptions options = {}) {
  const MBarrier full("full", 1);
  cluster::sync();
  when(role::elect(), [&] {
    full.arrive_expecting(to.layout().layout.size() * byte_width(to.dtype()));
    tma::load(to, from, full, options);
  });
  full.wait(0);
}

TEST_P(Hopper, TmaAgreesWithOrdinaryAccessesInEverySwizzle) {
  const Numbers values = counting(std::int64_t{20} * 88);
  const GuardedTensor x(device(), f16, {20, 88}, {}, values);
  for (const std::int64_t width : {24, 48, 96, 128}) {
    const Shape shape{32, width};
    const TileLayout layout = TileLayout::coalesced(shape, 128, 2);
    const GuardedTensor loaded(device(), f16, shape);
    const GuardedTensor stored(device(), f16, {19, 16}, {40, 1});
    run({}, 1, {x, loaded, stored}, [&](const Tensors& t) {
      const SharedTensor tile("tile", SharedLayout::swizzled(f16, shape));
      fetch(tile, t[0].window(shape, {-2, 8}));
      store(t[1], load(tile, layout));
      when(role::elect(), [&] {
        tma::store(t[2], tile);
        tma::commit();
        tma::wait();
      });
    });
    const auto window = [](std::int64_t rows, std::int64_t columns) {
      return sequence(rows * columns, [=](std::int64_t i) {
        const std::int64_t row = i / columns - 2;
        const std::int64_t column = i % columns + 8;
        return row >= 0 && row < 20 && column < 88 ? static_cast<double>(row * 88 + column) : 0;
      });
    };
    EXPECT_EQ(loaded.read(), window(32, width)) << width;
    EXPECT_EQ(stored.read(), window(19, 16)) << width;
  }
}

TEST_P(Hopper, TmaTakesOtherRanksTypesAndLongTiles) {
  const GuardedTensor line(device(), f32, {1000}, {}, counting(1000));
  const GuardedTensor copied(device(), f32, {1000});
  run({}, 1, {line, copied}, [](const Tensors& t) {
    const SharedTensor tile("tile", f32, {1024});
    fetch(tile, t[0]);
    store(t[1], load(tile, TileLayout::coalesced({1024}, 128, 4)));
  });
  EXPECT_EQ(copied.read(), counting(1000));

  const GuardedTensor x(device(), u8, {2, 1, 3, 2, 16}, {96, 12345, 32, 16, 1}, counting(192));
  const GuardedTensor y(device(), u8, {3, 2, 16});
  run({.threads = 32}, 1, {x, y}, [](const Tensors& t) {
    const SharedTensor tile("tile", u8, {3, 2, 16});
    fetch(tile, t[0][1][0]);
    store(t[1], load(tile, TileLayout::coalesced(tile.shape(), 32)));
  });
  EXPECT_EQ(y.read(), sequence(96, [](std::int64_t i) { return static_cast<double>(96 + i); }));
}

// An H100 writes the whole last 16 bytes of such a row, past the end of the view.
TEST_P(Hopper, TmaStoreOfARaggedRowIsRefused) {
  const GuardedTensor y(device(), f16, {8, 22}, {64, 1}, Numbers(176, 1));
  EXPECT_TRUE(fails(ErrorKind::argument, {"would overrun each row"}, [&] {
    run({.threads = 1}, 1, {y},
        [](const Tensors& t) { tma::store(t[0], SharedTensor("tile", f16, {8, 64})); });
  }));
  EXPECT_EQ(y.read(), Numbers(176, 1));
}

TEST_P(Hopper, MulticastFillsEveryBlock) {
  const GuardedTensor x(device(), f16, {32, 64}, {}, counting(2048));
  const GuardedTensor y(device(), f16, {4, 32, 64});
  run({.cluster = 4}, 4, {x, y}, [](const Tensors& t) {
    const SharedTensor tile("tile", SharedLayout::swizzled(f16, {32, 64}));
    fetch(tile, t[0], {.multicast = true});
    store(t[1][cluster::rank()], load(tile, TileLayout::coalesced({32, 64}, 128, 8)));
    cluster::sync();
  });
  EXPECT_EQ(y.read(), sequence(8192, [](std::int64_t i) { return static_cast<double>(i % 2048); }));
}

TEST_P(Hopper, PipelineDeliversStagesInOrder) {
  const GuardedTensor x(device(), f32, {11, 128}, {}, counting(std::int64_t{11} * 128));
  for (const int stages : {1, 3, 4}) {
    const GuardedTensor y(device(), f32, x.shape());
    run({.threads = 160}, 1, {x, y}, [&](const Tensors& t) {
      Pipeline pipeline("rows", {.stages = stages, .consumer_warps = 4});
      const SharedTensor rows = pipeline.buffer("rows", SharedLayout::row_major(f32, {128}));
      const auto produce = [&] {
        for (const Value i : range(11)) {
          pipeline.produce([&](const Pipeline::Stage& stage) {
            tma::load(rows[stage.index], t[0][i], stage.full);
          });
        }
      };
      const auto consume = [&] {
        for (const Value i : range(11)) {
          pipeline.consume([&](const Value& stage) {
            store(t[1][i], load(rows[stage], TileLayout::coalesced({128}, 128)));
          });
        }
      };
      block::specialize({{.warps = 1, .body = [&] { when(role::elect(), produce); }},
                         {.warps = 4, .body = consume}});
    });
    EXPECT_EQ(y.read(), x.read());
  }
}

TEST_P(Hopper, IdentityTimesBIsExactlyB) {
  const Numbers identity = sequence(4096, [](std::int64_t i) { return i / 64 == i % 64 ? 1 : 0; });
  for (const std::int64_t n : {8, 24, 40, 56, 72}) {
    const Numbers b = normal(n * 64, bf16, 3);
    const Numbers expected = sequence(
        64 * n, [&](std::int64_t i) { return b[static_cast<std::size_t>(i % n * 64 + i / n)]; });
    for (const int axis : {0, 1})
      EXPECT_EQ(multiply({.shape = {64, n, 64}, .b_axis = axis}, identity, b), expected) << n;
  }
}

TEST_P(Hopper, WgmmaTakesEverySwizzleMajorAndSource) {
  for (const Product& product : std::vector<Product>{{{64, 16, 16}},
                                                     {{64, 32, 96}, 1, 1, false, f16},
                                                     {{128, 48, 128}, 0, 0},
                                                     {{64, 96, 32}, 0, 0},
                                                     {{64, 256, 48}, 1, 0},
                                                     {{128, 64, 32}, 1, 0, true},
                                                     {{64, 176, 64}, 0, 1, true, f16}}) {
    const Shape& shape = product.shape;
    const Numbers a = normal(shape[0] * shape[2], product.dtype, 4);
    const Numbers b = normal(shape[1] * shape[2], product.dtype, 5);
    const Numbers expected = reference_product(a, b, static_cast<std::size_t>(shape[0]),
                                               static_cast<std::size_t>(shape[1]));
    EXPECT_TRUE(close(multiply(product, a, b), expected, f32, 32)) << detail::shape_text(shape);
  }
}

}  // namespace
}  // namespace lanewise::test
