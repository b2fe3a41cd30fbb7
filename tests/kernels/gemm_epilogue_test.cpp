#include "support/device_test.hpp"
#include "support/gemm_tunings.hpp"
#include "support/reference.hpp"

#include <lanewise/lanewise.hpp>

#include <numeric>

namespace lanewise::test {
namespace {

class UserEpilogue : public DeviceTest {};
INSTANTIATE_TEST_SUITE_P(On, UserEpilogue, DeviceTest::every_family(), DeviceTest::name);

TEST_P(UserEpilogue, OnlyADualGemmHasASecondProduct) {
  const GemmEpilogue reglu("reglu", [](const Tile& gate, const EpilogueInputs& in) {
    return max(gate, 0) * in.second();
  });
  const DeviceTensor a(device(), bf16, {1, 2}, {1, 2});
  const DeviceTensor gate(device(), bf16, {2, 2}, {1, -1, 1, -1});
  const DeviceTensor up(device(), bf16, {2, 2}, {3, 3, 1, 1});
  const GuardedTensor out(device(), f32, {1, 2});
  dual_gemm(a, gate, up, out, reglu, {}, stream());
  EXPECT_EQ(out.read(), (Numbers{15, 0}));
  EXPECT_TRUE(
      fails(ErrorKind::argument, {"dual_gemm"}, [&] { gemm(a, gate, out, reglu, {}, stream()); }));
}

TEST_P(UserEpilogue, IsPlannedAndTunedUnderItsOwnName) {
  const auto residual = [](const Tile& product, const EpilogueInputs& in) {
    return product * in[0] + in[1];
  };
  const GemmEpilogue tuned("tuned \"1\"", residual), other("other", residual);
  const GemmEpilogue gate("gate", [](const Tile& product, const EpilogueInputs& in) {
    return product * in.second() + in[0];
  });
  const GuardedTensor a(device(), bf16, {8, 44}, {}, normal(8 * 44, bf16, 1));
  const GuardedTensor b(device(), bf16, {44, 16}, {}, normal(44 * 16, bf16, 2));
  const Numbers before = normal(8 * 16, bf16, 3);
  const GuardedTensor out(device(), bf16, {8, 16}, {}, before);
  const AutotuneOptions all_pass{
      .progress = [](const TuningTrial& trial, std::size_t, std::size_t) {
        EXPECT_TRUE(trial.seconds) << trial.name << ": " << trial.problem;
      }};
  const auto plan = [&](const GemmEpilogue& epilogue) {
    return plan_gemm(a, b, out, epilogue, {2, out}, device());
  };
  device().tunings().clear();
  const GemmPlan untuned = plan(tuned);
  EXPECT_TRUE(untuned.repacks_a && untuned.workspace_bytes > 0);

  const TuningResult result = tune_gemm(a, b, out, tuned, {2, out}, device(), {}, all_pass);
  EXPECT_EQ(to_string(plan(tuned).tuning), result.winner);
  // Whatever won, the last candidate is not the library's own choice.
  const std::string problem =
      std::string("gemm bf16>bf16 batches=1 m=8 n=16 k=44 contiguous=kn extra=2,0") +
      (family() != device().target() ? " portable" : "");
  EXPECT_EQ(device().tunings().find(problem + " epilogue=tuned \"1\""), result.winner);
  device().tunings().set(problem + " epilogue=tuned \"1\"", result.trials.back().name);
  EXPECT_EQ(to_string(plan(tuned).tuning), result.trials.back().name);
  EXPECT_EQ(plan(other).tuning, untuned.tuning);
  device().tunings().set(problem, result.trials[1].name);
  EXPECT_EQ(to_string(plan(other).tuning), result.trials[1].name);

  const std::string winner =
      tune_dual_gemm(a, b, b, out, gate, {out}, device(), {}, all_pass).winner;
  EXPECT_EQ(to_string(plan_dual_gemm(a, b, b, out, gate, {out}, device()).tuning), winner);
  EXPECT_EQ(out.read(), before);
  device().tunings().clear();
}

TEST_P(UserEpilogue, TakesVectorsMatricesIntegersAndNumbers) {
  constexpr std::int64_t m = 264;
  constexpr std::int64_t n = 280;
  const GemmEpilogue layer("layer \"1\"", [](const Tile& product, const EpilogueInputs& in) {
    return where(in[3] == 0, -1, max(product * in[0] + in[1], 0) + in[2] * in[4]);
  });
  const GuardedTensor a(device(), bf16, {m, 40}, {}, normal(m * 40, bf16, 1));
  const GuardedTensor w(device(), bf16, {n, 40}, {}, normal(n * 40, bf16, 2));
  const GuardedTensor scales(device(), f32, {m, 1}, {}, normal(m, f32, 3));
  const GuardedTensor bias(device(), f16, {n}, {}, normal(n, f16, 4));
  const Numbers kept = sequence(n, [](std::int64_t i) { return i % 5; });
  const GuardedTensor mask(device(), u8, {n}, {}, kept);
  const Numbers residual = normal(m * n, bf16, 5);

  Numbers expected = reference_product(a.read(), w.read(), m, n);
  const Numbers row_scales = scales.read();
  const Numbers biases = bias.read();
  for (std::size_t i = 0; i < expected.size(); ++i) {
    expected[i] =
        kept[i % n] == 0
            ? -1
            : std::max(2 * expected[i] * row_scales[i / n] + biases[i % n], 0.0) + residual[i] / 4;
  }
  for (const GemmTuning& tuning : tunings_of_each_kind(family())) {
    const GuardedTensor out(device(), bf16, {m, n}, {}, residual);
    gemm(a, w.transposed(), out, layer, {scales, bias, out, mask, 0.25}, stream(),
         {.alpha = 2, .tuning = tuning});
    EXPECT_TRUE(close(out.read(), expected, bf16, 1.01)) << to_string(tuning);
  }
}

TEST_P(UserEpilogue, KnowsEachElementsPlace) {
  const GemmEpilogue place("place", [](const Tile& product, const EpilogueInputs& in) {
    return product + ((in.batch * 136 + in.row) * 75 + in.column).to(f32);
  });
  const DeviceTensor zeros(device(), f16, {2, 136, 8}, Numbers(2176, 0));
  const TensorView b = TensorView(zeros.data(), f16, {75, 8}).transposed();
  for (const GemmTuning& tuning : tunings_of_each_kind(family())) {
    for (const Dims& strides : {Dims(), Dims{10200, 1, 136}}) {
      const GuardedTensor out(device(), f32, {2, 136, 75}, strides);
      gemm(zeros, b, out, place, {}, stream(), {.tuning = tuning});
      EXPECT_EQ(out.read(), counting(out.size())) << to_string(tuning);
    }
  }
}

TEST_P(UserEpilogue, IsTracedOnceAndRefusedWhenWrong) {
  const DeviceTensor a(device(), f16, {8, 8}, Numbers(64, 1));
  const DeviceTensor out(device(), f16, {8, 8});
  int calls = 0;
  const GemmEpilogue add("add", [&](const Tile& product, const EpilogueInputs& in) {
    ++calls;
    return product + in[0];
  });
  gemm(a, a, out, add, {1}, stream());
  const int while_tracing = calls;
  gemm(a, a, out, add, {2.5}, stream());
  EXPECT_EQ(calls, while_tracing);

  const auto refused = [&](const std::string& message, const GemmEpilogue& epilogue,
                           const std::vector<LaunchArgument>& inputs) {
    return fails(ErrorKind::argument, {message},
                 [&] { gemm(a, a, out, epilogue, inputs, stream()); });
  };
  const GemmEpilogue sums("sums", [](const Tile& product, const EpilogueInputs&) {
    return reduce(product, 1, combine::sum);
  });
  EXPECT_TRUE(refused("reads input 0 but the call gives 0", add, {}));
  EXPECT_TRUE(refused("at most 8 inputs", add, std::vector<LaunchArgument>(9, 1)));
  EXPECT_TRUE(refused("'input 0' has shape [3, 8]", add, {a.slice(0, 0, 3)}));
  EXPECT_TRUE(refused("'sums' must work element by element", sums, {}));
  EXPECT_TRUE(refused("has no function", {"none", {}}, {}));
  EXPECT_EQ(out.read(), Numbers(64, 10.5));
}

TEST_P(UserEpilogue, WritesSeveralOutputsAndRowSums) {
  const GemmEpilogue several("several", [](const Tile& product, const EpilogueInputs& in) {
    return std::vector{product + in[0], max(product, 0), product + 1};
  });
  constexpr std::int64_t m = 136, n = 298, k = 128;
  Numbers a = normal(m * k, f16, 1), b = normal(n * k, f16, 2);
  for (Numbers* matrix : {&a, &b})
    std::ranges::transform(*matrix, matrix->begin(), [](double x) { return std::round(x); });
  const Numbers product = reference_product(a, b, m, n);
  const DeviceTensor left(device(), f16, {m, k}, a), right(device(), f16, {n, k}, b);
  std::vector<GemmTuning> tunings = tunings_of_each_kind(family());
  if (family() == Target::sm_90a)
    tunings.push_back(
        {.tile_m = 64, .tile_n = 64, .schedule = GemmSchedule::split_k, .cluster = 1, .splits = 2});
  for (const GemmTuning& tuning : tunings) {
    const GuardedTensor out(device(), f16, {m, n}, {304, 1}), positive(device(), f16, {m, n}),
        sums(device(), f32, {m, 1});
    gemm(left, right.transposed(), {out, positive, sums}, several, {2}, stream(),
         {.tuning = tuning});
    const auto at = [&](std::int64_t i) { return product[static_cast<std::size_t>(i)]; };
    EXPECT_EQ(out.read(), sequence(m * n, [&](auto i) { return at(i) + 2; })) << to_string(tuning);
    EXPECT_EQ(positive.read(), sequence(m * n, [&](auto i) { return std::max(at(i), 0.0); }))
        << to_string(tuning);
    EXPECT_EQ(sums.read(), sequence(m,
                                    [&](auto row) {
                                      return std::accumulate(product.begin() + row * n,
                                                             product.begin() + (row + 1) * n,
                                                             double{n});
                                    }))
        << to_string(tuning);
  }
  const DeviceTensor out(device(), f16, {m, n}), other(device(), f16, {m, n});
  const auto refusal = [&](const std::string& reason, const std::vector<TensorView>& outputs) {
    return fails(ErrorKind::argument, {reason},
                 [&] { gemm(left, right.transposed(), outputs, several, {2}, stream()); });
  };
  EXPECT_TRUE(refusal("returns 3 tile(s) but the call has 2", {out, other}));
  EXPECT_TRUE(refusal("overlap", {out, other, out}));
  EXPECT_TRUE(refusal("'output 1' has shape", {out, other.slice(1, 0, 2)}));
}

}  // namespace
}  // namespace lanewise::test
