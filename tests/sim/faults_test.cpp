#include "support/kernel_test.hpp"

namespace lanewise::test {
namespace {

testing::AssertionResult faults(std::initializer_list<std::string> pieces,
                                const KernelOptions& options,
                                const std::function<void(const GlobalTensor&)>& body) {
  const Device device = Device::simulator(Target::sm_90a, {.max_steps = 100'000});
  const DeviceTensor x(device, f32, {64}, Numbers(64, 0));
  return fails(ErrorKind::fault, pieces, [&] {
    run_on(device, options, options.cluster, {x.slice(0, 0, 32)},
           [&](const Tensors& t) { body(t[0]); });
  });
}

// clang-format off: the expected lines are counted from `line()`.
TEST(SimulatorFaults, AccessOutOfBounds) {
  expect(faults({line(1) + "a global access of 4 bytes is out of bounds", "byte 128 of 't0'", "thread 32"}, {.threads = 33},
                     [](const GlobalTensor& x) { store(x(thread::index()), 1); }));
  expect(faults({line(1), "byte -4 of 't0'"}, {.threads = 1},
                     [](const GlobalTensor& x) { store(x(0), load(x(thread::index() - 1))); }));
  expect(faults({line(1) + "a shared access of 4 bytes is out of bounds", "'small'"}, {.threads = 32},
                     [](const GlobalTensor&) { store(SharedTensor("small", f32, {8})(thread::index()), 1); }));
  expect(faults({line(1), "out of bounds"}, {.threads = 32, .cluster = 2},
                     [](const GlobalTensor&) { store(SharedTensor("s", f32, {1}).on_block(cluster::rank() + 2)(0), 1); }));
}

TEST(SimulatorFaults, DeadlockNamesTheLineAndWhatIsMissing) {
  expect(faults({"is deadlocked", line(4) + "waits on mbarrier 'full' in phase 0, with 1 of 1 arrivals, lacking 64 bytes"}, {}, [](const GlobalTensor&) {
    const MBarrier full("full", 1);
    block::sync();
    when(role::elect(), [&] { full.arrive_expecting(64); });
    full.wait(0);
  }));
  expect(faults({line(1) + "waits on barrier 'block', which has 96 of 128 threads"}, {},
                     [](const GlobalTensor&) { when(warp::index() > 0, [] { block::sync(); }); }));
  expect(faults({line(1) + "'warp.sync' needs the whole warp, but only 5"}, {.threads = 32},
                     [](const GlobalTensor&) { when(thread::lane() < 5, [] { warp::sync(); }); }));
  expect(faults({line(1) + "waits on the cluster barrier"}, {.cluster = 2},
                     [](const GlobalTensor&) { when(cluster::rank() == 0, [] { cluster::sync(); }); }));
}

TEST(SimulatorFaults, AnEndlessLoopEnds) {
  expect(faults({"still running after 100000 steps", line(1)}, {},
                     [](const GlobalTensor& x) { loop_while([&] { return atomic::add(x(0), 1) >= 0; }); }));
}

TEST(SimulatorFaults, UndefinedOperations) {
  expect(faults({line(1) + "integer division by zero"}, {},
                     [](const GlobalTensor& x) { store(x(0), (1 / thread::index()).to(f32)); }));
  expect(faults({line(1) + "integer division overflows"}, {.threads = 1},
                     [](const GlobalTensor& x) { store(x(0), (INT32_MIN / (thread::index() - 1)).to(f32)); }));
  expect(faults({line(), "no model"}, {}, [](const GlobalTensor&) { inline_ptx("trap;", {}, {}); }));
}
// clang-format on

TEST(Simulator, TheSeedDecidesTheOrder) {
  const auto order = [](std::uint64_t seed) {
    const Device device = Device::simulator(Target::sm_90a, {.seed = seed});
    const DeviceTensor log(device, i32, {17}, Numbers(17, 0));
    run_on(device, {.threads = 512}, 1, {log}, [](const Tensors& t) {
      when(warp::elect(), [&] { store(t[0](warp::index()), atomic::add(t[0](16), 1)); });
    });
    return log.read();
  };
  EXPECT_EQ(order(1), order(1));
  EXPECT_NE(order(1), order(2));
}

TEST(SimulatorFaults, AnIndexThatLandsInTheNextSharedTensor) {
  expect(faults({"at byte 64 of 'bins', which spans 64"}, {.threads = 17}, [](const GlobalTensor&) {
    const SharedTensor bins("bins", i32, {16});
    const SharedTensor next("next", i32, {16});
    store(bins(thread::index()), 1);
  }));
}

}  // namespace
}  // namespace lanewise::test
