// Natural ways to write a kernel give the right answer, and compile to the fast instructions.

#include "support/device_test.hpp"
#include "support/reference.hpp"
#include "twin_kernels.hpp"

namespace lanewise::test {
namespace {

using examples::Spelling;

class Fetching : public DeviceTest {
 protected:
  static Numbers small_integers(std::int64_t count, std::uint64_t seed) {
    Numbers values = normal(count, f16, seed, 0.7);
    for (double& value : values) value = std::round(value);
    return values;
  }
};

INSTANTIATE_TEST_SUITE_P(On, Fetching, DeviceTest::every_family(), DeviceTest::name);

TEST_P(Fetching, EverySpellingOfAGemmAgreesAloneAndInClusters) {
  constexpr std::int64_t m = 264, n = 40, k = 328;
  const Numbers a = small_integers(m * k, 1), b = small_integers(n * k, 2);
  const GuardedTensor left(device(), f16, {m, k}, {}, a), right(device(), f16, {n, k}, {}, b);
  const DeviceTensor rows(device(), i32, {m}, counting(m)), steps(device(), i32, {1}, {6});
  for (const auto& [way, cluster] : {std::pair{Spelling::carried_origin, 2},
                                     {Spelling::reduced_count, 1},
                                     {Spelling::gathered_rows, 2}}) {
    const GuardedTensor out(device(), f16, {m, n});
    BlockKernel("gemm", examples::twin_gemm, {.cluster = cluster})
        .launch(stream(), 2, {left, right.transposed(), rows, steps, out, static_cast<int>(way)});
    EXPECT_EQ(out.read(), reference_product(a, b, m, n)) << static_cast<int>(way);
  }
}

TEST_P(Fetching, ADotTakesALongKInParts) {
  constexpr std::int64_t m = 64, n = 64, k = 2000;
  const Numbers a = small_integers(m * k, 1), b = small_integers(n * k, 2);
  const GuardedTensor out(device(), f32, {m, n});
  BlockKernel("long",
              [](const GlobalTensor& x, const GlobalTensor& w, const GlobalTensor& to) {
                store(to.tile({m, n}, {0, 0}), dot(load(x.tile({m, 2048}, {0, 0})),
                                                   load(w.tile({n, 2048}, {0, 0})).transposed()));
              })
      .launch(
          stream(), 1,
          {DeviceTensor(device(), f16, {m, k}, a), DeviceTensor(device(), f16, {n, k}, b), out});
  EXPECT_EQ(out.read(), reference_product(a, b, m, n));
}

TEST_P(Fetching, AVarThatLosesItsAlignmentIsNotTrusted) {
  const GuardedTensor out(device(), f32, {64});
  BlockKernel("drift", [](const GlobalTensor& x, const GlobalTensor& to) {
    Var at(0);
    BlockVar total(zeros({64}));
    for (const Value i : pipelined(range(3))) {
      total += load(x.window({64}, {at}));
      at += 64;
      when(i == 1, [&] { at -= 1; });
    }
    store(to.tile({64}, {0}), total);
  }).launch(stream(), 1, {DeviceTensor(device(), f32, {256}, counting(256)), out});
  EXPECT_EQ(out.read(), sequence(64, [](auto i) { return static_cast<double>(3 * i + 191); }));
}

TEST_P(Fetching, AGatherReachesPastWhatAnI32Counts) {
  if (device().is_simulator()) GTEST_SKIP() << "it takes 2 GiB";
  constexpr std::int64_t far = std::int64_t{1} << 31;
  const Buffer memory(device(), far + 16);
  const TensorView x(memory.data(), u8, {3, 16}, {far / 2, 1});
  const GuardedTensor out(device(), u8, {3, 16});
  BlockKernel("far", [](const GlobalTensor& vast, const GlobalTensor& to) {
    store(vast[2].tile({16}, {0}), full({16}, constant(u8, 9)));
    store(to.tile({3, 16}, {0, 0}), gather(vast, {arange(3).unsqueeze(1) + 2, arange(16)}, 1));
  }).launch(stream(), 1, {x, out});
  EXPECT_EQ(out.read(), sequence(48, [](auto i) { return i < 16 ? 9.0 : 1.0; }));
}

TEST_P(Fetching, OneConditionMasksAWholeLoad) {
  const GuardedTensor out(device(), f32, {4, 64});
  BlockKernel("pages", [](const GlobalTensor& x, const GlobalTensor& to) {
    for (const Value i : pipelined(range(4))) {
      store(to[i].tile({64}, {0}),
            load(x.tile({64}, {i}), i != 1, 7) + load(x.tile({64}, {i}), i == 3));
    }
  }).launch(stream(), 1, {DeviceTensor(device(), f32, {256}, counting(256)), out});
  EXPECT_EQ(out.read(), sequence(256, [](auto i) {
              return static_cast<double>(i / 64 == 1 ? 7 : i / 64 == 3 ? 2 * i : i);
            }));
}

testing::AssertionResult is_fast(const Kernel& kernel, std::initializer_list<std::string> pieces) {
  const std::string text = explain(kernel);
  if (text.find("SLOW") != std::string::npos) return testing::AssertionFailure() << text;
  return contains(text, pieces);
}

TensorView matrix_4096() { return {nullptr, bf16, {4096, 4096}}; }

TEST(NoCliff, ForAnySpellingOfAGemm) {
  const TensorView table(nullptr, i32, {4096});
  const auto traced = [&](Spelling way, int cluster = 1) {
    return BlockKernel("gemm", examples::twin_gemm, {.cluster = cluster})
        .kernel(Target::sm_90a, {matrix_4096(), matrix_4096().transposed(), table, table,
                                 matrix_4096(), static_cast<int>(way)});
  };
  for (const Spelling way :
       {Spelling::carried_origin, Spelling::loaded_count, Spelling::reduced_count})
    EXPECT_TRUE(
        is_fast(traced(way), {"parameter 0 is fetched ahead by TMA, into 4", "wgmma m64n256"}));
  for (const Spelling way : {Spelling::gathered_rows, Spelling::clipped_rows})
    EXPECT_TRUE(
        is_fast(traced(way), {"8 x cp.async of 16 bytes", "into 4 stages", "wgmma m64n256"}));
  EXPECT_TRUE(
      is_fast(traced(Spelling::plain, 2), {"parameter 0 is fetched ahead by TMA, into",
                                           "parameter 1 is fetched ahead by TMA, multicast"}));
}

TEST(NoCliff, ForMasksOneRowTilesOrAmpere) {
  const BlockKernel copy("copy", examples::twin_copy);
  const Kernel by_rows = copy.kernel(Target::sm_90a, {matrix_4096(), matrix_4096(), 8, 0});
  EXPECT_TRUE(is_fast(by_rows, {"store of 16 bytes"}));
  EXPECT_FALSE(contains(explain(by_rows), {"store of 2 bytes"}));
  EXPECT_TRUE(is_fast(copy.kernel(Target::sm_90a, {matrix_4096(), matrix_4096(), 8, 1}),
                      {"store of 16 bytes"}));
  const BlockKernel sums("sums", examples::twin_column_sums);
  const TensorView totals(nullptr, f32, {64, 4096});
  EXPECT_TRUE(is_fast(sums.kernel(Target::sm_90a, {matrix_4096(), totals, 64, 1}),
                      {"by TMA, into 4 stages"}));
  EXPECT_TRUE(is_fast(sums.kernel(Target::sm_80, {matrix_4096(), totals, 64, 1}),
                      {"cp.async of 16 bytes", "into 4 stages"}));
}

TEST(NoCliff, ForProductsChainedThroughAState) {
  const BlockKernel kernel("chain", [](const GlobalTensor& x, const GlobalTensor& out) {
    BlockVar state(zeros({128, 128}));
    for (const Value i : pipelined(range(8))) {
      const Block rows = load(x.tile({64, 128}, {i, 0}));
      store(out.tile({64, 128}, {i, 0}),
            dot(rows, state.to(bf16)) + dot(dot(rows, rows.transposed()).to(bf16), rows));
      state += dot(rows.transposed(), rows);
    }
  });
  EXPECT_TRUE(is_fast(kernel.kernel(Target::sm_90a, {matrix_4096(), matrix_4096()}),
                      {"wgmma m64n64", "wgmma m64n128"}));
}

TEST(NoCliff, ForTensorsThatLieAcrossTheRows) {
  const Fused fused("across",
                    [](const Tensor& x) { return std::vector{x.transposed() * 2, x.sum(-2)}; });
  for (const Kernel& kernel :
       fused.kernels(Target::sm_90a, {matrix_4096()},
                     {TensorView(&fused, bf16, {4096, 4096}), TensorView(nullptr, f32, {4096})})) {
    EXPECT_TRUE(is_fast(kernel, {"global load of 16 bytes"}));
    EXPECT_FALSE(contains(explain(kernel), {"global load of 2 bytes"}));
  }
}

std::string explained(const std::function<void(const GlobalTensor&, const GlobalTensor&)>& body,
                      const TensorView& x = matrix_4096()) {
  return explain(BlockKernel("kernel", body).kernel(Target::sm_90a, {x, matrix_4096()}));
}

TEST(NoCliff, ForARaggedEdgeOfPaddedRows) {
  const auto copy = [](const GlobalTensor& x, const GlobalTensor& y) {
    store(y.tile({8, 1024}, {0, 0}), load(x.tile({8, 1024}, {0, 0})));
  };
  const std::string text = explained(copy, TensorView(nullptr, bf16, {9, 1001}, {1008, 1}));
  EXPECT_TRUE(contains(text, {"global load of 16 bytes"}));
  EXPECT_FALSE(contains(text, {"SLOW"}));
}

TEST(NoCliff, ForWhatSurroundsAProduct) {
  const std::string text = explained([](const GlobalTensor& x, const GlobalTensor& y) {
    const Block kept = -load(x.tile({64, 128}, {0, 0}));
    BlockVar sums(zeros({128, 128}));
    for (const Value i : pipelined(range(9))) sums += dot(load(x.tile({128, 64}, {1, i})), kept);
    atomic::add(y.tile({128, 128}, {0, 0}), sums.to(bf16) + load(x.tile({128, 128}, {2, 0})));
  });
  EXPECT_TRUE(contains(text, {"TMA"}));
  for (const char* slow : {"SLOW", "global load of 4 bytes", "atomic"})
    EXPECT_FALSE(contains(text, {slow})) << text;
}

TEST(NoCliff, ForHalvesOfARow) {
  const std::string text = explained([](const GlobalTensor& x, const GlobalTensor& y) {
    const std::vector<Block> halves = (-load(x.tile({32, 128}, {0, 0}))).split(1, 2);
    store(y.tile({32, 128}, {0, 0}), concatenate({halves[1], halves[0]}, 1));
  });
  EXPECT_TRUE(contains(text, {" 0 bytes of shared memory", "global store of 16 bytes"}));
}

TEST(Explanation, SaysWhatWasLostOnWhichLineAndWhatToChange) {
  const int line = __LINE__ + 2;
  const auto shifted = [](const GlobalTensor& x, const GlobalTensor& y) {
    const Block values = load(x[0].window({4096}, {block::index()}));
    store(y[0].tile({4096}, {0}), values);
  };
  EXPECT_TRUE(contains(explained(shifted),
                       {detail::text("fetching_test.cpp:", line,
                                     ": 32 x global load of 2 bytes\n  SLOW: it moves 2 bytes"),
                        "assume_multiple"}));
  EXPECT_TRUE(contains(explained(shifted, TensorView(nullptr, bf16, {9, 1001})),
                       {"parameter 0 is not a multiple of 16 bytes"}));
  EXPECT_TRUE(contains(explained([](const GlobalTensor& x, const GlobalTensor&) {
                         for (const Value i : pipelined(range(9)))
                           store(x.tile({8, 64}, {i, 0}), load(x.tile({8, 64}, {i, 1})));
                       }),
                       {"not fetched ahead: the kernel writes parameter 0"}));
  EXPECT_TRUE(
      contains(explained([](const GlobalTensor& x, const GlobalTensor& y) {
                 for (const Value i : range(9))
                   store(y.tile({48, 64}, {i, 0}),
                         dot(load(x.tile({48, 64}, {i, 0})), full({64, 64}, constant(bf16, 1))));
               }),
               {"write pipelined(", "takes mma.sync; wgmma needs rows in multiples of 64"}));
}

TEST(Explanation, ReportsSpills) {
  const BlockKernel kernel("wide", [](const GlobalTensor& x) {
    const Block row = load(x[0].tile({131072}, {0}));
    store(x[0].tile({131072}, {0}), row - row.max(0));
  });
  EXPECT_TRUE(
      contains(explain(kernel.kernel(Target::sm_90a, {TensorView(nullptr, f32, {1, 131072})})),
               {"SLOW: each thread spills"}));
}

TEST(Explanation, IsPrintedOnLoadingIfTheEnvironmentAsks) {
  const Device device = Device::simulator(Target::sm_90a);
  const DeviceTensor x(device, f32, {4, 64}, counting(256));
  const auto printed = [&](const char* setting) {
    setenv("LANEWISE_EXPLAIN", setting, 1);
    testing::internal::CaptureStderr();
    Fused("twice", [](const Tensor& t) { return t * 2; })({x}, {x}, device.stream());
    unsetenv("LANEWISE_EXPLAIN");
    return testing::internal::GetCapturedStderr();
  };
  EXPECT_TRUE(contains(printed("1"), {"kernel 'twice' on sm_90a", "each row goes to"}));
  EXPECT_EQ(printed(""), "");
}

}  // namespace
}  // namespace lanewise::test
