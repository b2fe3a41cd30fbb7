#include "support/kernel_test.hpp"

namespace lanewise::test {
namespace {

class TileMemory : public KernelTest {};
INSTANTIATE_TEST_SUITE_P(On, TileMemory, DeviceTest::backends(), DeviceTest::name);

TEST_P(TileMemory, MasksAndClippedEdgesCutVectors) {
  const GuardedTensor x(device(), f16, {4, 64}, {}, counting(256)),
      y(device(), f16, {2, 4, 64}, {}, Numbers(512, 9));
  run({.threads = 32}, 1, {x, y, DeviceTensor(device(), i32, {1}, {21})}, [&](const Tensors& t) {
    const TileLayout layout = TileLayout::coalesced({4, 64}, 32, 8);
    const Value length = load(t[2](0));
    const Tile columns = Tile::coordinates(layout, 1);
    store(t[1][0], load(t[0], columns < length, -1), Tile::coordinates(layout, 0) != 2);
    store(t[1][1].clipped(1, length + 9), load(t[0].clipped(1, length).clipped(0, 100), layout, -1),
          columns != 3);
  });
  EXPECT_EQ(y.read(), sequence(512, [](auto i) {
              const bool is_written = i < 256 ? i / 64 != 2 : i % 64 < 30 && i % 64 != 3;
              return !is_written ? 9 : i % 64 < 21 ? static_cast<double>(i % 256) : -1;
            }));
}

/// What 4 blocks leave, each with `operand(block, element)`, in a tensor of ones.
Numbers after_updates(int operation, std::int64_t count) {
  return sequence(count, [=](auto i) {
    double held = 1;
    for (std::int64_t block = 0; block < 4; ++block) {
      const auto operand = static_cast<double>((i + block) % 7);
      held = operation == 0   ? held + operand
             : operation == 1 ? std::min(held, operand)
                              : std::max(held, operand);
    }
    return held;
  });
}

Tile operands_for(const TileLayout& layout, DType type) {
  const Tile index =
      Tile::coordinates(layout, 0) * layout.shape()[1] + Tile::coordinates(layout, 1);
  return ((index + block::index()) % 7).to(type);
}

TEST_P(TileMemory, AtomicsOnTilesOfEveryTypeAndWidth) {
  for (const DType type : {f32, f16, bf16, i32, i64}) {
    const GuardedTensor x(device(), type, {9, 4, 64}, {}, Numbers(std::size_t{9} * 256, 1));
    const auto body = [&](const Tensors& t) {
      for (int first = 0; const int vector : {1, 2, 16 / byte_width(type)}) {
        const Tile values = operands_for(TileLayout::coalesced({4, 64}, 32, vector), type);
        atomic::add(t[0][first++], values);
        atomic::min(t[0][first++], values);
        atomic::max(t[0][first++], values);
      }
    };
    run({.threads = 32}, 4, {x}, body);
    const Numbers all = x.read();
    for (std::ptrdiff_t i = 0; i < 9; ++i)
      EXPECT_EQ(Numbers(all.begin() + i * 256, all.begin() + (i + 1) * 256),
                after_updates(static_cast<int>(i % 3), 256))
          << to_string(type) << i;
    EXPECT_FALSE(
        compile(trace_for({x}, {.target = Target::sm_80, .threads = 32}, body)).cubin.empty());
  }
}

TEST_P(TileMemory, ScalarAtomicsOnFloatsReturnTheOldValue) {
  const GuardedTensor total(device(), f16, {1}, {}, {0}), peak(device(), f32, {1}, {}, {-100});
  const GuardedTensor seen(device(), i32, {64}, {}, Numbers(64, 0));
  run({.threads = 64}, 1, {total, peak, seen}, [&](const Tensors& t) {
    atomic::add(t[2](atomic::add(t[0](0), 1).to(i32)), 1);
    atomic::max(t[1](0), where(thread::index() == 5, NAN, -thread::index().to(f32) - 2));
  });
  EXPECT_EQ(total.read(), Numbers{64});
  EXPECT_EQ(peak.read(), Numbers{-2});
  EXPECT_EQ(seen.read(), Numbers(64, 1));
}

TEST_P(TileMemory, TmaReducesUpToTheEdge) {
  for (const DType type : {f32, bf16, f16, i32}) {
    const GuardedTensor x(device(), type, {3, 6, 32}, {}, Numbers(576, 1));
    run({.threads = 32}, 4, {x}, [&](const Tensors& t) {
      const SharedTensor buffer("operands", SharedLayout::swizzled(type, {8, 32}));
      store(buffer, operands_for(TileLayout::coalesced({8, 32}, 32), type));
      fence_async_shared();
      block::sync();
      when(role::elect(), [&] {
        tma::add(t[0][0], buffer);
        if (type != f32) tma::min(t[0][1], buffer);
        if (type != f32) tma::max(t[0][2], buffer);
        tma::commit();
        tma::wait();
      });
    });
    const Numbers all = x.read();
    for (std::ptrdiff_t i = 0; i < (type == f32 ? 1 : 3); ++i)
      EXPECT_EQ(Numbers(all.begin() + i * 192, all.begin() + (i + 1) * 192),
                after_updates(static_cast<int>(i), 192))
          << to_string(type) << i;
  }
}

/// Copies `count` elements through shared memory, which it then reuses for another type.
void relay(const Tensors& t, const Value& count, bool waits) {
  const SharedTensor buffer("buffer", f32, {128});
  const MBarrier full("full", 1);
  block::sync();
  when(role::elect(), [&] {
    full.arrive_expecting(count * 4);
    tma::bulk_load(buffer, t[0].window({128}, {8}), count, full);
    full.wait(0);
    tma::bulk_store(t[1], buffer, count);
    tma::commit();
    if (waits) tma::wait();
  });
  block::sync();
  const SharedTensor again = buffer.reused(SharedLayout::row_major(i16, {32}), 16);
  store(again(thread::index()), thread::index().to(i16));
  block::sync();
  store(t[1](64 + thread::index()), load(again(31 - thread::index())).to(f32));
}

TEST_P(TileMemory, BulkCopiesAndReusedSharedMemory) {
  const GuardedTensor x(device(), f32, {100}, {}, counting(100)),
      y(device(), f32, {96}, {}, Numbers(96, -1));
  run({.threads = 32}, 1, {x, y}, [&](const Tensors& t) { relay(t, t[0].extent(0) - 48, true); });
  EXPECT_EQ(y.read(), sequence(96, [](auto i) {
              return static_cast<double>(i < 52 ? i + 8 : i < 64 ? -1 : 95 - i);
            }));
}

TEST(TileMemoryChecks, FindWhatBulkCopiesAndReuseGetWrong) {
  const Device device = Device::simulator(Target::sm_90a);
  const DeviceTensor x(device, f32, {100}, counting(100)), y(device, f32, {96});
  const auto relaying = [&](int less, bool waits) {
    return [=] {
      run_on(device, {.threads = 32}, 1, {x, y},
             [&](const Tensors& t) { relay(t, t[0].extent(0) - less, waits); });
    };
  };
  expect(fails(ErrorKind::fault, {"race on", "'buffer'", "bulk.store"}, relaying(48, false)));
  expect(fails(ErrorKind::fault, {"multiple of 16 bytes"}, relaying(49, true)));
  expect(fails(ErrorKind::fault, {"out of bounds"}, relaying(4, true)));
  const auto tracing = [&](const std::function<void(const Tensors&)>& body) {
    return [=] { (void)trace_for({x}, {}, body); };
  };
  expect(
      fails(ErrorKind::trace, {"do not hold"}, tracing([](const Tensors&) {
              (void)SharedTensor("small", f32, {8}).reused(SharedLayout::row_major(f32, {8}), 16);
            })));
  expect(fails(ErrorKind::trace, {"no max for f32"},
               tracing([](const Tensors& t) { tma::max(t[0], SharedTensor("s", f32, {32})); })));
  expect(fails(ErrorKind::trace, {"clipped"}, tracing([](const Tensors& t) {
                 tma::store(t[0].clipped(0, 4), SharedTensor("s", f32, {32}));
               })));
}

TEST(TileMemoryChecks, ATmaReductionRacesWithAPlainRead) {
  const Device device = Device::simulator(Target::sm_90a);
  const DeviceTensor x(device, f32, {32}, counting(32));
  expect(fails(ErrorKind::fault, {"race on", "tma.reduce"}, [&] {
    run_on(device, {.threads = 32}, 2, {x}, [&](const Tensors& t) {
      const SharedTensor buffer("buffer", f32, {32});
      store(buffer(thread::index()), load(t[0](thread::index())));
      fence_async_shared();
      block::sync();
      when(role::elect(), [&] {
        tma::add(t[0], buffer);
        tma::commit();
        tma::wait();
      });
    });
  }));
}

}  // namespace
}  // namespace lanewise::test
