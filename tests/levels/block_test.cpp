#include "short_kernels.hpp"
#include "support/device_test.hpp"
#include "support/random_expression.hpp"
#include "support/reference.hpp"

#include <lanewise/dsl.hpp>

namespace lanewise::test {
namespace {

class BlockLevel : public DeviceTest {};
INSTANTIATE_TEST_SUITE_P(On, BlockLevel, DeviceTest::backends(), DeviceTest::name);

TEST_P(BlockLevel, SoftmaxMasksItsEdge) {
  const BlockKernel kernel("softmax", examples::block_softmax);
  for (const auto& [width, tile] : {std::pair{1, 1},
                                    {5, 8},
                                    {781, 1024},
                                    {768, 768},
                                    {1001, 1001},
                                    {5000, 5000},
                                    {16384, 16384}}) {
    const Numbers x = normal(3 * std::int64_t{width}, bf16, 1, 3);
    const GuardedTensor y(device(), bf16, {3, width});
    kernel.launch(stream(), 3, {GuardedTensor(device(), bf16, {3, width}, {}, x), y, tile});
    EXPECT_TRUE(close(y.read(), reference_softmax(x, static_cast<std::size_t>(width)), bf16, 1.01))
        << width;
  }
}

TEST_P(BlockLevel, RandomExpressionsOnRandomViews) {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    std::mt19937_64 random(seed);
    const auto pick = [&]<class T>(std::initializer_list<T> from) {
      return std::data(from)[random() % from.size()];
    };
    const std::int64_t rows = pick({1, 3, 8, 9, 16, 24, 33, 64});
    const std::int64_t columns = seed % 2 == 0 ? rows : pick({1, 5, 32, 50, 128, 300});
    std::vector<Matrix> expected{{rows, columns, normal(rows * columns, f16, seed)},
                                 {1, columns, normal(columns, f16, seed + 1)},
                                 {rows, 1, normal(rows, f16, seed + 2)}};
    std::vector<GuardedTensor> inputs;
    inputs.reserve(3);
    for (const Matrix& matrix : expected)
      inputs.emplace_back(device(), pick({f16, f32}), Dims{matrix.rows, matrix.columns},
                          pick({Dims{}, Dims{}, Dims{1, rows}}), matrix.values, pick({0, 0, 1}));
    const auto result_of = [&]<class T>(std::vector<T> values) {
      add_random_results(values, seed, 8, true, rows == columns);
      return values.back() + values[0];
    };
    const auto body = [&](const GlobalTensor& a, const GlobalTensor& b, const GlobalTensor& c,
                          const GlobalTensor& to) {
      store(to.tile({rows, columns}, {0, 0}),
            result_of(std::vector{load(a.tile({rows, columns}, {0, 0})).to(f32),
                                  load(b.tile({1, columns}, {0, 0})).to(f32),
                                  load(c.tile({rows, 1}, {0, 0})).to(f32)}));
    };
    const GuardedTensor out(device(), f32, {rows, columns}, pick({Dims{}, Dims{1, rows}}));
    BlockKernel("random", body, pick({BlockOptions{}, {32}, {128}, {192}}))
        .launch(stream(), 1, {inputs[0], inputs[1], inputs[2], out});
    EXPECT_TRUE(close(out.read(), result_of(expected).values, f32, 2000)) << "seed " << seed;
  }
}

TEST_P(BlockLevel, AwkwardExtentsTouchOnlyTheirOwnElements) {
  const BlockKernel kernel(
      "centre", [](const GlobalTensor& x, const GlobalTensor& counts, int width) {
        const GlobalTensor own = x.window({9, width}, {0, block::index() * width});
        const Block values = load(own);
        store(own, values - values.mean(1) + values.min(0).min(1) -
                       gather(own, {0, arange(width)}).max(0));
        atomic::add(counts.tile({1}, {0}), (values > 0).sum(0).sum(1));
        atomic::add(counts, {arange(width) * 0 + 1}, 1);
      });
  for (const int width : {50, 300, 1001}) {
    const auto column = [&](std::int64_t i) { return static_cast<double>(i % width); };
    const GuardedTensor x(device(), f32, {10, 2L * width}, {},
                          sequence(20L * width, [&](auto i) { return column(i) + 1; }));
    const DeviceTensor counts(device(), i32, {2}, {0, 0});
    kernel.launch(stream(), 2, {x, counts, width});
    EXPECT_TRUE(close(
        x.read(),
        sequence(20L * width,
                 [&](auto i) { return column(i) + (i < 18L * width ? -1.5 * (width - 1) : 1); }),
        f32, 8));
    EXPECT_EQ(counts.read(), (Numbers{18.0 * width, 2.0 * width}));
  }
}

TEST_P(BlockLevel, NarrowTypesAreSummedWide) {
  const BlockKernel kernel("sum", [](const GlobalTensor& out) {
    store(out.tile({1}, {0}), full({4096}, constant(f16, 20)).sum(0));
    const Value bytes = full({64}, constant(i8, 100)).sum(0).item();
    when(thread::index() == 0, [&] { store(out(1), bytes.to(f32)); });
  });
  const GuardedTensor out(device(), f32, {2});
  kernel.launch(stream(), 1, {out});
  EXPECT_EQ(out.read(), (Numbers{81920, 6400}));
}

TEST_P(BlockLevel, TransposesAcrossEdges) {
  const BlockKernel kernel("transpose", [](const GlobalTensor& x, const GlobalTensor& y) {
    const Value i = block::index(0);
    const Value j = block::index(1);
    store(y.tile({64, 32}, {j, i}), load(x.tile({32, 64}, {i, j})).transposed());
  });
  const Matrix x(40, 72, normal(2880, bf16, 1));
  const GuardedTensor y(device(), bf16, {72, 40});
  kernel.launch(stream(), {2, 2}, {DeviceTensor(device(), bf16, {40, 72}, x.values), y});
  EXPECT_EQ(y.read(), x.transposed().values);
}

TEST_P(BlockLevel, GathersScattersMasksAndAdds) {
  const BlockKernel kernel("index", [](const GlobalTensor& table, const GlobalTensor& ids,
                                       const GlobalTensor& rows, const GlobalTensor& odd,
                                       const GlobalTensor& counts, const GlobalTensor& reversed) {
    const Block id = load(ids.tile({4}, {0}));
    store(rows.tile({4, 2}, {0, 0}), gather(table, {id.unsqueeze(1), arange(2)}, -1));
    store(odd.tile({4}, {0}), id, id % 2 == 1);
    atomic::add(counts, {id}, 1);
    atomic::add(counts.tile({4}, {0}), arange(4) * 10);
    scatter(reversed, {3 - arange(4)}, id);
  });
  const GuardedTensor rows(device(), f32, {4, 2});
  const GuardedTensor odd(device(), i32, {4}, {}, Numbers(4, 0));
  const GuardedTensor counts(device(), i32, {3}, {}, Numbers(3, 0));
  const GuardedTensor reversed(device(), i32, {4}, {}, Numbers(4, 0));
  kernel.launch(stream(), 1,
                {DeviceTensor(device(), f32, {3, 2}, counting(6)),
                 DeviceTensor(device(), i32, {4}, {2, 1, 2, 5}), rows, odd, counts, reversed});
  EXPECT_EQ(rows.read(), (Numbers{4, 5, 2, 3, 4, 5, -1, -1}));
  EXPECT_EQ(odd.read(), (Numbers{0, 1, 0, 5}));
  EXPECT_EQ(counts.read(), (Numbers{0, 11, 22}));
  EXPECT_EQ(reversed.read(), (Numbers{5, 2, 1, 2}));
}

TEST_P(BlockLevel, DropsToWarpLevelAndComesBack) {
  const BlockKernel kernel(
      "scan",
      [](const GlobalTensor& x) {
        const Block doubled = load(x.tile({4, 32}, {0, 0})) * 2;
        const Tile scanned =
            doubled.tile(TileLayout::coalesced({4, 32}, block::threads())).map([](Value sum) {
              for (int distance = 1; distance < 32; distance *= 2)
                sum += where(thread::lane() >= distance, warp::shuffle_up(sum, distance), 0);
              return sum;
            });
        store(x.tile({4, 32}, {0, 0}), Block(scanned) + doubled.max(0).max(1).item());
      },
      {.threads = 64});
  const GuardedTensor x(device(), i32, {4, 32}, {}, Numbers(128, 1));
  kernel.launch(stream(), 1, {x});
  EXPECT_EQ(x.read(), sequence(128, [](auto i) { return static_cast<double>(2 * (i % 32) + 4); }));
}

TEST_P(BlockLevel, ReadsWhatItWroteThroughAnyArgument) {
  const BlockKernel kernel("shift", [](const GlobalTensor& from, const GlobalTensor& to) {
    for ([[maybe_unused]] const Value pass : pipelined(range(3)))
      store(to.window({8, 64}, {0, 0}), load(from.window({8, 64}, {1, 0})));
  });
  const GuardedTensor x(device(), f32, {8, 64}, {}, counting(512));
  kernel.launch(stream(), 1, {x, x});
  EXPECT_EQ(x.read(),
            sequence(512, [](auto i) { return static_cast<double>(i < 320 ? i + 192 : 0); }));
}

TEST_P(BlockLevel, PipelinedLoadsKeepTheirFillAndMayBeSkipped) {
  const BlockKernel kernel("columns", [](const GlobalTensor& x, const GlobalTensor& least) {
    BlockVar lowest(full({1, 64}, infinity));
    for (const Value i : pipelined(range(ceil_div(x.extent(0), 16)), 3))
      when(i != 1, [&] { lowest = min(lowest, load(x.tile({16, 64}, {i, 0}), infinity).min(0)); });
    store(least, lowest);
  });
  const GuardedTensor least(device(), f32, {60});
  const auto falling = [](std::int64_t i) {
    return static_cast<double>(i / 60 == 20 ? 0 : 9000 - i);
  };
  kernel.launch(stream(), 1,
                {DeviceTensor(device(), f32, {100, 60}, sequence(6000, falling)), least});
  EXPECT_EQ(least.read(), sequence(60, [&](auto i) { return falling(5940 + i); }));
}

testing::AssertionResult is_refused(const std::string& reason,
                                    const std::function<void(const GlobalTensor&)>& body) {
  return fails(ErrorKind::trace, {"block_test.cpp:", reason}, [&] {
    (void)BlockKernel("bad", body).kernel(Target::sm_90a, {TensorView(nullptr, f32, {64, 64})});
  });
}

TEST(BlockLevelRefusals, NameTheLineAndTheRemedy) {
  EXPECT_TRUE(is_refused("tile() or window()", [](const auto& x) { load(x); }));
  EXPECT_TRUE(is_refused("do not broadcast", [](const auto&) { arange(3) + arange(4); }));
  EXPECT_TRUE(is_refused(".to(", [](const auto&) { arange(4) + zeros({4}); }));
  EXPECT_TRUE(is_refused("no axis 1", [](const auto&) { (void)arange(4).sum(1); }));
  EXPECT_TRUE(is_refused("multiples of 16",
                         [](const auto&) { dot(zeros({8, 16}, f16), zeros({16, 8}, f16)); }));
  EXPECT_TRUE(is_refused("both f16", [](const auto&) { dot(zeros({16, 16}), zeros({16, 8})); }));
  EXPECT_TRUE(
      is_refused("cannot store i32", [](const auto& x) { store(x[0].tile({4}, {0}), arange(4)); }));
  EXPECT_TRUE(
      is_refused("smaller", [](const auto& x) { store(x, load(x.tile({2048, 1024}, {0, 0}))); }));
  EXPECT_TRUE(is_refused("BlockVar", [](const auto&) {
    Block sum = zeros({4});
    for (const Value i : range(4)) sum = sum + i.to(f32);
  }));
  EXPECT_TRUE(is_refused("x.tile({1}, {i})",
                         [](const auto& x) { atomic::add(x(0, 0), zeros({64}).sum(0).item()); }));
  EXPECT_TRUE(is_refused("every thread", [](const auto& x) {
    for (const Value i : range(x.extent(0))) store(x(i, block::index()), 1);
  }));
  EXPECT_TRUE(is_refused("held as [320]", [](const auto&) { (void)arange(300).tile(); }));
  EXPECT_TRUE(
      is_refused("no 3 positions from 2", [](const auto&) { (void)arange(4).slice(0, 2, 3); }));
  EXPECT_TRUE(is_refused("no 3 equal parts", [](const auto&) { (void)arange(4).split(0, 3); }));
  EXPECT_TRUE(is_refused("reshaped to [3]", [](const auto&) { (void)arange(4).reshaped({3}); }));
  EXPECT_TRUE(is_refused("no top 5", [](const auto&) { (void)arange(4).top_k(0, 5); }));
  EXPECT_TRUE(
      is_refused("concatenated", [](const auto&) { concatenate({arange(4), zeros({4})}, 0); }));
  EXPECT_TRUE(
      is_refused("a mask is boolean", [](const auto& x) { load(x[0].tile({4}, {0}), arange(4)); }));
  EXPECT_TRUE(is_refused("returns f32", [](const auto& x) {
    store(x[0].tile({4}, {0}),
          arange(4).scan(0, [](const Value& a, const Value&) { return a.to(f32); }));
  }));
  EXPECT_TRUE(is_refused(".transposed()",
                         [](const auto&) { dot(zeros({16, 64}, f16), zeros({32, 64}, f16)); }));
  int runs = 0;
  EXPECT_TRUE(is_refused("same each time", [&](const auto&) { arange(++runs); }));
  EXPECT_TRUE(fails(ErrorKind::trace, {"BlockKernel"},
                    [] { trace("bad", {}, [](Arguments&) { arange(4); }); }));
}

TEST(BlockLevelRefusals, BadLaunchesNameTheArgument) {
  const Device device = Device::simulator(Target::sm_90a);
  const DeviceTensor x(device, f32, {1, 4});
  const BlockKernel kernel("softmax", examples::block_softmax);
  const auto launch = [&](const std::vector<LaunchArgument>& arguments) {
    return [=] { kernel.launch(device.stream(), 1, arguments); };
  };
  EXPECT_TRUE(fails(ErrorKind::argument, {"3 arguments"}, launch({x, x})));
  EXPECT_TRUE(fails(ErrorKind::argument, {"block_test.cpp:", "argument 1,", "a tensor"},
                    launch({x, 1, 4})));
  EXPECT_TRUE(fails(ErrorKind::argument, {"argument 2", "an integer"}, launch({x, x, 4.0})));
  EXPECT_TRUE(fails(ErrorKind::argument, {"does not fit"}, launch({x, x, 1LL << 40})));
  const BlockKernel pairs("pairs", [](const Value&) {}, {.cluster = 2});
  EXPECT_TRUE(fails(ErrorKind::argument, {"Scalar<i64>"},
                    [&] { pairs.launch(device.stream(), 2, {1LL << 40}); }));
  EXPECT_TRUE(fails(ErrorKind::argument, {"cluster's 2 blocks"},
                    [&] { pairs.launch(device.stream(), 3, {1}); }));
}

TEST(BlockArguments, TakeAllThatFollow) {
  const Device device = Device::simulator(Target::sm_90a);
  const BlockKernel add_all("add_all", [](const GlobalTensor& out, const BlockArguments& terms) {
    Block total = zeros({2});
    for (const auto& term : terms) {
      const auto* tensor = std::get_if<GlobalTensor>(&term);
      total =
          tensor != nullptr ? total + load(tensor->tile({2}, {0})) : total + std::get<Value>(term);
    }
    store(out.tile({2}, {0}), total);
  });
  const DeviceTensor out(device, f32, {2}), x(device, f32, {2}, {1, 2});
  add_all.launch(device.stream(), 1, {out, x, 0.5, x});
  EXPECT_EQ(out.read(), (Numbers{2.5, 4.5}));
  add_all.launch(device.stream(), 1, {out});
  EXPECT_EQ(out.read(), (Numbers{0, 0}));
  EXPECT_TRUE(fails(ErrorKind::argument, {"at least 1 arguments"},
                    [&] { add_all.launch(device.stream(), 1, {}); }));
  EXPECT_TRUE(fails(ErrorKind::argument, {"only its last parameter"},
                    [] { (void)BlockKernel("early", [](const BlockArguments&, int) {}); }));
}

}  // namespace
}  // namespace lanewise::test
