#include "short_kernels.hpp"
#include "support/device_test.hpp"
#include "support/random_expression.hpp"
#include "support/reference.hpp"

namespace lanewise::test {
namespace {

Matrix product_of(const Matrix& a, const Matrix& b) {
  return {a.rows, b.columns,
          reference_product(a.values, b.transposed().values, static_cast<std::size_t>(a.rows),
                            static_cast<std::size_t>(b.columns))};
}

class Dot : public DeviceTest {
 protected:
  /// Small integers, so that every product is exact.
  static Matrix random_matrix(std::int64_t rows, std::int64_t columns, std::uint64_t seed) {
    Numbers values = normal(rows * columns, f16, seed, 0.7);
    for (double& value : values) value = std::round(value);
    return {rows, columns, values};
  }

  [[nodiscard]] GuardedTensor holding(const Matrix& matrix, bool by_columns = false,
                                      std::int64_t shift = 0) const {
    return {device(),
            f16,
            {matrix.rows, matrix.columns},
            by_columns ? Dims{1, matrix.rows} : Dims{},
            matrix.values,
            shift};
  }
};

INSTANTIATE_TEST_SUITE_P(On, Dot, DeviceTest::every_family(), DeviceTest::name);

TEST_P(Dot, GemmInEveryOrderAndAlignment) {
  const BlockKernel kernel("gemm", examples::block_gemm);
  const Matrix a = random_matrix(136, 328, 1);
  const Matrix b = random_matrix(328, 264, 2);
  const Numbers expected = product_of(a, b).values;
  for (int order = 0; order < 5; ++order) {
    const GuardedTensor out(device(), order == 1 ? f32 : f16, {136, 264},
                            order == 3 ? Dims{1, 136} : Dims{});
    kernel.launch(stream(), 3,
                  {holding(a, order % 2 == 1, order / 4), holding(b, order >= 2, order / 4), out});
    EXPECT_EQ(out.read(), expected) << order;
  }
}

TEST_P(Dot, CausalAttention) {
  const BlockKernel kernel("attention", examples::block_attention);
  for (const auto& [length, depth] : {std::pair{400, 128}, {130, 64}}) {
    const Dims shape{1, 2, length, depth};
    std::vector<Numbers> values;
    std::vector<GuardedTensor> in;
    for (std::uint64_t i = 0; i < 3; ++i) {
      values.push_back(normal(std::int64_t{2} * length * depth, bf16, i));
      in.emplace_back(device(), bf16, shape, Dims{}, values.back());
    }
    const GuardedTensor out(device(), bf16, shape);
    kernel.launch(stream(), {ceil_div(length, 128), 2, 1},
                  {in[0], in[1], in[2], out, 0.125, depth});
    EXPECT_TRUE(close(out.read(),
                      reference_attention(values[0], values[1], values[2],
                                          {1, 2, length, length, depth}, true, 0.125),
                      bf16, 3));
  }
}

TEST_P(Dot, RandomShapesAndSourcesOfFactors) {
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    std::mt19937_64 random(seed);
    const auto pick = [&]<class T>(std::initializer_list<T> from) {
      return std::data(from)[random() % from.size()];
    };
    const std::int64_t m = pick({16, 48, 64, 128, 128, 192, 256});
    const std::int64_t n = pick({16, 32, 48, 64, 128});
    const std::int64_t k = pick({16, 32, 48, 64});
    const std::int64_t p = pick({8, 24, 64});
    const bool negates_a = random() % 2 == 0;
    const bool negates_b = random() % 2 == 0;
    const auto body = [&](const GlobalTensor& a, const GlobalTensor& b, const GlobalTensor& c,
                          const GlobalTensor& to) {
      const Block left = load(a.tile({m, k}, {0, 0}));
      const Block right = load(b.tile({k, n}, {0, 0}));
      const Block first = dot(negates_a ? -left : left, negates_b ? -right : right);
      const Block second = dot((first - first.max(1)).to(f16), load(c.tile({n, p}, {0, 0})));
      store(to.tile({p, m}, {0, 0}),
            (second + first.sum(1)).transposed() + second.min(0).transposed());
    };
    const Matrix a = random_matrix(m, k, seed);
    const Matrix b = random_matrix(k, n, seed + 1);
    const Matrix c = random_matrix(n, p, seed + 2);
    const GuardedTensor out(device(), f32, {p, m}, pick({Dims{}, Dims{1, p}}));
    BlockKernel("chain", body, pick({BlockOptions{}, {}, {128}, {256}}))
        .launch(stream(), 1,
                {holding(a, pick({false, true})), holding(b, pick({false, true})),
                 holding(c, pick({false, true})), out});
    const Matrix first = product_of(a, b) * (negates_a == negates_b ? 1 : -1);
    const Matrix second = product_of(first - first.max(1), c);
    EXPECT_EQ(out.read(),
              ((second + first.sum(1)).transposed() + second.min(0).transposed()).values)
        << "seed " << seed;
  }
}

TEST_P(Dot, TilesChosenByDataAndTwoSumsAtOnce) {
  const Matrix a = random_matrix(128, 192, 1);
  const Matrix b = random_matrix(192, 64, 2);
  const DeviceTensor order(device(), i32, {3}, {2, 0, 1});
  // One thread can read a scalar ahead of the rest, but not an element of a Block.
  for (const bool through_block : {false, true}) {
    const auto body = [&](const GlobalTensor& x, const GlobalTensor& y, const GlobalTensor& table,
                          const GlobalTensor& to) {
      BlockVar sums(zeros({128, 64}));
      BlockVar again(full({128, 64}, 1.0));
      for (const Value i : pipelined(range(3))) {
        const Value k = through_block ? load(table.tile({1}, {i})).item() : load(table(i));
        const Block left = load(x.tile({128, 64}, {0, k}));
        const Block right = load(y.tile({64, 64}, {k, 0}));
        sums += dot(left, right);
        again += dot(left, right);
      }
      store(to.tile({128, 64}, {0, 0}), sums + again);
    };
    const GuardedTensor out(device(), f32, {128, 64});
    BlockKernel("table", body).launch(stream(), 1, {holding(a), holding(b), order, out});
    EXPECT_EQ(out.read(), (product_of(a, b) * 2 + 1).values);
  }
}

TEST_P(Dot, ProductsInFlightKeepTheirFactorsAndTheirOrder) {
  const Matrix x = random_matrix(192, 64, 1), w = random_matrix(64, 64, 2);
  const GuardedTensor each(device(), f32, {192, 64}), total(device(), f32, {64, 64});
  BlockKernel("flight", [](const GlobalTensor& rows, const GlobalTensor& weights,
                           const GlobalTensor& out, const GlobalTensor& last) {
    const Block kept = -load(weights.tile({64, 64}, {0, 0}));
    BlockVar state(zeros({64, 64}));
    for (const Value i : pipelined(range(3), 2)) {
      const Block own = load(rows.tile({64, 64}, {i, 0}));
      // The second and third pass through one buffer.
      const Block first = dot(own, kept);
      const Block second = dot(own, kept + kept);
      const Block third = dot(own, -kept);
      state += dot(own.transposed(), own);
      store(out.tile({64, 64}, {i, 0}), first + dot(own, kept) + second * 3 - third);
    }
    store(last.tile({64, 64}, {0, 0}), state);
  }).launch(stream(), 1, {holding(x), holding(w), each, total});
  EXPECT_EQ(each.read(), (product_of(x, w) * -9).values);
  EXPECT_EQ(total.read(), product_of(x.transposed(), x).values);
}

TEST_P(Dot, SumsAreAddedToTilesThatAreOutsideOrCut) {
  const Matrix a = random_matrix(64, 64, 1), b = random_matrix(64, 64, 2);
  const Matrix sums = product_of(a, b);
  const BlockKernel kernel(
      "add", [](const GlobalTensor& x, const GlobalTensor& y, const GlobalTensor& to) {
        const Block left = load(x.tile({64, 64}, {0, 0}));
        const Block right = load(y.tile({64, 64}, {0, 0}));
        for (const Value i : range(-1, 3))
          atomic::add(to.tile({64, 64}, {i, 0}), dot(left, right).to(to.dtype()));
      });
  for (const auto& [type, width] : {std::pair{f32, 64}, {f32, 36}, {f32, 37}, {f16, 40}}) {
    const GuardedTensor out(device(), type, {100, width}, {72, 1},
                            Numbers(static_cast<std::size_t>(width) * 100, 1));
    kernel.launch(stream(), 2, {holding(a), holding(b), out});
    EXPECT_EQ(out.read(),
              sequence(std::int64_t{100} * width,
                       [&, n = width](auto i) { return 1 + 2 * sums.at(i / n, i % n); }))
        << width;
  }
}

TEST_P(Dot, AResidualIsReadUpToARaggedEdge) {
  constexpr std::int64_t m = 100, n = 117, k = 77;
  const Matrix a = random_matrix(m, k, 1), b = random_matrix(k, n, 2), c = random_matrix(m, n, 3);
  const auto padded = [&](const Matrix& matrix) {
    return GuardedTensor(device(), f16, {matrix.rows, matrix.columns}, {128, 1}, matrix.values);
  };
  const GuardedTensor out = padded(c * 0), sums(device(), f32, {m, 1});
  BlockKernel("residual", [](const GlobalTensor& x, const GlobalTensor& y, const GlobalTensor& z,
                             const GlobalTensor& to, const GlobalTensor& totals) {
    BlockVar product(zeros({128, 128}));
    for (const Value i : pipelined(range(2)))
      product += dot(load(x.tile({128, 64}, {0, i})), load(y.tile({64, 128}, {i, 0})));
    const Block all = product + load(z.tile({128, 128}, {0, 0}), 2).to(f32);
    store(to.tile({128, 128}, {0, 0}), all);
    store(totals.tile({128, 1}, {0, 0}), all.sum(1));
  }).launch(stream(), 1, {padded(a), padded(b), padded(c), out, sums});
  const Matrix expected = product_of(a, b) + c;
  EXPECT_EQ(out.read(), expected.values);
  EXPECT_EQ(sums.read(), (expected.sum(1) + 2.0 * (128 - n)).values);
}

TEST(DotLowering, RegistersGoToWhatNeedsThem) {
  const TensorView matrix(nullptr, bf16, {4096, 4096});
  const auto threads = [&](std::int64_t columns, bool gathers, BlockOptions options) {
    const auto body = [&](const GlobalTensor& x, const GlobalTensor& out) {
      BlockVar sums(zeros({128, columns}));
      for (const Value k : pipelined(range(64), 3)) {
        sums += dot(gathers ? gather(x, {arange(128).unsqueeze(1) * 3, k * 64 + arange(64)})
                            : load(x.tile({128, 64}, {0, k})),
                    load(x.tile({64, columns}, {k, 0})));
      }
      store(out.tile({128, columns}, {0, 0}), sums);
    };
    const TensorView out(&matrix, bf16, {4096, 4096});
    const Kernel kernel = BlockKernel("gemm", body, options).kernel(Target::sm_90a, {matrix, out});
    const CompiledKernel compiled = compile(kernel);
    EXPECT_EQ(compiled.spill_bytes, 0);
    return std::pair(kernel.threads(), 65536 / (compiled.registers * kernel.threads()));
  };
  // Threads in a block, and blocks on a multiprocessor.
  EXPECT_EQ(threads(256, true, {}), std::pair(384, 1));
  EXPECT_EQ(threads(128, true, {}), std::pair(512, 1));
  EXPECT_EQ(threads(128, true, {.threads = 128}), std::pair(256, 2));
  EXPECT_EQ(threads(128, false, {.threads = 128}), std::pair(256, 2));
}

TEST(DotLowering, OneSourceUsesEachTargetsOwnInstructions) {
  const TensorView matrix(nullptr, bf16, {512, 512});
  const TensorView heads(nullptr, bf16, {2, 2, 512, 128});
  for (const auto& [target, product] : {std::pair{Target::sm_90a, "wgmma.mma_async"},
                                        {Target::sm_100a, "tcgen05.mma"},
                                        {Target::sm_120, "mma.sync"}}) {
    for (const Kernel& kernel : {BlockKernel("gemm", examples::block_gemm)
                                     .kernel(target, {matrix, matrix.transposed(), matrix}),
                                 BlockKernel("attention", examples::block_attention)
                                     .kernel(target, {heads, heads, heads, heads, 1.0, 128})}) {
      EXPECT_TRUE(contains(to_ptx(kernel), {product, "cp.async.bulk.tensor"}));
      const CompiledKernel compiled = compile(kernel);
      EXPECT_EQ(compiled.advisories, std::vector<std::string>{});
      if (target != Target::sm_120) {
        EXPECT_EQ(compiled.spill_bytes, 0) << kernel.name() << ' ' << to_string(target);
      }
    }
  }
}

}  // namespace
}  // namespace lanewise::test
