#include "support/kernel_test.hpp"

namespace lanewise::test {
namespace {

testing::AssertionResult refused(std::initializer_list<std::string> pieces,
                                 const std::function<void()>& body,
                                 const KernelOptions& options = {}) {
  return fails(ErrorKind::trace, pieces, [&] { trace("k", options, [&](Arguments&) { body(); }); });
}

SharedTensor operand(const char* name) { return {name, SharedLayout::swizzled(f16, {64, 64})}; }

// clang-format off: the expected lines are counted from `line()`.
TEST(Traps, AssigningToAnOuterHandle) {
  expect(refused({line(3), "from outside this traced loop or branch", "Declare it as a Var"}, [] {
    Value total = thread::index();
    for (const Value i : range(4)) {
      total = total + i;
    }
  }));
  expect(refused({line(2), "Declare it as a Var"}, [] {
    Value total = thread::index();
    when(total > 1, [&] { total += 1; });
  }));
  expect(refused({line(2), "Declare it as a TileVar"}, [] {
    Tile tile = Tile::full(TileLayout::coalesced({128}, 128), f32, 0);
    when(thread::index() > 1, [&] { tile = tile + 1; });
  }));
}

TEST(Traps, ValueOutsideItsRegion) {
  expect(refused({line(3) + "the value made at " + __FILE__, "outside its traced loop or branch"}, [] {
    std::vector<Value> kept;
    for (const Value i : range(4)) kept.push_back(i * 3);
    print("{}", {kept[0]});
  }));
}

TEST(Traps, ValueOutsideItsTrace) {
  Value kept;
  trace("first", {}, [&](Arguments&) { kept = thread::index(); });
  expect(refused({line(), "belongs to another trace"}, [&] { (void)(kept + 1); }));
  expect(fails(ErrorKind::trace, {line(), "inside the function given to lanewise::trace"}, [&] { (void)(kept + 1); }));
  expect(refused({line(), "is empty"}, [] { (void)(Value() + 1); }));
}

TEST(Traps, LeavingATracedLoop) {
  expect(refused({line(1), "left by break or return"}, [] {
    for (const Value i : range(4)) {
      if (i.dtype() == i32) break;
    }
    block::sync();
  }));
  expect(refused({line(1), "left by break or return"}, [] {
    for (const Value i : range(4)) {
      if (i.dtype() == i32) return;
    }
  }));
}

TEST(Traps, CollectiveUnderOneThread) {
  expect(refused({line(2) + "'barrier.sync' needs every thread", "lets in only one"}, [] {
    when(warp::elect(), [] {
      block::sync();
    });
  }));
  expect(refused({line(), "'shuffle'"}, [] { when(thread::index() == 0, [] { warp::reduce(1, combine::sum); }); }));
  expect(refused({line(), "'warp.sync'"}, [] { when(warpgroup::elect(), [] { warp::sync(); }); }));
}

TEST(Traps, AccumulatorInFlight) {
  expect(refused({line(3) + "this accumulator is read while the warpgroup::mma at", "wait()"}, [] {
    Accumulator sums({64, 64});
    warpgroup::mma(sums, operand("a"), operand("b"));
    (void)(sums * 2);
  }));
  expect(refused({line(3) + "this accumulator is written"}, [] {
    Accumulator sums({64, 64});
    for (const Value k : range(4)) {
      sums = k.to(f32);
      warpgroup::mma(sums, operand("a"), operand("b"));
    }
  }));
}

TEST(Traps, OpThatTheTargetLacks) {
  expect(refused({line(2) + "'wgmma.fence' does not exist on sm_100a; it needs sm_90a"}, [] {
    Accumulator sums({64, 64});
    warpgroup::mma(sums, operand("a"), operand("b"));
  }, {.target = Target::sm_100a}));
  expect(refused({line(), "does not exist on sm_80"}, [] { MBarrier("b", 1).arrive_expecting(16); }, {.target = Target::sm_80}));
}

TEST(Traps, NoImplicitPromotion) {
  expect(refused({line(), "expected i32 but got f32"}, [] { (void)(thread::index() + constant(f32, 1)); }));
  expect(refused({line(), "0.5", "not a value of type i32"}, [] { (void)(thread::index() * 0.5); }));
  expect(refused({line(), "4294967296 is not a value of type i32"}, [] { (void)(thread::index() + (1LL << 32)); }));
  expect(refused({line(), "-1 is not a value of type u64"}, [] { constant(u64, -1); }));
  expect(refused({line(), "'exp' is not defined for i32"}, [] { exp(thread::index()); }));
  expect(refused({line(), "division by zero"}, [] { (void)(thread::index() / 0); }));
}

TEST(Traps, MismatchedLayoutsPrintBoth) {
  const TileLayout first = TileLayout::coalesced({64, 8}, 128, 4);
  const TileLayout second = warpgroup::mma_layout({64, 8});
  expect(refused({line(1), to_string(first), to_string(second), "rearrange"}, [&] {
    (void)(Tile::full(first, f32, 0) + Tile::full(second, f32, 0));
  }));
}

TEST(Traps, ResourcesThatDoNotFit) {
  expect(refused({line(1), "needs 262144 bytes of shared memory", "can have 232448", "big 262144"}, [] {
    SharedTensor("big", f32, {256, 256});
  }));
  expect(refused({line(), "a block has 16"}, [] { NamedBarrier("many", 32, 16); }));
  expect(refused({line(1), "would wait forever"}, [] {
    block::specialize({{.warps = 4, .registers = 48, .body = [] {}}, {.warps = 8, .registers = 232, .body = [] {}}});
  }, {.threads = 384}));
  expect(refused({line(), "the roles have 64 threads"}, [] { block::specialize({{.warps = 2, .body = [] {}}}); }));
}

TEST(Traps, LayoutsThatTheHardwareCannotTake) {
  expect(refused({line(2), "the tensor cores cannot read", "SharedLayout::swizzled"}, [] {
    Accumulator sums({64, 64});
    warpgroup::mma(sums, SharedTensor("plain", f16, {64, 64}), operand("b"));
  }));
  expect(fails(ErrorKind::trace, {line(3), "contiguous along the same axis"}, [] {
    trace("k", {}, [](Arguments& args) {
      const GlobalTensor x = args.tensor("x", f16, 2, {.contiguous_axis = 0});
      tma::store(x, operand("tile"));
    });
  }));
}

TEST(Traps, AWaitThatLeavesTheProductPending) {
  expect(refused({line(3) + "this accumulator is read", "few enough products pending"}, [] {
    Accumulator sums({64, 64});
    warpgroup::mma(sums, operand("a"), operand("b"));
    sums.wait(1);
  }));
  expect(refused({line(3) + "the next pass of this loop reuses the registers"}, [] {
    Accumulator sums({64, 64});
    for (const Value k : range(4)) {
      warpgroup::mma(sums, Tile::full(sums.layout(), f16, k.to(f16)), operand("b"));
      warpgroup::wait(1);
    }
  }));
}

TEST(Traps, PiecesInTheWrongPlace) {
  const auto in_loop = [](const std::function<void()>& body) { loop_while([] { return thread::index() > 0; }, body); };
  expect(refused({line(), "outside any traced loop"}, [&] { in_loop([] { tma::Writer("w", f16); }); }));
  expect(refused({line(), "outside any traced loop"}, [&] { in_loop([] { Turns("t"); }); }));
  expect(refused({line(1), "grid::sync needs the whole block"}, [] {
    block::specialize({{.warps = 1, .body = [] { grid::sync(); }}, {.warps = 3, .body = [] {}}});
  }));
  expect(refused({line(1), "cannot follow one that set register budgets"}, [] {
    for (const int registers : {40, 104}) block::specialize({{.warps = 4, .registers = registers, .body = [] {}}});
  }));
}

TEST(Traps, ArgumentsNeverSwapSilently) {
  const auto both = [](const Value& first, const Value& second) { print("{}", {first.to(f32) + second}); };
  try {
    const Kernel kernel = trace("k", {}, [&](Arguments& args) { both(args.scalar("a", i32), args.scalar("b", f32)); });
    expect(contains(to_string(kernel), {"parameter 0: i32"}));
  } catch (const Error& error) {
    expect(contains(error.what(), {line(-3), "give each its own statement"}));
  }
}
// clang-format on

TEST(Locations, AUsersFolderMayBeNamedCpp) {
  EXPECT_TRUE(detail::is_users_file("/home/me/c++/project/kernel.cpp"));
  EXPECT_FALSE(detail::is_users_file("/usr/include/c++/12/bits/stl_algo.h"));
}

}  // namespace
}  // namespace lanewise::test
