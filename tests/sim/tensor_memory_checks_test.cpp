#include "support/kernel_test.hpp"

namespace lanewise::test {
namespace {

/// A kernel that has one fault unless it is `fixed`. It gets f32 x[128,32].
using TmemBody = std::function<void(const GlobalTensor& x, bool fixed)>;

void expect_tmem_fault(std::initializer_list<std::string> pieces, KernelOptions options,
                       const TmemBody& body, CallSite site = {}) {
  options.target = Target::sm_100a;
  for (std::uint64_t seed = 0; seed < 5; ++seed) {
    const Device device = Device::simulator(options.target, {.seed = seed});
    const DeviceTensor x(device, f32, {128, 32});
    const auto report = [&](bool fixed) -> std::string {
      try {
        run_on(device, options, options.cluster, {x}, [&](const Tensors& t) { body(t[0], fixed); });
      } catch (const Error& error) {
        return error.what();
      }
      return "";
    };
    const testing::ScopedTrace where(site.file, site.line, seed);
    ASSERT_EQ(report(true), "");
    ASSERT_TRUE(contains(report(false), pieces));
    ASSERT_TRUE(contains(report(false), {"tensor_memory_checks_test.cpp:"}));
  }
}

TileLayout rows() { return tmem::row_layout({32, 32}); }
Tile tmem_ones() { return Tile::full(rows(), f32, 1); }

void read(const TmemTensor& from, const GlobalTensor& x) {
  store(x.tile({32, 32}, {warp::index() & 3, 0}), tmem::load(from, rows()));
  tmem::wait_loads();
}

/// Tensor memory, and operands of tmem_ones in shared memory.
struct Operands {
  explicit Operands(bool pair = false) : memory({.columns = 64, .pair = pair}) {
    for (const SharedTensor& matrix : {a, b})
      store(matrix, Tile::full(TileLayout::coalesced(matrix.shape(), 128, 2), f16, 1));
    fence_async_shared();
    cluster::sync();
  }

  [[nodiscard]] TmemTensor sums(int which = 0) const {
    return memory.tensor().columns(32 * which, 32);
  }

  /// `body` issues the products, and all threads then wait for them.
  void multiply(const std::function<void()>& body) const {
    when((cluster::rank() == 0) & role::elect(), [&] {
      body();
      tcgen05::commit(done);
    });
    tmem::take_over(done, 0);
  }

  TensorMemory memory;
  SharedTensor a{"a", SharedLayout::swizzled(f16, {128, 16})};
  SharedTensor b{"b", SharedLayout::swizzled(f16, {32 / cluster::blocks(), 16})};
  MBarrier done{"done", 1};
};

tcgen05::MmaOptions overwrite() { return {.accumulate = false}; }

TEST(TensorMemoryChecks, Leak) {
  expect_tmem_fault({"leak", "release()"}, {}, [](auto&, bool fixed) {
    const TensorMemory memory;
    if (fixed) memory.release();
  });
}

TEST(TensorMemoryChecks, AddressReadTooSoonOrMemoryUsedTooLate) {
  expect_tmem_fault({"'tensor memory address'"}, {}, [](auto&, bool fixed) {
    const TensorMemory memory({.columns = 32});
    if (fixed) block::sync();
    tmem::store(memory.tensor().own_rows(), tmem_ones());
    tmem::wait_stores();
    memory.release();
  });
  expect_tmem_fault({"race on tensor memory", "this release", "wait_stores"}, {},
                    [](auto&, bool fixed) {
                      const TensorMemory memory({.columns = 32});
                      block::sync();
                      tmem::store(memory.tensor().own_rows(), tmem_ones());
                      if (fixed) tmem::wait_stores();
                      memory.release();
                    });
}

TEST(TensorMemoryChecks, RowsOfAnotherWarpAndColumnsOfNoOne) {
  for (const bool by_rows : {true, false}) {
    expect_tmem_fault(
        {by_rows ? "can reach only rows" : "out of bounds"}, {}, [&](auto&, bool fixed) {
          const TensorMemory memory({.columns = 32});
          block::sync();
          const Value wrong = fixed ? constant(i32, 0) : block::index() + 1;
          tmem::store(
              memory.tensor().tile({32, 32}, {warp::index() ^ (by_rows ? wrong : constant(i32, 0)),
                                              by_rows ? constant(i32, 0) : wrong}),
              tmem_ones());
          tmem::wait_stores();
          memory.release();
        });
  }
}

TEST(TensorMemoryChecks, AWarpsOwnLoadsAndStoresNeedTheirWaits) {
  for (const std::string wait : {"wait_stores", "wait_loads"}) {
    expect_tmem_fault({"race on tensor memory at column 0", wait}, {}, [&](auto& x, bool fixed) {
      const TensorMemory memory({.columns = 32});
      block::sync();
      const TmemTensor own = memory.tensor().own_rows();
      tmem::store(own, tmem_ones());
      if (fixed || wait != "wait_stores") tmem::wait_stores();
      store(x.tile({32, 32}, {warp::index(), 0}), tmem::load(own, rows()));
      if (fixed || wait != "wait_loads") tmem::wait_loads();
      tmem::store(own, tmem_ones());
      tmem::wait_stores();
      memory.release();
    });
  }
}

TEST(TensorMemoryChecks, BetweenWarpsEachFenceIsNeeded) {
  for (const std::string fence : {"fence_before_sync", "fence_after_sync"}) {
    expect_tmem_fault({"missing tensor-memory fence", fence}, {.threads = 256},
                      [&](auto& x, bool fixed) {
                        const TensorMemory memory({.columns = 32});
                        block::sync();
                        const TmemTensor own = memory.tensor().own_rows();
                        when(warpgroup::index() == 0, [&] {
                          tmem::store(own, tmem_ones());
                          tmem::wait_stores();
                        });
                        if (fixed || fence != "fence_before_sync") tmem::fence_before_sync();
                        block::sync();
                        if (fixed || fence != "fence_after_sync") tmem::fence_after_sync();
                        when(warpgroup::index() == 1, [&] { read(own, x); });
                        memory.release();
                      });
  }
}

TEST(TensorMemoryChecks, AWarpMayFenceInPartsButNoneMayBeLeftOut) {
  expect_tmem_fault({"missing tensor-memory fence"}, {.threads = 256}, [&](auto& x, bool fixed) {
    const TensorMemory memory({.columns = 32});
    block::sync();
    const TmemTensor own = memory.tensor().own_rows();
    when(warpgroup::index() == 0, [&] {
      tmem::store(own, tmem_ones());
      tmem::wait_stores();
    });
    when(thread::index() % 2 == 0, [] { tmem::fence_before_sync(); });
    if (fixed) when(thread::index() % 2 == 1, [] { tmem::fence_before_sync(); });
    block::sync();
    tmem::fence_after_sync();
    when(warpgroup::index() == 1, [&] { read(own, x); });
    memory.release();
  });
}

TEST(TensorMemoryChecks, AProductThatFollowsOtherWarpsNeedsItsFence) {
  expect_tmem_fault({"missing tensor-memory fence", "fence_after_sync"}, {},
                    [](auto& x, bool fixed) {
                      const Operands operands;
                      tmem::store(operands.sums().own_rows(), tmem_ones());
                      tmem::wait_stores();
                      tmem::fence_before_sync();
                      block::sync();
                      const TmemTensor sums = operands.sums();
                      operands.multiply([&] {
                        if (fixed) tmem::fence_after_sync();
                        tcgen05::mma(sums, operands.a, operands.b);
                      });
                      read(operands.sums().own_rows(), x);
                      operands.memory.release();
                    });
}

TEST(TensorMemoryChecks, SumsAreReadOnlyAfterACommitThatCoversThem) {
  expect_tmem_fault({"race on tensor memory", "a later tcgen05::commit"}, {},
                    [](auto& x, bool fixed) {
                      const Operands on;
                      const TmemTensor sums = on.sums();
                      when(role::elect(), [&] {
                        tcgen05::mma(sums, on.a, on.b, overwrite());
                        if (!fixed) tcgen05::commit(on.done);
                        tcgen05::mma(sums, on.a, on.b);
                        if (fixed) tcgen05::commit(on.done);
                      });
                      block::sync();
                      tmem::take_over(on.done, 0);
                      read(sums.own_rows(), x);
                      on.memory.release();
                    });
}

TEST(TensorMemoryChecks, TheFirstProductMustOverwrite) {
  expect_tmem_fault({"uninitialised tensor memory", "must not accumulate"}, {},
                    [](auto&, bool fixed) {
                      const Operands on;
                      const TmemTensor sums = on.sums();
                      on.multiply([&] { tcgen05::mma(sums, on.a, on.b, {.accumulate = !fixed}); });
                      on.memory.release();
                    });
}

TEST(TensorMemoryChecks, OneProductsSumsAreNotAnothersOperandAtOnce) {
  expect_tmem_fault({"race on tensor memory", "this read"}, {}, [](auto&, bool fixed) {
    const Operands on;
    const TmemTensor first = on.sums(0);
    const TmemTensor second = on.sums(1);
    const MBarrier between("between", 1);
    block::sync();
    on.multiply([&] {
      tcgen05::mma(first, on.a, on.b, overwrite());
      tcgen05::commit(between);
      if (fixed) tmem::take_over(between, 0);
      tcgen05::mma(second, first.as(f16).columns(0, 16), on.b, overwrite());
    });
    on.memory.release();
  });
}

TEST(TensorMemoryChecks, APairsOperandIsOverwrittenInFlight) {
  expect_tmem_fault({"race on shared 'b'"}, {.cluster = 2}, [](auto&, bool fixed) {
    const Operands on(true);
    const TmemTensor sums = on.sums();
    const auto overwrite_b = [&] {
      store(on.b(0, 0), 2, (cluster::rank() == 1) & (thread::index() == 0));
    };
    when((cluster::rank() == 0) & role::elect(), [&] {
      tcgen05::mma(sums, on.a, on.b, overwrite());
      tcgen05::commit(on.done);
    });
    cluster::sync();
    if (!fixed) overwrite_b();
    tmem::take_over(on.done, 0);
    if (fixed) overwrite_b();
    on.memory.release();
  });
}

TEST(TensorMemoryChecks, ProductsComeFromOneThreadOfTheFirstBlock) {
  for (const bool pair : {false, true}) {
    expect_tmem_fault({pair ? "from its block 0" : "from one thread"}, {.cluster = pair ? 2 : 1},
                      [&](auto&, bool fixed) {
                        const Operands on(pair);
                        const TmemTensor sums = on.sums();
                        const Value lanes = thread::index() < (fixed || pair ? 1 : 2);
                        when(lanes & (cluster::rank() == (fixed || !pair ? 0 : 1)), [&] {
                          tcgen05::mma(sums, on.a, on.b, overwrite());
                          tcgen05::commit(on.done);
                        });
                        tmem::take_over(on.done, 0);
                        on.memory.release();
                      });
  }
}

TEST(TensorMemoryChecks, WrongDescriptors) {
  struct Flip {
    std::size_t operand;
    detail::ir::Bits bits;
    const char* message;
  };
  for (const Flip& flip : {Flip{2, 1 << 14, "needs bit 46"},
                           {6, 1 << 29, "wrong shared-memory descriptor"},
                           {2, 1 << 8, "out of bounds"},
                           {3, 1 << 7, "does not take these types"},
                           {3, 1 << 4, "f32 and i32 sums"},
                           {3, 3 << 27, "M must be 128"},
                           {3, 1 << 22, "N must be up to 256"},
                           {3, 1 << 23, "reserved bits"}}) {
    expect_tmem_fault({flip.message}, {}, [&](auto&, bool fixed) {
      const Operands on;
      const TmemTensor sums = on.sums();
      on.multiply([&] {
        tcgen05::mma(sums, on.a, on.b, overwrite());
        detail::Tracer& tracer = detail::at();
        detail::ir::ValueId& word = tracer.last_op().operands[flip.operand];
        word = tracer.constant(u32, tracer.module.values[word].bits ^ (fixed ? 0 : flip.bits));
      });
      on.memory.release();
    });
  }
}

TEST(TensorMemoryChecks, AMisalignedColumn) {
  expect_tmem_fault({"multiple of 4 columns"}, {}, [](auto&, bool fixed) {
    const Operands on;
    const TmemTensor sums = on.memory.tensor().columns(fixed ? 8 : 2, 32);
    on.multiply([&] { tcgen05::mma(sums, on.a, on.b, overwrite()); });
    on.memory.release();
  });
}

TEST(TensorMemoryChecks, AFollowerThatStaysAwayHangsTheLeader) {
  const Device device = Device::simulator(Target::sm_100a, {.multiprocessors = 1});
  EXPECT_TRUE(fails(ErrorKind::fault, {"deadlocked", "'work empty'"}, [&] {
    run_on(device, {.target = Target::sm_100a, .threads = 32}, 200, {}, [](const Tensors&) {
      const WorkStealer work("work", 1);
      block::sync();
      work.lead([](const Value&) {});
    });
  }));
}

}  // namespace
}  // namespace lanewise::test
