#include "cli/selftest/check.hpp"
#include "cli/selftest/isolate.hpp"
#include "support/errors.hpp"
#include "support/tool.hpp"

#include <csignal>
#include <thread>

namespace lanewise::test {
namespace {

using namespace std::chrono_literals;

class SelfTestOn : public testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(Simulated, SelfTestOn,
                         testing::Values("sm_80", "sm_90a", "sm_100a", "sm_103a", "sm_120"),
                         [](const auto& target) { return target.param; });

TEST_P(SelfTestOn, EveryCheckPasses) {
  const Outcome outcome = shell("\"$LANEWISE\" selftest --device simulator --target " + GetParam());
  EXPECT_EQ(outcome.status, 0) << outcome.output;
  EXPECT_TRUE(contains(outcome.output, {"device:   the " + GetParam() + " simulator", "release 13",
                                        "ok    portable gemm_swiglu, 11 cases", "checks passed"}));
  EXPECT_EQ(outcome.output.find("ok    tcgen05.mma and TMA in pairs") != std::string::npos,
            has_tensor_memory(parse_target(GetParam())));
}

TEST(SelfTest, SaysWhyItCannotStart) {
  for (const auto& [arguments, message] : std::vector<std::pair<std::string, std::string>>{
           {"--gpu 99", "GPU"},
           {"--target sm_100a", "add --device simulator"},
           {"--device simulator --target sm_70", "unknown target 'sm_70'"},
           {"--device simulator --filter tcgen05", "no check for sm_90a has 'tcgen05'"}}) {
    const Outcome outcome = shell("\"$LANEWISE\" selftest " + arguments);
    EXPECT_NE(outcome.status, 0);
    EXPECT_TRUE(contains(outcome.output, {message}));
  }
}

TEST(SelfTest, AFailedCheckNamesItsCaseAndTheRestStillRun) {
  const Outcome outcome =
      shell("LANEWISE_PORTABLE=maybe \"$LANEWISE\" selftest --device simulator --filter 'D=64'");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_TRUE(contains(
      outcome.output,
      {"set:      LANEWISE_PORTABLE=maybe", "FAIL  attention D=64", "FAIL  portable attention D=64",
       "splits=1: LANEWISE_PORTABLE: it must be 0 or 1, not 'maybe'", "0 of 2 checks passed"}));
}

TEST(SelfTest, AHangACrashAndAWrongAnswerEachFail) {
  const auto failure = [](const std::function<bool()>& body,
                          std::chrono::milliseconds patience = 60s) {
    const selftest::Ending ending = selftest::isolate(body, patience);
    return ending.succeeded ? "" : ending.output;
  };
  const auto hangs = [] {
    std::this_thread::sleep_for(1h);
    return true;
  };
  EXPECT_TRUE(contains(failure(hangs, 50ms), {"stopped after 0.05 s"}));
  EXPECT_TRUE(contains(failure([] { return std::raise(SIGKILL) == 0; }), {"signal 9"}));
  const auto writes_nothing = [] {
    selftest::Trial trial({Device::simulator(Target::sm_80)}, {});
    trial.expect("idle", {trial.device(), f32, {2}, {1, 2}}, {1, 2}, 0.5, [](const Device&) {});
    return trial.passed();
  };
  EXPECT_TRUE(contains(failure(writes_nothing), {"idle: 2 of 2 elements are wrong"}));
}

}  // namespace
}  // namespace lanewise::test
