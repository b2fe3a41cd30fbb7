#include "support/kernel_test.hpp"

namespace lanewise::test {
namespace {

class Hierarchy : public KernelTest {};
INSTANTIATE_TEST_SUITE_P(On, Hierarchy, DeviceTest::backends(), DeviceTest::name);

template <class Function>
Numbers each(std::int64_t threads, Function function) {
  return sequence(threads, [&](std::int64_t i) { return static_cast<double>(function(i)); });
}

TEST_P(Hierarchy, EveryLevelKnowsItsIndex) {
  EXPECT_EQ(per_thread({.threads = 256, .cluster = 2}, 4,
                       [] {
                         const Value block = cluster::index() * cluster::blocks() + cluster::rank();
                         const Value by_warp = warp::index() * 32 + thread::lane();
                         const Value by_warpgroup =
                             warpgroup::index() * 128 + warpgroup::thread_index();
                         return where((by_warp == by_warpgroup) & (grid::clusters() == 2),
                                      block * 256 + by_warp, -1);
                       }),
            counting(1024));
  const DeviceTensor out(device(), i32, {4, 3, 2});
  run({.threads = 1}, {2, 3, 4}, {out}, [](const Tensors& t) {
    store(t[0](block::index(2), block::index(1), block::index(0)),
          (block::index(2) * grid::blocks(1) + block::index(1)) * grid::blocks(0) +
              block::index(0) + grid::blocks(2) - 4);
  });
  EXPECT_EQ(out.read(), counting(24));
}

TEST_P(Hierarchy, ShufflesAndVotes) {
  const auto in_warp = [&](const std::function<Value()>& body) {
    return per_thread({.threads = 32}, 1, body);
  };
  EXPECT_EQ(in_warp([] { return warp::shuffle(thread::lane().to(i64) << 33, 5); }),
            Numbers(32, 5 * 0x1p33));
  EXPECT_EQ(in_warp([] { return warp::shuffle_xor(thread::lane().to(bf16), 9); }),
            each(32, [](auto i) { return i ^ 9; }));
  EXPECT_EQ(in_warp([] { return warp::shuffle_up(-thread::lane().to(i8), 3); }),
            each(32, [](auto i) { return i < 3 ? -i : 3 - i; }));
  EXPECT_EQ(in_warp([] { return warp::shuffle_down(thread::lane(), 3); }),
            each(32, [](auto i) { return i > 28 ? i : i + 3; }));
  EXPECT_EQ(in_warp([] { return warp::ballot(thread::lane() % 2 == 1); }), Numbers(32, 0xaaaaaaaa));
  EXPECT_EQ(in_warp([] { return warp::any(thread::lane() == 7) & !warp::all(thread::lane() > 0); }),
            Numbers(32, 1));
  EXPECT_EQ(in_warp([] { return popcount(warp::ballot(warp::elect())); }), Numbers(32, 1));
}

TEST_P(Hierarchy, ReductionAtEachLevel) {
  const auto summed = [&](const auto& reduction) {
    return per_thread({.threads = 256, .cluster = 2}, 4,
                      [&] { return reduction(grid::thread_index(), combine::sum); });
  };
  const auto sums_of = [](std::int64_t group) {
    return each(1024, [=](auto i) { return i / group * group * group + group * (group - 1) / 2; });
  };
  EXPECT_EQ(summed(warp::reduce), sums_of(32));
  EXPECT_EQ(summed(warpgroup::reduce), sums_of(128));
  EXPECT_EQ(summed(block::reduce), sums_of(256));
  EXPECT_EQ(summed(cluster::reduce), sums_of(512));
}

TEST_P(Hierarchy, BlocksOfAnySizeReduce) {
  for (const int threads : {1, 7, 33, 48, 96}) {
    EXPECT_EQ(per_thread({.threads = threads}, 1,
                         [] { return block::reduce(thread::index() + 1, combine::sum); }),
              each(threads, [&](auto) { return threads * (threads + 1) / 2; }));
  }
}

TEST_P(Hierarchy, AReductionCanRepeatInALoop) {
  EXPECT_EQ(per_thread({.threads = 128}, 1,
                       [] {
                         Var total(0);
                         for (const Value i : range(20))
                           total += block::reduce(thread::index() * i, combine::max);
                         return total.get();
                       }),
            Numbers(128, 127 * 190));
}

TEST_P(Hierarchy, GridSynchronisesAndReduces) {
  const DeviceTensor scratch(device(), i32, {3});
  const DeviceTensor out(device(), i32, {192});
  run({.threads = 64}, 3, {scratch, out}, [](const Tensors& t) {
    const Value i = grid::thread_index();
    store(t[1](i), i.to(i32));
    grid::sync();
    const Value opposite = load(t[1](191 - i));
    store(t[1](i), opposite + grid::reduce(opposite, combine::sum, t[0]));
  });
  EXPECT_EQ(out.read(), each(192, [](auto i) { return 191 - i + 191 * 96; }));
}

TEST_P(Hierarchy, BlocksReadAndWriteEachOthersSharedMemory) {
  EXPECT_EQ(per_thread({.threads = 32, .cluster = 4}, 4,
                       [] {
                         const SharedTensor inbox("inbox", i32, {32});
                         const Value next = (cluster::rank() + 1) % 4;
                         cluster::sync();
                         store(inbox.on_block(next)(thread::index()), cluster::rank());
                         cluster::sync();
                         const Value seen =
                             load(inbox(thread::index())) * 10 + load(inbox.on_block(next)(0));
                         cluster::sync();
                         return seen;
                       }),
            each(128, [](auto i) { return (i / 32 + 3) % 4 * 10 + i / 32; }));
}

TEST_P(Hierarchy, GatherCanRepeat) {
  EXPECT_EQ(
      per_thread({.threads = 64, .cluster = 4}, 4,
                 [] {
                   cluster::Gather gather("ranks", i32, 1);
                   Var total(0);
                   for (const Value i : range(5))
                     total += reduce(gather({cluster::rank() * i})[0], 0, combine::sum).values()[0];
                   return total.get();
                 }),
      Numbers(256, 60));
}

TEST_P(Hierarchy, RolesHaveTheirOwnThreadsRegistersAndTurns) {
  const DeviceTensor log(device(), i32, {8}, Numbers(8, 0));
  run({.threads = 384}, 1, {log}, [](const Tensors& t) {
    const NamedBarrier ready("ready", 384);
    const SharedTensor next("next", i32, {1});
    const auto first = [&] {
      store(next(0), role::reduce(1, combine::sum) - 128, role::elect());
      ready.arrive();
    };
    const auto second = [&] {
      ready.sync();
      const Turns turns("turns");
      for (const Value round : range(4)) {
        turns.take();
        when(warpgroup::elect(),
             [&] { store(t[0](atomic::add(next(0), 1)), 2 * round + role::warpgroup_index()); });
        turns.pass();
      }
    };
    block::specialize({{.warps = 4, .registers = 40, .body = first},
                       {.warps = 8, .registers = 232, .body = second}});
  });
  EXPECT_EQ(log.read(), counting(8));
}

TEST_P(Hierarchy, Atomics) {
  const DeviceTensor integers(device(), i32, {7}, {0, 0, 0, -1, 0, 0, 5});
  const DeviceTensor wide(device(), i64, {1}, {0});
  const DeviceTensor real(device(), f32, {1}, {0});
  run({.threads = 64}, 2, {integers, wide, real}, [](const Tensors& t) {
    const Value i = grid::thread_index().to(i32);
    atomic::add(t[0](0), i);
    atomic::min(t[0](1), 10 - i);
    atomic::max(t[0](2), i - 10);
    atomic::bit_and(t[0](3), ~(i & 5));
    atomic::bit_or(t[0](4), i & 6);
    atomic::bit_xor(t[0](5), i + 1);
    atomic::add(t[0](0), atomic::exchange(t[0](6), 0));
    atomic::add(t[1](0), -(1LL << 33), {.order = MemoryOrder::acq_rel, .scope = Scope::system});
    atomic::add(t[2](0), 0.5);
  });
  EXPECT_EQ(integers.read(), (Numbers{8133, -117, 117, -6, 6, 128, 0}));
  EXPECT_EQ(wide.read(), Numbers{-0x1p40});
  EXPECT_EQ(real.read(), Numbers{64});
}

TEST_P(Hierarchy, ALockWorksWithinOneWarp) {
  const DeviceTensor state(device(), i32, {2}, {0, 0});
  run({.threads = 32}, 2, {state}, [](const Tensors& t) {
    loop_while([&] {
      return atomic::compare_exchange(t[0](0), 0, 1, {.order = MemoryOrder::acquire}) != 0;
    });
    store(t[0](1), load(t[0](1)) + 1);
    fence(Scope::device);
    atomic::store(t[0](0), 0);
  });
  EXPECT_EQ(state.read(), (Numbers{0, 64}));
}

TEST_P(Hierarchy, SchedulerDealsEveryTileOnce) {
  for (const bool along_n : {false, true}) {
    const DeviceTensor visits(device(), i32, {22, 5}, Numbers(110, 0));
    run({.threads = 1, .cluster = 2}, 6, {visits}, [&](const Tensors& t) {
      const TileScheduler schedule(21, 5, {.band = 4, .walks_along_n = along_n});
      for (const int part : {0, 1}) {
        for (const TileIndex tile : schedule.share(part, 2)) atomic::add(t[0](tile.m, tile.n), 1);
      }
    });
    EXPECT_EQ(visits.read(), Numbers(110, 1));
  }
}

TEST_P(Hierarchy, SchedulerWalksAlongNInBands) {
  const DeviceTensor orders(device(), i32, {2, 3}, Numbers(6, -1));
  run({.threads = 1}, 1, {orders}, [](const Tensors& t) {
    const TileScheduler schedule(2, 3, {.band = 2, .walks_along_n = t[0].extent(1) > 0});
    for (const Value order : range(schedule.count()))
      store(t[0](schedule[order].m, schedule[order].n), order);
  });
  EXPECT_EQ(orders.read(), (Numbers{0, 1, 5, 2, 3, 4}));
}

}  // namespace
}  // namespace lanewise::test
