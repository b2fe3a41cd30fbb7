#include "runtime/files.hpp"
#include "support/device_test.hpp"
#include "support/reference.hpp"

#include <lanewise/lanewise.hpp>

namespace lanewise::test {
namespace {

using Use = TuningTensor::Use;

struct Scaling {
  int threads;
  double factor;
  int first;

  bool operator==(const Scaling&) const = default;
};

Kernel scaling_kernel(const Scaling& config) {
  return trace("scale", {.threads = config.threads}, [&](Arguments& args) {
    const GlobalTensor x = args.tensor("x", f32, 1);
    const GlobalTensor y = args.tensor("y", f32, 1);
    for (const Value i : range(thread::index() + config.first, x.extent(0), config.threads))
      store(y(i), load(x(i)) * config.factor);
  });
}

TuningCandidate scaling(const std::string& name, const Scaling& config) {
  return {name, [=](const std::vector<TensorView>& tensors, const Stream& stream) {
            stream.device()
                .load(scaling_kernel, config)
                .launch(stream, 1, {tensors[0], tensors.back()});
          }};
}

class Autotune : public DeviceTest {
 protected:
  void TearDown() override { device().tunings().clear(); }

  AutotuneOptions counted() {
    return {.progress = [this](const TuningTrial&, std::size_t done, std::size_t) {
      EXPECT_EQ(done, ++reports);
    }};
  }

  std::size_t reports = 0;
};
INSTANTIATE_TEST_SUITE_P(On, Autotune, DeviceTest::backends(), DeviceTest::name);

TEST_P(Autotune, KeepsTheFastestRightCandidateAndWritesNothing) {
  const Numbers values = normal(20000, f32, 1);
  const GuardedTensor x(device(), f32, {20000}, {}, values, 1);
  const GuardedTensor y(device(), f32, {20000}, {}, Numbers(20000, 3));
  const TuningResult result = autotune(
      device(), "scale", {{x}, {y, Use::output}},
      {scaling("slow", {1, 2, 0}), scaling("wrong", {1024, 2.01, 0}), scaling("fast", {256, 2, 0}),
       scaling("partial", {1024, 2, 1}), scaling("broken", {2000, 2, 0})},
      counted());
  EXPECT_EQ(result.winner, "fast");
  EXPECT_EQ(device().tunings().find("scale"), "fast");
  EXPECT_EQ(reports, 5);
  EXPECT_TRUE(contains(result.trials[1].problem, {"tensor 1 is wrong"}));
  EXPECT_TRUE(contains(result.trials[3].problem, {"nan", "at offset 0"}));
  EXPECT_TRUE(contains(result.trials[4].problem, {"1 to 1024 threads"}));
  EXPECT_EQ(x.read(), values);
  EXPECT_EQ(y.read(), Numbers(20000, 3));
}

TEST_P(Autotune, AnUpdatedTensorStartsAfreshForEachCandidate) {
  const DeviceTensor x(device(), f32, {64}, counting(64));
  const TuningResult result =
      autotune(device(), "in place", {{x, Use::updated}},
               {scaling("a", {32, 2, 0}), scaling("b", {64, 2, 0})}, counted());
  EXPECT_TRUE(result.trials[0].seconds && result.trials[1].seconds);
  EXPECT_EQ(x.read(), counting(64));
}

TEST_P(Autotune, AnInputWithinAnotherStaysThere) {
  const DeviceTensor x(device(), f32, {64}, counting(64));
  const DeviceTensor y(device(), f32, {64});
  const TuningCandidate plain = scaling("plain", {32, 2, 0});
  const auto run = [&](const std::vector<TensorView>& copies, const Stream& stream) {
    EXPECT_NE(copies[0].data(), x.data());
    EXPECT_EQ(copies[1].data(), copies[0].slice(0, 5, 9).data());
    plain.run(copies, stream);
  };
  const TuningResult result = autotune(
      device(), "nested", {{x}, {x.slice(0, 5, 9)}, {y, Use::output}}, {{"checking", run}});
  EXPECT_EQ(result.winner, "checking");
}

TEST_P(Autotune, RefusesWhatItCannotCheck) {
  const DeviceTensor x(device(), f32, {8}, counting(8));
  const auto refused = [&](const std::string& message, Use use,
                           const std::vector<TuningCandidate>& candidates) {
    return fails(ErrorKind::argument, {message},
                 [&] { autotune(device(), "p", {{x}, {x, use}}, candidates); });
  };
  const TuningCandidate good = scaling("good", {8, 2, 0});
  EXPECT_TRUE(refused("at least one candidate", Use::output, {}));
  EXPECT_TRUE(refused("marked as output", Use::input, {good}));
  EXPECT_TRUE(refused("a name that no other has", Use::output, {good, good}));
  EXPECT_TRUE(
      refused("writes nothing to tensor 1", Use::output, {scaling("idle", {8, 2, 8}), good}));
  EXPECT_TRUE(device().tunings().empty());
}

// Tuning runs every tuning that the library can choose, and checks each against the first.
TEST_P(Autotune, EveryLibraryCandidatePassesAndTheWinnerIsUsed) {
  const std::int64_t m = device().is_simulator() ? 24 : 520;
  const GuardedTensor a(device(), bf16, {m, 136}, {}, normal(m * 136, bf16, 1));
  const GuardedTensor w(device(), bf16, {m + 16, 136}, {}, normal((m + 16) * 136, bf16, 2));
  const GuardedTensor out(device(), bf16, {m, m + 16});
  const GuardedTensor y(device(), bf16, a.shape());
  const auto head = [](const TensorView& rows) {
    return TensorView(rows.data(), bf16, {1, 1, rows.extent(0), 128}, {0, 0, 136, 1});
  };
  const AutotuneOptions all_pass{
      .progress = [](const TuningTrial& trial, std::size_t, std::size_t) {
        EXPECT_TRUE(trial.seconds) << trial.name << ": " << trial.problem;
      }};
  const std::vector<std::string> winners{
      tune_gemm(a, w.transposed(), out, device(), {}, all_pass).winner,
      tune_gemm_swiglu(a, w, w, out, device(), {}, all_pass).winner,
      tune_softmax(a, y, device(), {}, all_pass).winner,
      tune_attention(head(a), head(w), head(w), head(y), device(), {.causal = true}, all_pass)
          .winner};
  const detail::TemporaryFolder folder;
  device().tunings().save(folder.path() / "tunings.json");
  device().tunings().clear();
  EXPECT_EQ(device().tunings().load(folder.path() / "tunings.json"), 4);
  EXPECT_EQ(
      to_string(
          plan_attention(head(a), head(w), head(w), head(y), device(), {.causal = true}).tuning),
      winners[3]);
  EXPECT_EQ(to_string(plan_gemm(a, w.transposed(), out, device()).tuning), winners[0]);
  EXPECT_EQ(to_string(plan_gemm_swiglu(a, w, w, out, device()).tuning), winners[1]);
  EXPECT_EQ(to_string(plan_softmax(a, y, device()).tuning), winners[2]);
  gemm(a, w.transposed(), out, stream());
  EXPECT_TRUE(close(out.read(),
                    reference_product(a.read(), w.read(), static_cast<std::size_t>(m),
                                      static_cast<std::size_t>(m + 16)),
                    bf16, 1.01));
}

}  // namespace
}  // namespace lanewise::test
