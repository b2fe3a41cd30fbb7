#include "support/kernel_test.hpp"

#include <algorithm>

namespace lanewise::test {
namespace {

/// A kernel that has one fault unless it is `fixed`. It gets f32 x[256] and f16 m[64,64].
using Body = std::function<void(const GlobalTensor& x, const GlobalTensor& m, bool fixed)>;

/// Under every seed the faulty form must be reported, on one screen, and the fixed form must not.
void expect_found(std::initializer_list<std::string> pieces, const KernelOptions& options,
                  std::int64_t blocks, const Body& body, CallSite site = {}) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    const Device device =
        Device::simulator(Target::sm_90a, {.seed = seed, .multiprocessors = seed % 2 == 0 ? 1 : 4});
    const DeviceTensor x(device, f32, {256}, Numbers(256, 0));
    const DeviceTensor m(device, f16, {64, 64}, Numbers(4096, 0));
    const auto report = [&](bool fixed) -> std::string {
      x.write(Numbers(256, 0));
      try {
        run_on(device, options, blocks, {x, m}, [&](const Tensors& t) { body(t[0], t[1], fixed); });
      } catch (const Error& error) {
        return error.what();
      }
      return "";
    };
    const testing::ScopedTrace where(site.file, site.line, seed);
    ASSERT_EQ(report(true), "");
    const std::string found = report(false);
    ASSERT_TRUE(contains(found, pieces));
    ASSERT_TRUE(contains(found, {"checks_test.cpp:", detail::text("seed ", seed)}));
    ASSERT_EQ(found.find("lanewise/dsl"), std::string::npos) << found;
    ASSERT_LT(std::ranges::count(found, '\n'), 26) << found;
  }
}

SharedTensor matrix(const char* name) { return {name, SharedLayout::swizzled(f16, {64, 64})}; }
Tile ones() { return Tile::full(TileLayout::coalesced({64, 64}, 128, 8), f16, 1); }

void fetch(const SharedTensor& to, const GlobalTensor& from, const MBarrier& full,
           int bytes = 8192) {
  when(role::elect(), [&] {
    full.arrive_expecting(bytes);
    tma::load(to, from, full);
  });
}

TEST(Checks, SharedRaceNamesBothAccesses) {
  const std::string write = line(6);
  const std::string read = line(7);
  expect_found({"race on shared 's'", write, read}, {}, 1, [](auto& x, auto&, bool fixed) {
    const SharedTensor s("s", f32, {128});
    store(s(thread::index()), 0);
    block::sync();
    store(s(thread::index()), 1);
    if (fixed) block::sync();
    store(x(thread::index()), load(s(127 - thread::index())));
  });
}

TEST(Checks, LanesOfOneWarpRaceToo) {
  expect_found({"race on shared 's'"}, {.threads = 32}, 1, [](auto& x, auto&, bool fixed) {
    const SharedTensor s("s", f32, {32});
    store(s(thread::index()), 1);
    if (fixed) warp::sync();
    store(x(thread::index()), load(s(thread::index() ^ 1)));
  });
}

TEST(Checks, GlobalRaceBetweenBlocksThatNeverOverlapInTime) {
  expect_found({"race on global 't0' at byte 0"}, {.threads = 1}, 40,
               [](auto& x, auto&, bool fixed) {
                 if (fixed) {
                   atomic::add(x(0), 1);
                 } else {
                   store(x(0), load(x(0)) + 1);
                 }
               });
}

TEST(Checks, AFlagOrdersDataOnlyWithReleaseAndAcquire) {
  enum Way : std::uint8_t { orders, fences, scopes };
  for (const Way way : {orders, fences, scopes}) {
    expect_found({"race on global 't0'"}, {.threads = 1}, 2, [=](auto& x, auto&, bool fixed) {
      const Scope scope = way == scopes && !fixed ? Scope::block : Scope::device;
      const bool ordered = way == scopes || (way == orders && fixed);
      const auto send = [&] {
        store(x(1), 5);
        if (way == fences && fixed) fence(scope);
        atomic::store(x(0), 1, {ordered ? MemoryOrder::release : MemoryOrder::relaxed, scope});
      };
      when(block::index() == 0, send, [&] {
        loop_while([&] {
          return atomic::load(x(0), {way == fences ? MemoryOrder::relaxed : MemoryOrder::acquire,
                                     scope}) == 0;
        });
        if (way == fences) fence(scope);
        store(x(2), load(x(1)));
      });
    });
  }
}

TEST(Checks, ClusterSharedMemory) {
  const auto exchange = [](int missing) {
    return [=](const GlobalTensor& x, const GlobalTensor&, bool fixed) {
      const SharedTensor s("s", f32, {1});
      store(s(0), 0);
      if (fixed || missing != 0) cluster::sync();
      store(s.on_block(1 - cluster::rank())(0), 1);
      if (fixed || missing != 1) cluster::sync();
      store(x(block::index()), load(s(0)));
    };
  };
  expect_found({"may not have started"}, {.threads = 1, .cluster = 2}, 2, exchange(0));
  expect_found({"block"}, {.threads = 1, .cluster = 2}, 2, exchange(1));
}

TEST(Checks, ABlockExitsWhileAPeerCanReachIt) {
  expect_found({"exit"}, {.threads = 32, .cluster = 2}, 2, [](auto& x, auto&, bool fixed) {
    const SharedTensor s("s", f32, {32});
    store(s(thread::index()), 1);
    cluster::sync();
    store(x(grid::thread_index()), load(s.on_block(1 - cluster::rank())(thread::index())));
    if (fixed) cluster::sync();
  });
}

TEST(Checks, ATileIsReadBeforeItsLoadIsAwaited) {
  expect_found({"shared 'tile'"}, {}, 1, [](auto&, auto& m, bool fixed) {
    const SharedTensor tile = matrix("tile");
    const MBarrier full("full", 1);
    block::sync();
    fetch(tile, m, full);
    if (fixed) full.wait(0);
    const Tile values = load(tile, ones().layout());
    if (!fixed) full.wait(0);
    store(m, values);
  });
}

TEST(Checks, AStageIsRefilledWhileWgmmaReadsIt) {
  expect_found({"race on shared 'tile'", "'wgmma.shared'", "'tma.load'"}, {}, 1,
               [](auto&, auto& m, bool fixed) {
                 const SharedTensor tile = matrix("tile");
                 const MBarrier full("full", 1);
                 block::sync();
                 Accumulator sums({64, 64});
                 for (const Value k : range(2)) {
                   fetch(tile, m, full);
                   full.wait(k);
                   warpgroup::mma(sums, tile, tile);
                   warpgroup::wait(fixed ? 0 : 1);
                   block::sync();
                 }
                 sums.wait();
               });
}

TEST(Checks, ProxyFences) {
  expect_found({"missing proxy fence", "fence_async_shared()", "'store'"}, {}, 1,
               [](auto&, auto&, bool fixed) {
                 const SharedTensor tile = matrix("tile");
                 store(tile, ones());
                 when(fixed | (thread::index() != 77), [] { fence_async_shared(); });
                 block::sync();
                 Accumulator sums({64, 64});
                 warpgroup::mma(sums, tile, tile);
                 sums.wait();
               });
  expect_found({"missing proxy fence", "fence_async_global()"}, {}, 1,
               [](auto&, auto& m, bool fixed) {
                 const MBarrier full("full", 1);
                 store(m, ones());
                 fixed ? fence_async_global() : fence_async_shared();
                 block::sync();
                 fetch(matrix("tile"), m, full);
                 full.wait(0);
               });
}

TEST(Checks, TmaStoresMustBeAwaited) {
  const auto write_out = [](const GlobalTensor& m, const std::function<void()>& then) {
    const SharedTensor tile = matrix("tile");
    store(tile, ones());
    fence_async_shared();
    block::sync();
    when(role::elect(), [&] {
      tma::store(m, tile);
      tma::commit();
      then();
    });
  };
  expect_found(
      {"can exit while this still uses its shared memory"}, {}, 1,
      [&](auto&, auto& m, bool fixed) { write_out(m, [&] { tma::wait_read(fixed ? 0 : 1); }); });
  expect_found({"race on global 't1'", "may still be in flight"}, {}, 1,
               [&](auto& x, auto& m, bool fixed) {
                 write_out(m, [&] {
                   fixed ? tma::wait() : tma::wait_read();
                   store(x(0), load(m(0, 0)).to(f32));
                 });
               });
}

TEST(Checks, CpAsyncNeedsAWaitAndThenABarrier) {
  for (const bool omit_wait : {true, false}) {
    expect_found({"shared 's'"}, {}, 1, [=](auto& x, auto&, bool fixed) {
      const SharedTensor s("s", f32, {128});
      cp_async::copy(s, x, TileLayout::coalesced({128}, 128));
      cp_async::commit();
      if (fixed || !omit_wait) cp_async::wait();
      if (fixed || omit_wait) block::sync();
      store(x(128 + thread::index()), load(s(127 - thread::index())));
    });
  }
}

TEST(Checks, ABarrierIsUsedBeforeItsSetUpIsVisible) {
  expect_found({"mbarrier 'b'", "before its set-up is visible"}, {}, 1,
               [](auto&, auto&, bool fixed) {
                 const MBarrier barrier("b", 128);
                 if (fixed) block::sync();
                 barrier.arrive();
                 barrier.wait(0);
               });
  expect_found({"mbarrier 'b'", "before its set-up is visible"}, {.threads = 1, .cluster = 2}, 2,
               [](auto&, auto&, bool fixed) {
                 const MBarrier barrier("b", 1);
                 fixed ? cluster::sync() : block::sync();
                 barrier.on_block(1 - cluster::rank()).arrive();
                 barrier.wait(0);
               });
}

TEST(Checks, WrongByteCounts) {
  for (const auto& [bytes, balance] :
       {std::pair{8208, "lacking 16 bytes"}, {4096, "4096 more bytes than it expected"}}) {
    expect_found({"mbarrier 'full'", balance}, {}, 1, [count = bytes](auto&, auto& m, bool fixed) {
      const MBarrier full("full", 1);
      block::sync();
      fetch(matrix("tile"), m, full, fixed ? 8192 : count);
      full.wait(0);
    });
  }
}

TEST(Checks, APhaseCanOvertakeAWaiter) {
  expect_found({"mbarrier 'b'"}, {.threads = 64}, 1, [](auto&, auto&, bool fixed) {
    const MBarrier barrier("b", 1);
    block::sync();
    for (const Value phase : range(2)) {
      when(thread::index() == 0, [&] { barrier.arrive(); });
      barrier.wait(phase);
      if (fixed) block::sync();
    }
  });
}

TEST(Checks, AWarpgroupOpThatOnlySomeWarpsReach) {
  expect_found({"needs the whole warpgroup"}, {}, 1, [](auto&, auto&, bool fixed) {
    when(warp::index() < (fixed ? 4 : 3), [] { warpgroup::wait(0); });
  });
}

TEST(Checks, UninitialisedSharedMemory) {
  expect_found({"read of uninitialised shared 's' at byte 124"}, {.threads = 32}, 1,
               [](auto& x, auto&, bool fixed) {
                 const SharedTensor s("s", f32, {32});
                 store(s(thread::index()), 1, fixed | (thread::index() < 31));
                 store(x(thread::index()), load(s(thread::index())));
               });
}

TEST(Checks, MisalignedAccess) {
  expect_found({"misaligned by 2"}, {.threads = 1}, 1, [](auto& x, auto&, bool fixed) {
    store(Pointer(detail::ir::Space::global, f32, x(0).address() + (fixed ? 4 : 2)), 1);
  });
}

TEST(Checks, CanBeTurnedOff) {
  const Device device = Device::simulator(Target::sm_90a, {.checks = false});
  const DeviceTensor x(device, f32, {1});
  run_on(device, {}, 2, {x}, [](const Tensors& t) { store(t[0](0), 3); });
  EXPECT_EQ(x.read(), Numbers{3});
}

// Lanes that skip the releasing branch can pass the next wait on their own.
TEST(Checks, LanesThatWaitApartAreNoFault) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    const Device device = Device::simulator(Target::sm_90a, {.seed = seed});
    EXPECT_NO_THROW(run_on(device, {.threads = 64}, 1, {}, [](const Tensors&) {
      const MBarrier full("full", 1, 2);
      const MBarrier empty("empty", 1, 2);
      const auto produce = [&] {
        for (const Value i : range(200)) {
          empty[i & 1].wait((i >> 1) + 1);
          full[i & 1].arrive();
        }
      };
      const auto consume = [&] {
        for (const Value i : range(200)) {
          full[i & 1].wait(i >> 1);
          inline_ptx("", {}, {warp::ballot(true)}, [](auto, auto) {});
          when(thread::lane() == 0, [&] { empty[i & 1].arrive(); });
        }
      };
      block::specialize({{.warps = 1, .body = [&] { when(thread::lane() == 0, produce); }},
                         {.warps = 1, .body = consume}});
    }));
  }
}

TEST(Checks, TmaOverwritesWhatThreadsReadWithNoFence) {
  for (const bool then_multiplied : {false, true}) {
    expect_found({"missing proxy fence", "may overtake", "in the reading threads"}, {}, 1,
                 [&](auto& x, auto& m, bool fixed) {
                   const SharedTensor stage = matrix("stage");
                   const MBarrier full("full", 1);
                   block::sync();
                   fetch(stage, m, full);
                   full.wait(0);
                   store(x(thread::index()), load(stage(thread::lane(), 0)).to(f32));
                   if (fixed) fence_async_shared();
                   block::sync();
                   if (then_multiplied) {
                     Accumulator sums({64, 64});
                     warpgroup::mma(sums, stage, stage);
                     sums.wait(0);
                     block::sync();
                   }
                   fetch(stage, m, full);
                   full.wait(1);
                 });
  }
}

TEST(Checks, APollWhosePassesDifferIsNamedOnceItRunsOutOfSteps) {
  const Device device = Device::simulator(Target::sm_90a, {.max_steps = 100000});
  const DeviceTensor flags(device, i32, {4}, Numbers(4, 0));
  const Kernel kernel = trace("round robin", {}, [](Arguments& args) {
    const GlobalTensor x = args.tensor("flags", i32, 1);
    when(thread::index() == 0, [&] {
      Var next(0);
      loop_while([&] { return atomic::load(x(next)) == 0; }, [&] { next = (next + 1) & 3; });
    });
    block::sync();
  });
  EXPECT_TRUE(fails(ErrorKind::fault, {"running, and last polled global", "checks_test.cpp:"},
                    [&] { device.load(kernel).launch(device.stream(), 1, {flags}); }));
}

void back_off(Var& tries) {
  tries += 1;
  when(tries % 1024 == 0, [] { fence(Scope::device); });
}

TEST(Checks, ASpinOnAFlagThatNeverComesNamesItsLineAndAddress) {
  const std::string spin = line(4);
  expect_found({spin + "spins on global", "at byte 28"}, {}, 1, [](auto& x, auto&, bool fixed) {
    Var tries(0);
    when(thread::index() == 0,
         [&] { loop_while([&] { return atomic::load(x(7)) == 0; }, [&] { back_off(tries); }); });
    when(thread::index() == 64, [&] {
      // Long, but it gets somewhere.
      Var left(3000);
      loop_while([&] { return left.get().to(f32) > load(x(9)); }, [&] { left -= 1; });
      atomic::store(x(fixed ? 7 : 8), 1);
    });
    block::sync();
    store(x(128 + thread::index()), tries.get().to(f32));
  });
}

TEST(Checks, AFenceInAnotherThreadDoesNotMakeATicketRelease) {
  expect_found({"race on global", "relaxed atomic", "after the barrier"}, {.threads = 64}, 2,
               [](auto& x, auto&, bool fixed) {
                 const SharedTensor ticket("ticket", f32, {1});
                 store(x(64 * block::index() + thread::index()), 1);
                 fence(Scope::device);
                 block::sync();
                 when(thread::index() == 0, [&] {
                   if (fixed) fence(Scope::device);
                   store(ticket(0), atomic::add(x(255), 1));
                   fence(Scope::device);
                 });
                 block::sync();
                 when(load(ticket(0)) == 1, [&] {
                   store(x(128 + thread::index()),
                         load(x(64 - 64 * block::index() + thread::index())));
                 });
               });
}

}  // namespace
}  // namespace lanewise::test
