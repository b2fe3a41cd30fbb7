#include "support/kernel_test.hpp"
#include "support/reference.hpp"

namespace lanewise::test {
namespace {

class Tiles : public KernelTest {};
INSTANTIATE_TEST_SUITE_P(On, Tiles, DeviceTest::backends(), DeviceTest::name);

Numbers small_integers(std::int64_t count) {
  return sequence(count, [](std::int64_t i) { return static_cast<double>(i * 7 % 113); });
}

std::string ir_of(DType dtype, const Dims& shape, const std::function<void(const Tensors&)>& body) {
  return to_string(trace_for({{nullptr, dtype, shape}}, {.threads = 32}, body));
}

TEST_P(Tiles, CopiesStopAtRaggedEdgesAtEveryVectorWidth) {
  for (const DType dtype : {u8, bf16, f32, i64}) {
    for (const std::int64_t width : {37, 38, 48}) {
      const Numbers values = small_integers(11 * width);
      const GuardedTensor x(device(), dtype, {11, width}, {64, 1}, values);
      const GuardedTensor y(device(), dtype, {11, width}, {80, 1});
      run({.threads = 32}, {2, 2}, {x, y}, [](const Tensors& t) {
        const Coordinate which{block::index(0), block::index(1)};
        store(t[1].tile({8, 32}, which),
              load(t[0].tile({8, 32}, which), TileLayout::coalesced({8, 32}, 32, 16)));
      });
      EXPECT_EQ(y.read(), values) << to_string(dtype) << " x " << width;
    }
  }
}

TEST_P(Tiles, LoadsFillOutsideOnBothSides) {
  const GuardedTensor x(device(), f32, {4}, {}, {1, 2, 3, 4});
  const GuardedTensor y(device(), f32, {8});
  run({.threads = 2}, 1, {x, y}, [](const Tensors& t) {
    store(t[1], load(t[0].window({8}, {-1}), TileLayout::coalesced({8}, 2, 4), -9));
  });
  EXPECT_EQ(y.read(), (Numbers{-9, 1, 2, 3, 4, -9, -9, -9}));
}

TEST(TileCopies, WidthFollowsFromLayoutAndAlignment) {
  const auto copy = [](const Tensors& t) {
    store(t[0], load(t[0], TileLayout::coalesced({256}, 32, 8)));
  };
  EXPECT_TRUE(contains(ir_of(bf16, {256}, copy), {"0, 0, 0, 0 space=global"}));
  EXPECT_TRUE(contains(ir_of(bf16, {255}, copy), {":bf16 = load"}));
}

TEST(TileCopies, FragmentsUseTheMatrixInstructions) {
  const std::string ir = ir_of(f16, {32, 32}, [](const Tensors&) {
    const SharedTensor shared("s", SharedLayout::swizzled(f16, {32, 32}));
    store(shared.transposed(), load(shared, warp::mma_layout({32, 32})));
  });
  EXPECT_TRUE(contains(ir, {"ldmatrix", "transposed=0", "stmatrix", "transposed=1"}));
}

TEST_P(Tiles, SharedMemoryKeepsElementsAcrossLayouts) {
  const Shape shape{64, 48};
  const Numbers values = small_integers(shape[0] * shape[1]);
  const GuardedTensor x(device(), f16, shape, {}, values);
  const TileLayout rows = TileLayout::coalesced(shape, 128, 8);
  const TileLayout fragments = warpgroup::mma_layout(shape);
  // The last does not compose with the tile layouts, and goes an element at a time.
  for (const SharedLayout& layout :
       {SharedLayout::swizzled(f16, shape), SharedLayout::swizzled(f16, shape, 0),
        SharedLayout{f16, {{64, 48}, {49, 1}}},
        SharedLayout{f16, {{64, {3, 16}}, {1, {1024, 64}}}}}) {
    const GuardedTensor y(device(), f16, shape);
    run({}, 1, {x, y}, [&](const Tensors& t) {
      const SharedTensor first("first", layout);
      const SharedTensor second("second", layout);
      store(first, load(t[0], rows));
      block::sync();
      store(second, load(first, fragments));
      block::sync();
      store(t[1], load(second, rows));
    });
    EXPECT_EQ(y.read(), values) << to_string(layout);
  }
}

TEST_P(Tiles, ALeadingPartNeedNotDivideASharedTensor) {
  const GuardedTensor x(device(), f16, {8, 192}, {}, counting(1536));
  const GuardedTensor y(device(), f16, {5, 128});
  const auto copy = [&](const Shape& part) {
    run({}, 1, {x, y}, [&](const Tensors& t) {
      const SharedTensor shared("s", SharedLayout::swizzled(f16, {8, 192}));
      store(shared, load(t[0], TileLayout::coalesced({8, 192}, 128)));
      block::sync();
      const SharedTensor first = shared.leading(part);
      store(t[1], load(first, TileLayout::coalesced(part, 128)));
    });
  };
  copy({5, 128});
  EXPECT_EQ(y.read(), sequence(640, [](std::int64_t i) { return i + i / 128 * 64; }));
  EXPECT_TRUE(fails(ErrorKind::trace, {"is no part of a shared tensor"}, [&] { copy({9, 128}); }));
}

TEST_P(Tiles, ReduceBroadcastSliceAndTranspose) {
  const Numbers values = small_integers(std::int64_t{64} * 32);
  const GuardedTensor x(device(), f32, {64, 32}, {}, values);
  const auto at = [&](std::int64_t row, std::int64_t column) {
    return values[static_cast<std::size_t>(row * 32 + column)];
  };
  const Numbers expected = sequence(std::int64_t{16} * 64, [&](std::int64_t i) {
    const std::int64_t row = i % 64;
    const std::int64_t column = 16 + i / 64;
    double result = static_cast<double>(row) + (column < 20 ? at(row, column) : 0);
    for (std::int64_t other = 0; other < 32; ++other) result += at(row, other);
    return result -
           std::ranges::max(sequence(64, [&](std::int64_t other) { return at(other, column); }));
  });
  for (const TileLayout& layout : {warpgroup::mma_layout({64, 32}),
                                   TileLayout({64, 32}, {{64, 0, 1}, {2, 1, 1}}, {{16, 1, 2}})}) {
    const GuardedTensor y(device(), f32, {16, 64});
    run({}, 1, {x, y}, [&](const Tensors& t) {
      const Tile tile = load(t[0], layout);
      Tile result = where(is_before(layout, 1, 20), tile, 0) + Tile::coordinates(layout, 0).to(f32);
      result += reduce(tile, 1, combine::sum);
      result -= reduce(tile, 0, combine::max);
      store(t[1], rearrange(result.slice(1, 16, 16).transposed(),
                            TileLayout::coalesced({16, 64}, 128, 4)));
    });
    EXPECT_EQ(y.read(), expected);
  }
}

TEST_P(Tiles, CpAsyncFeedsMmaSync) {
  for (const DType dtype : {f16, bf16}) {
    // K is ragged, so the copies must fill with zeros.
    const Numbers a = normal(std::int64_t{32} * 88, dtype, 1);
    const Numbers b = normal(std::int64_t{24} * 88, dtype, 2);
    const GuardedTensor c(device(), f32, {32, 24});
    run({.threads = 32}, 1,
        {GuardedTensor(device(), dtype, {32, 88}, {}, a),
         GuardedTensor(device(), dtype, {24, 88}, {}, b), c},
        [&](const Tensors& t) {
          const SharedTensor left("a", SharedLayout::swizzled(dtype, {32, 32}));
          const SharedTensor right("b", SharedLayout::swizzled(dtype, {24, 32}));
          TileVar sums(Tile::full(warp::mma_layout({32, 24}), f32, 0));
          for (const Value k : range(3)) {
            cp_async::copy(left, t[0].tile({32, 32}, {0, k}),
                           TileLayout::coalesced({32, 32}, 32, 8));
            cp_async::copy(right, t[1].tile({24, 32}, {0, k}),
                           TileLayout::coalesced({24, 32}, 32, 2));
            cp_async::commit();
            cp_async::wait();
            warp::sync();
            sums = warp::mma(sums, load(left, warp::mma_layout({32, 32})),
                             load(right, warp::mma_b_layout({24, 32})));
            warp::sync();
          }
          store(t[2], sums);
        });
    EXPECT_TRUE(close(c.read(), reference_product(a, b, 32, 24), f32, 32));
  }
}

TEST_P(Tiles, AVectorBroadcastsOverRowsAndRowSumsStoreAsOne) {
  const GuardedTensor bias(device(), f32, {64}, {}, counting(64));
  const GuardedTensor sums(device(), f32, {16});
  run({}, 1, {bias, sums}, [](const Tensors& t) {
    const TileLayout layout = TileLayout::coalesced({16, 64}, 128, 4);
    store(t[1], reduce(Tile::coordinates(layout, 0).to(f32) + load(t[0], layout.reduced(0)), 1,
                       combine::sum));
  });
  EXPECT_EQ(sums.read(),
            sequence(16, [](std::int64_t row) { return static_cast<double>(64 * row + 2016); }));
}

TEST_P(Tiles, AFarTileNeverWrapsIntoTheTensor) {
  const GuardedTensor x(device(), f32, {2, 4}, {}, counting(8));
  run({}, 1, {x}, [](const Tensors& t) {
    GlobalTensor view = t[0];
    view = view[0];
    store(view.tile({1024}, {block::index() + (1 << 22)}),
          Tile::full(TileLayout::coalesced({1024}, 128), f32, -1));
  });
  EXPECT_EQ(x.read(), counting(8));
}

}  // namespace
}  // namespace lanewise::test
