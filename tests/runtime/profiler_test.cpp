#include "runtime/files.hpp"
#include "support/device_test.hpp"

#include <lanewise/lanewise.hpp>

#include <nlohmann/json.hpp>

#include <optional>
#include <set>
#include <thread>

namespace lanewise::test {
namespace {

const char* const awkward_name = "pass \"%0\"\n";

Kernel counting_kernel(bool with_spans) {
  return trace("count", {.threads = 64}, [&](Arguments& args) {
    const GlobalTensor counts = args.tensor("counts", i32, 1);
    const auto work = [&](int passes) {
      std::optional<profile::Span> whole;
      if (with_spans) whole.emplace("whole");
      for (const Value i : range(passes)) {
        std::optional<profile::Span> pass;
        if (with_spans) pass.emplace(awkward_name);
        atomic::add(counts(i), 1);
      }
    };
    block::specialize({{.warps = 1, .body = [&] { work(2); }, .name = "short"},
                       {.warps = 1, .body = [&] { work(5); }, .name = "long"}});
  });
}

class Profile : public DeviceTest {};
INSTANTIATE_TEST_SUITE_P(On, Profile, DeviceTest::backends(), DeviceTest::name);

TEST_P(Profile, RecordsNestedSpansForEachRole) {
  const DeviceTensor counts(device(), i32, {5}, Numbers(5, 0));
  const Profiler profiler(stream(), {.blocks = 2, .spans_per_warp = 4});
  device().load(counting_kernel(true)).launch(profiler.stream(), 3, {counts});
  device().load(counting_kernel(false)).launch(profiler.stream(), 1, {counts});
  EXPECT_EQ(counts.read(), Numbers({256, 256, 128, 128, 128}));
  EXPECT_EQ(profiler.dropped_spans(), 4);

  const std::vector<ProfiledSpan> spans = profiler.spans();
  ASSERT_EQ(spans.size(), 14);
  const ProfiledSpan* whole = spans.data();
  for (const ProfiledSpan& span : spans) {
    if (span.name == "whole") whole = &span;
    EXPECT_EQ(span.role, span.warp == 0 ? "short" : "long");
    EXPECT_TRUE(span.block == whole->block && span.warp == whole->warp);
    EXPECT_TRUE(0 <= whole->begin && whole->begin <= span.begin && span.begin <= span.end &&
                span.end <= whole->end);
  }

  const detail::TemporaryFolder folder;
  profiler.save(folder.path() / "trace.json");
  const auto file =
      nlohmann::json::parse(detail::read_file(folder.path() / "trace.json").value_or(""));
  std::multiset<std::string> names;
  for (const auto& event : file["traceEvents"])
    names.insert(event["ph"] == "X" ? event["name"] : event["args"]["name"]);
  EXPECT_EQ(names.count(awkward_name), 10);
  EXPECT_EQ(names.count("long, warp 1"), 2);
  EXPECT_EQ(names.count("count, launch 0, block 1"), 1);
}

TEST_P(Profile, LaunchesFurtherApartThanHalfTheClocksRangeStayInOrder) {
  if (device().is_simulator()) GTEST_SKIP() << "a simulator has no time between launches";
  const DeviceTensor counts(device(), i32, {5}, Numbers(5, 0));
  const Profiler profiler(stream());
  const Function function = device().load(counting_kernel(true));
  function.launch(profiler.stream(), 1, {counts});
  std::this_thread::sleep_for(std::chrono::milliseconds(2500));
  function.launch(profiler.stream(), 1, {counts});
  EXPECT_NEAR(static_cast<double>(profiler.spans().back().begin), 3e9, 1e9);
}

TEST_P(Profile, SeesInsideTheLibrarysKernels) {
  const DeviceTensor a(device(), f16, {128, 128}, Numbers(16384, 1));
  const DeviceTensor out(device(), f16, {128, 128});
  const Profiler profiler(stream());
  gemm(a, a, out, profiler.stream(), {.tuning = {{128, 256, GemmSchedule::cooperative, 2}}});
  EXPECT_EQ(out.read(), Numbers(16384, 128));
  std::set<std::string> seen;
  for (const ProfiledSpan& span : profiler.spans()) seen.insert(span.role + ": " + span.name);
  EXPECT_EQ(seen, std::set<std::string>({"loader: load", "multiplier: epilogue",
                                         "multiplier: last stores", "multiplier: multiply"}));
}

TEST(Spans, CostNothingInAnOrdinaryLaunch) {
  for (const Route route : {Route::llvm, Route::nvrtc}) {
    if (!has_route(route)) continue;
    EXPECT_EQ(to_ptx(counting_kernel(true), {.route = route}),
              to_ptx(counting_kernel(false), {.route = route}));
  }
}

}  // namespace
}  // namespace lanewise::test
