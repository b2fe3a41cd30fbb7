// Where features meet, with answers worked out by hand. tests/differential looks for more.

#include "short_kernels.hpp"
#include "support/device_test.hpp"

#include <lanewise/dsl.hpp>

#include <random>

namespace lanewise::test {
namespace {

class LevelEdges : public DeviceTest {
 protected:
  /// What the body stores in a new tensor, which comes after the others.
  template <class Body>
  Numbers from_blocks(DType type, const Dims& shape, std::vector<LaunchArgument> inputs,
                      const Body& body) {
    const GuardedTensor out(
        device(), type, shape, {},
        Numbers(static_cast<std::size_t>(TensorView(nullptr, type, shape).size()), 0));
    inputs.emplace_back(out);
    BlockKernel("edge", body).launch(stream(), 1, inputs);
    return out.read();
  }

  template <class Body>
  Numbers from_fused(DType type, const Dims& shape, const std::vector<LaunchArgument>& inputs,
                     const Body& body) {
    const DeviceTensor out(device(), type, shape);
    Fused("edge", body)(inputs, {out}, stream());
    return out.read();
  }

  DeviceTensor all(DType type, const Dims& shape, double value) {
    return {device(), type, shape,
            Numbers(static_cast<std::size_t>(TensorView(nullptr, type, shape).size()), value)};
  }
};
INSTANTIATE_TEST_SUITE_P(On, LevelEdges, DeviceTest::backends(), DeviceTest::name);

using Global = const GlobalTensor&;

TEST_P(LevelEdges, AVectorIsAddedAlongAProductsRows) {
  const DeviceTensor bias(device(), f32, {64}, counting(64));
  for (const bool loads : {false, true}) {
    EXPECT_EQ(from_blocks(f32, {64, 64}, {bias},
                          [&](Global b, Global out) {
                            store(out, dot(zeros({64, 64}, f16), zeros({64, 64}, f16)) +
                                           (loads ? load(b.tile({64}, {0})) : arange(64).to(f32)));
                          }),
              sequence(4096, [](auto i) { return static_cast<double>(i % 64); }));
  }
}

TEST_P(LevelEdges, ScalarAndTileAccessesKeepTheirOrder) {
  const DeviceTensor x = all(i32, {4096}, 7);
  EXPECT_EQ(from_blocks(i32, {4096}, {x},
                        [](Global t, Global out) {
                          const Value before = load(t(4000));
                          store(t, arange(4096));
                          const Value after = load(t(4000));
                          when(thread::index() == 0, [&] { store(t(4001), 30000); });
                          store(out, full({4096}, before + after + load(t(4001))));
                        }),
            Numbers(4096, 34007));
}

TEST_P(LevelEdges, ScalarAccessesAreOrderedAgainstThreadsCode) {
  const std::vector<std::function<void(Global)>> writers{
      [](Global t) {
        when(thread::index() == 0, [&] {
          for (const Value i : range(4)) store(t(i), 5);
        });
      },
      [](Global t) {
        when(warp::index() == 1, [&] { when(warp::elect(), [&] { store(t(3), 5); }); });
      },
      [](Global t) { store(t(thread::index()), 5); },
      [](Global t) { store(t, full({4096}, 5).tile()); }};
  for (const auto& write : writers) {
    EXPECT_EQ(from_blocks(i32, {4096}, {all(i32, {4096}, 7)},
                          [&](Global t, Global out) {
                            const Value before = load(t(3));
                            write(t);
                            store(out, full({4096}, 10 * before + load(t(3))));
                          }),
              Numbers(4096, 75));
  }
}

TEST_P(LevelEdges, NoBarrierPartsAThreadThatPollsFromTheOneItAwaits) {
  EXPECT_EQ(from_blocks(i32, {4096}, {all(i32, {2}, 0)},
                        [](Global t, Global out) {
                          when(thread::index() == 0,
                               [&] { loop_while([&] { return atomic::load(t(0)) == 0; }, [] {}); });
                          when(thread::index() == 64, [&] { atomic::store(t(0), 1); });
                          store(out, full({4096}, 1));
                        }),
            Numbers(4096, 1));
}

TEST_P(LevelEdges, ProductsThatEightWarpsDoNotDivide) {
  for (const auto& [m, n] : {std::pair{112, 192}, {80, 208}, {240, 240}, {208, 176}}) {
    EXPECT_EQ(from_blocks(f32, {m, n}, {all(f16, {240, 240}, 2), m, n},
                          [](Global a, int rows, int columns, Global out) {
                            store(out, dot(load(a.tile({rows, 16}, {0, 0})),
                                           load(a.tile({16, columns}, {0, 0}))));
                          }),
              Numbers(static_cast<std::size_t>(m * n), 64));
  }
}

TEST(LevelSizes, TilesLargerThanSharedMemory) {
  const Device device = Device::simulator(Target::sm_120);
  const DeviceTensor x(device, f32, {192, 192},
                       sequence(192 * 192, [](auto i) { return 257 * static_cast<double>(i); }));
  const DeviceTensor y(device, f32, {192, 192});
  BlockKernel("symmetric", [](Global from, Global to) {
    for (const Value i : pipelined(range(1))) {
      const Block tile = load(from.tile({192, 192}, {i, 0}));
      store(to, tile - tile.transposed());
    }
  }).launch(device.stream(), 1, {x, y});
  EXPECT_EQ(y.read(), sequence(192 * 192, [](auto i) {
              return 257.0 * 191 * (static_cast<int>(i / 192) - static_cast<int>(i % 192));
            }));
}

TEST(LevelSizes, AnEndlessChainOfTensorsIsRefused) {
  EXPECT_TRUE(fails(ErrorKind::trace, {"edge_test.cpp:", "operations deep"}, [] {
    (void)Fused("long", [](const Tensor& first) {
      Tensor x = first;
      for (int i = 0; i < 200000; ++i) x = x + 1;
      return x;
    });
  }));
}

TEST(LevelTargets, DivisionLeavesRoomForTwoBlocksOfLongRows) {
  const TensorView rows(nullptr, bf16, {8, 16384});
  for (const Kernel& kernel :
       {Fused("softmax", examples::tensor_softmax).kernel(Target::sm_90a, {rows}, {rows}),
        BlockKernel("softmax", examples::block_softmax)
            .kernel(Target::sm_90a, {rows, rows, 16384})}) {
    const CompiledKernel compiled = compile(kernel);
    EXPECT_LE(2 * compiled.registers * kernel.threads(), 65536);
    EXPECT_EQ(compiled.spill_bytes, 0);
  }
}

TEST_P(LevelEdges, AFactorMayHaveAnyFill) {
  EXPECT_EQ(from_blocks(f32, {128, 128}, {all(f16, {128, 312}, 2), all(f16, {320, 128}, 1)},
                        [](Global a, Global b, Global out) {
                          BlockVar sums(zeros({128, 128}));
                          for (const Value k : pipelined(range(5)))
                            sums += dot(load(a.tile({128, 64}, {0, k}), 1),
                                        load(b.tile({64, 128}, {k, 0})));
                          store(out, sums);
                        }),
            Numbers(16384, 632));
}

TEST_P(LevelEdges, LongChainsOnPositionsTakeTimeInProportion) {
  const auto shuffled = [](auto x) {
    for (int round = 0; round < 40; ++round) {
      x = x ^ (x << 13);
      x = x ^ (x >> 17);
      x = x ^ (x << 5);
    }
    return x;
  };
  EXPECT_EQ(
      from_blocks(u32, {1024}, {}, [&](Global out) { store(out, shuffled(arange(1024).to(u32))); }),
      sequence(1024, [&](auto i) { return shuffled(static_cast<std::uint32_t>(i)); }));
}

TEST(LevelSizes, ThirtyThousandAdditions) {
  const Device device = Device::simulator(Target::sm_90a);
  const DeviceTensor out(device, i32, {1024});
  BlockKernel("long", [](Global to) {
    Block x = arange(1024);
    for (int i = 0; i < 30000; ++i) x += 1;
    store(to, x);
  }).launch(device.stream(), 1, {out});
  EXPECT_EQ(out.read()[5], 30005);
}

TEST_P(LevelEdges, SeveralOddAxes) {
  for (const Shape& shape : {Shape{14, 14, 14}, Shape{5, 7, 7, 7}}) {
    const DeviceTensor x(device(), f32, shape, counting(detail::element_count(shape)));
    EXPECT_EQ(from_blocks(f32, shape, {x},
                          [&](Global from, Global out) {
                            const Block values =
                                load(from.window(shape, Coordinate(shape.size(), 0)));
                            store(out, values - values.min(-1));
                          }),
              sequence(x.size(), [&](auto i) { return static_cast<double>(i % shape.back()); }));
  }
}

TEST_P(LevelEdges, PaddingIsInvisible) {
  for (const std::int64_t width : {5, 1001}) {
    const DeviceTensor x = all(i32, {3, width}, 17);
    const DeviceTensor z = all(i32, {3, width}, 5);
    const Numbers twos(static_cast<std::size_t>(x.size()), 2);
    EXPECT_EQ(
        from_fused(i32, {3, width}, {x, z},
                   [](const Tensor& a, const Tensor& b) { return a % b + a.max() / b.max() - 3; }),
        twos);
    EXPECT_EQ(from_blocks(i32, {3, width}, {x, z},
                          [&](Global a, Global b, Global out) {
                            const Block looked_up = arange(width).map([&](const Value& i) {
                              device_assert(i < width, "padding");
                              return load(a(2, i));
                            });
                            store(out, looked_up % load(b.tile({3, width}, {0, 0})));
                          }),
              twos);
  }
}

TEST_P(LevelEdges, DivisionIsCorrectlyRounded) {
  Numbers a{41, 94, 1, -0.0, 0, HUGE_VAL, 1, 0x1.fffffep127, 0x1p-149, 3, 1};
  Numbers b{41, 47, 0, 5, -5, -2, HUGE_VAL, 1, 0x1p-149, 0x1.8p127, 0x1.fffffep-1};
  // Every pair of these, with either sign; some quotients are just short of overflow.
  const Numbers edges{0, 0x1p-149, 0x1.c97f14p-1, 1, 0x1.c97f12p127, 0x1.fffffep127, HUGE_VAL, NAN};
  for (std::size_t i = 0; i < 4 * edges.size() * edges.size(); ++i) {
    a.push_back(edges[i / 4 % edges.size()] * ((i & 1) != 0 ? -1 : 1));
    b.push_back(edges[i / 4 / edges.size()] * ((i & 2) != 0 ? -1 : 1));
  }
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  while (a.size() < (device().is_simulator() ? 1 << 15 : 1 << 22)) {
    for (Numbers* side : {&a, &b})
      side->push_back(std::bit_cast<float>(static_cast<std::uint32_t>(random())));
  }
  const DeviceTensor x(device(), f32, {std::ssize(a)}, a);
  const DeviceTensor y(device(), f32, {std::ssize(a)}, b);
  const Numbers exact =
      from_fused(f32, x.shape(), {x, y}, [](const Tensor& p, const Tensor& q) { return p / q; });
  const Numbers rough = from_fused(
      f32, x.shape(), {x, y}, [](const Tensor& p, const Tensor& q) { return fast::div(p, q); });
  for (std::size_t i = 0; i < a.size(); ++i) {
    const double wanted = static_cast<float>(a[i]) / static_cast<float>(b[i]);
    if (std::isnan(wanted)) {
      ASSERT_TRUE(std::isnan(exact[i]));
    } else if (std::abs(wanted) < 0x1p-100 && i > 10) {
      ASSERT_NEAR(exact[i], wanted, std::abs(wanted) * 0x1p-23 + 0x1p-148);
    } else {
      ASSERT_EQ(std::bit_cast<std::int64_t>(exact[i]), std::bit_cast<std::int64_t>(wanted))
          << a[i] << " / " << b[i];
    }
    if (std::abs(wanted) > 0x1p-100 && std::abs(wanted) < 0x1p127) {
      ASSERT_NEAR(rough[i], wanted, std::abs(wanted) * 0x1p-22);
    }
  }
  const DeviceTensor row = all(f32, {15}, 1234);
  EXPECT_EQ(from_fused(f32, {1}, {row}, [](const Tensor& t) { return t.mean(); }), Numbers{1234});
  EXPECT_EQ(from_blocks(f32, {1}, {row},
                        [](Global t, Global out) { store(out, load(t.tile({15}, {0})).mean(0)); }),
            Numbers{1234});
}

TEST_P(LevelEdges, TheGreatestOfNegatedIntegersKeepsEverySign) {
  constexpr std::int64_t n = 100;
  const auto element = [](std::int64_t i) { return i % n == i / n ? -7.0 : 50.0; };
  const GuardedTensor greatest(device(), i32, {n}), negated(device(), i32, {n, n});
  Fused("negated",
        [](const Tensor& x) {
          const Tensor minus = -x;
          return std::vector{minus.max(), minus};
        })({GuardedTensor(device(), i32, {n, n}, {n + 1, 1}, sequence(n * n, element))},
           {greatest, negated}, stream());
  EXPECT_EQ(greatest.read(), Numbers(n, 7));
}

TEST_P(LevelEdges, ABarrierWaitsForLanesThatAreStillInAFloatsAtomic) {
  constexpr std::uint64_t seed = 466909271009129;
  const BlockKernel kernel("late", [](const GlobalTensor& x, const GlobalTensor& y,
                                      const GlobalTensor& rows, const GlobalTensor& to) {
    const Block values = load(x.window({16, 5}, {0, -1}));
    store(y.window({16, 5}, {0, 0}), values);
    atomic::min(y, {load(rows.tile({16}, {0})), full({16}, 1)}, full({16}, -1.0));
    const Block drawn = random_bits(constant(u64, seed), values.to(i32));
    store(to.tile({16, 5}, {0, 0}), concatenate({zeros({16, 1}, u32), drawn.slice(1, 0, 4)}, 1));
  });
  const GuardedTensor least(device(), f32, {16, 5}, {1, 16}), out(device(), u32, {16, 5});
  kernel.launch(stream(), 1,
                {DeviceTensor(device(), f32, {16, 4}, counting(64)), least,
                 DeviceTensor(device(), i32, {6}, {-1, 11, -1, 3, 21, 26}), out});
  EXPECT_EQ(out.read(), sequence(80, [](auto i) {
              const auto index = static_cast<std::uint64_t>(i % 5 < 2 ? 0 : i / 5 * 4 + i % 5 - 2);
              return i % 5 == 0 ? 0.0 : random_bits(seed, index);
            }));
}

TEST_P(LevelEdges, ASumsProductsAreRoundedOnlyIfSomethingElseUsesThem) {
  constexpr double step = 0x1p-12;
  const DeviceTensor x(device(), f32, {8}, {-1, 1 + step, 0, 0, 0, 0, 0, 0});
  const DeviceTensor y(device(), f32, {8}, {1 + 2 * step, 1 + step, 0, 0, 0, 0, 0, 0});
  const GuardedTensor sum(device(), f32, {1});
  Fused("alone", [](const Tensor& a, const Tensor& b) { return (a * b).sum(); })({x, y}, {sum},
                                                                                 stream());
  EXPECT_EQ(sum.read(), Numbers{step * step});
  Fused("shared", [](const Tensor& a, const Tensor& b) {
    const Tensor each = a * b;
    return each.sum() + each.max() * 0;
  })({x, y}, {sum}, stream());
  EXPECT_EQ(sum.read(), Numbers{0});
}

TEST_P(LevelEdges, TheExtremesOfNaNAreNaNAtEveryWidth) {
  for (const std::int64_t width : {8, 9, 1001, 1024}) {
    const DeviceTensor x = all(f32, {width}, NAN);
    EXPECT_TRUE(std::isnan(
        from_fused(f32, {1}, {x}, [](const Tensor& t) { return max(t.max(), t.min()); })[0]));
    EXPECT_TRUE(std::isnan(from_blocks(f32, {1}, {x}, [&](Global t, Global out) {
      store(out, load(t.tile({width}, {0})).max(0));
    })[0]));
  }
  EXPECT_EQ(from_fused(f32, {1}, {all(f32, {0}, 0)}, [](const Tensor& t) { return t.max(); }),
            Numbers{-HUGE_VAL});
}

TEST_P(LevelEdges, TypesOfResultsAndOutputs) {
  const DeviceTensor x(device(), i32, {3, 2}, {300, 1, 0, 1, 0, 0});
  EXPECT_EQ(from_fused(u8, {3}, {x}, [](const Tensor& t) { return (t > 0).max(); }),
            (Numbers{1, 1, 0}));
  EXPECT_EQ(from_fused(u8, {3}, {x}, [](const Tensor& t) { return (t > 0).min(); }),
            (Numbers{1, 0, 0}));
  const auto highest = [](const Tensor& t) { return t.max(); };
  EXPECT_EQ(from_fused(i64, {3}, {x}, highest), (Numbers{300, 1, 0}));
  for (const DType narrower : {i8, u32})
    EXPECT_TRUE(fails(ErrorKind::trace, {"its result is i32", ".to()"},
                      [&] { from_fused(narrower, {3}, {x}, highest); }));
  const DeviceTensor square = all(f16, {16, 16}, 256);
  EXPECT_EQ(from_fused(bf16, {16, 16}, {square}, [](const Tensor& t) { return matmul(t, t); }),
            Numbers(256, 1 << 20));
}

TEST_P(LevelEdges, ARowOfOneInPlaceUnderAnyTuning) {
  const DeviceTensor x = all(f32, {8, 1}, 1);
  Fused("next", [](const Tensor& t) { return t + 1; })({x}, {x}, stream(),
                                                       {.tuning = {{256, 8, 1}}});
  EXPECT_EQ(x.read(), Numbers(8, 2));
}

TEST(LevelSizes, AVastTileIsRefusedAtOnce) {
  const Shape vast{1 << 20, 1 << 20};
  EXPECT_TRUE(fails(ErrorKind::trace, {"edge_test.cpp:", "smaller"}, [&] {
    (void)BlockKernel("vast", [&] { (void)zeros(vast).sum(0); }).kernel(Target::sm_90a, {});
  }));
  EXPECT_TRUE(fails(ErrorKind::layout, {"smaller"}, [&] { TileLayout::coalesced(vast, 128); }));
}

TEST(LevelTargets, TheLargestProductsAssemble) {
  const TensorView matrix(nullptr, bf16, {512, 512});
  for (const std::int64_t rows : {192, 256}) {
    const BlockKernel kernel("large", [&](Global a, Global out) {
      store(out.tile({rows, 256}, {0, 0}),
            dot(load(a.tile({rows, 16}, {0, 0})), load(a.tile({16, 256}, {0, 0}))));
    });
    EXPECT_GT(compile(kernel.kernel(Target::sm_90a, {matrix, matrix})).registers, 0);
  }
}

TEST(LevelTargets, EachGetsWhatAllItsGpusCanRun) {
  const TensorView matrix(nullptr, bf16, {512, 512});
  const BlockKernel product("gemm", examples::block_gemm);
  const Kernel on_sm_120 = product.kernel(Target::sm_120, {matrix, matrix, matrix});
  EXPECT_EQ(compile(on_sm_120).cubin.find("__cuda_syscall"), std::string::npos);

  const TensorView wide(nullptr, f32, {512, 512});
  const BlockKernel transpose("transpose", [](Global x, Global y) {
    store(y, load(x.tile({128, 256}, {0, 0})).transposed());
  });
  EXPECT_LE(transpose.kernel(Target::sm_80, {wide, wide}).shared_bytes(), 99 << 10);

  // Only the warp that takes tensor memory lets the next kernel in, and only afterwards.
  const Kernel on_sm_100 = product.kernel(Target::sm_100a, {matrix, matrix, matrix});
  std::vector<std::pair<detail::Opcode, detail::ir::ValueId>> order;
  for (const detail::ir::Op& op : detail::module_of(on_sm_100).body) {
    ASSERT_NE(op.opcode, detail::Opcode::allow_next);
    if (op.opcode != detail::Opcode::branch) continue;
    for (const detail::ir::Op& inner : op.regions[0]) {
      if (inner.opcode == detail::Opcode::tmem_allocate ||
          inner.opcode == detail::Opcode::allow_next)
        order.emplace_back(inner.opcode, op.operands[0]);
    }
  }
  ASSERT_EQ(order.size(), 2);
  EXPECT_EQ(order[1], std::pair(detail::Opcode::allow_next, order[0].second));
}

}  // namespace
}  // namespace lanewise::test
