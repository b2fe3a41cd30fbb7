#include "support/kernel_test.hpp"

#include <algorithm>
#include <numeric>
#include <random>

namespace lanewise::test {
namespace {

class Collective : public KernelTest {
 protected:
  /// Of [rows,columns], with the bits of both axes dealt to the threads and the values in any
  /// order.
  static TileLayout any_layout(std::int64_t rows, std::int64_t columns, std::mt19937_64& random) {
    TileLayout::Digits digits{{rows % 3 == 0 ? 3 : 1, 0, 1}};
    for (std::int64_t step = digits[0].extent; step < rows; step *= 2)
      digits.push_back({2, 0, step});
    for (std::int64_t step = 1; step < columns; step *= 2) digits.push_back({2, 1, step});
    std::ranges::shuffle(digits, random);
    TileLayout::Digits threads;
    std::int64_t count = 1;
    for (; count % 32 != 0 || (count < 128 && random() % 2 == 0); digits.pop_back())
      count *= threads.emplace_back(digits.back()).extent;
    return {{rows, columns}, threads, digits};
  }
};

INSTANTIATE_TEST_SUITE_P(On, Collective, DeviceTest::backends(), DeviceTest::name);

TEST_P(Collective, ScansReducesAndSortsInAnyLayout) {
  constexpr std::int64_t width = 64;
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    std::mt19937_64 random(seed);
    const std::int64_t rows = seed % 3 == 0 ? 12 : 8;
    const TileLayout layout = any_layout(rows, width, random);
    const bool backward = seed % 2 == 1;
    const Numbers x =
        sequence(rows * width, [&](auto) { return static_cast<double>(random() % 9) - 4; });
    const GuardedTensor out(device(), i32, {3, rows, width}), best(device(), i32, {2, rows, 4});
    run({.threads = layout.thread_count()}, 1,
        {DeviceTensor(device(), i32, {rows, width}, x), out, best}, [&](const Tensors& t) {
          const Tile values = load(t[0], layout);
          const auto then = [](const ValueTuple& a, const ValueTuple& b) {
            return ValueTuple{a[0] * b[0], a[1] * b[0] + b[1]};
          };
          const Tile places = Tile::coordinates(layout, 1);
          store(t[1][0], scan({values % 2, places}, 1, then,
                              backward ? ScanDirection::backward : ScanDirection::forward)[1]);
          const auto [sorted, indices] = sort(values, 1, SortOrder::descending);
          store(t[1][1], sorted);
          store(t[1][2], indices);
          store(t[2][0], top_k(values, 1, 4).indices);
          store(t[2][1], reduce({values, places}, 1, combine::argmax)[1]);
        });
    const Numbers all = out.read(), firsts = best.read();
    for (std::int64_t row = 0; row < rows; ++row) {
      const auto at = [&](const Numbers& numbers, std::int64_t part, std::int64_t i,
                          std::int64_t length = 64) {
        return numbers[static_cast<std::size_t>((part * rows + row) * length + i)];
      };
      std::vector<std::int64_t> order(width);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::sort(order, {}, [&](auto i) { return std::pair(-at(x, 0, i), i); });
      double h = 0;
      for (std::int64_t i = 0; i < width; ++i) {
        const std::int64_t next = backward ? width - 1 - i : i;
        h = h * std::fmod(at(x, 0, next), 2) + static_cast<double>(next);
        const std::int64_t source = order[static_cast<std::size_t>(i)];
        ASSERT_EQ(at(all, 0, next), h) << to_string(layout);
        ASSERT_EQ(at(all, 1, i), at(x, 0, source)) << to_string(layout);
        ASSERT_EQ(at(all, 2, i), source) << to_string(layout);
        ASSERT_TRUE(i >= 4 || at(firsts, 0, i, 4) == static_cast<double>(source))
            << to_string(layout);
      }
      EXPECT_EQ(at(firsts, 1, 0, 4), order[0]);
    }
  }
}

TEST_P(Collective, EveryThreadGetsTheSameBitsOfATuple) {
  const Numbers means = per_thread(
      {.threads = 64}, 1,
      [] {
        const TileLayout layout = TileLayout::coalesced({64}, 64);
        const auto welford = [](const ValueTuple& a, const ValueTuple& b) {
          return ValueTuple{a[0] + b[0], a[1] + (b[1] - a[1]) * (b[0] / (a[0] + b[0]))};
        };
        const Tile x = sqrt(Tile::coordinates(layout, 0).to(f32));
        return reduce({Tile::full(layout, f32, 1), x}, 0, welford)[1].values()[0];
      },
      f32);
  EXPECT_EQ(means, Numbers(64, means[0]));
  EXPECT_NEAR(means[0], 5.267661, 1e-5);
}

TEST_P(Collective, RandomNumbersAreTheHosts) {
  // From Random123's known answers for Philox4x32-10.
  EXPECT_EQ(
      (std::array{random_bits(0, 0), random_bits(0, 1), random_bits(0, 2), random_bits(0, 3)}),
      (std::array{0x6627e8d5U, 0xe169c58dU, 0xbc57ac4cU, 0x9b00dbd8U}));
  constexpr std::uint64_t seed = 0xfedcba9876543210U;
  for (const std::int64_t first : {std::int64_t{-8}, (std::int64_t{1} << 34) - 62}) {
    const GuardedTensor out(device(), f32, {2, 128});
    run({.threads = 32}, 1, {out}, [&](const Tensors& t) {
      for (const int vector : {1, 4}) {
        const Tile index =
            Tile::coordinates(TileLayout::coalesced({128}, 32, vector), 0).to(i64) + first;
        store(t[0][vector / 4], random_uniform(seed, index));
      }
    });
    EXPECT_EQ(out.read(), sequence(256, [&](auto i) {
                return random_uniform(seed, static_cast<std::uint64_t>(first + i % 128));
              }));
  }
}

TEST(RandomNumbers, NeighboursShareTheirRounds) {
  const auto size_of = [](int vector) {
    return to_string(trace_for({TensorView(nullptr, u32, {128})}, {.threads = 32},
                               [&](const Tensors& t) {
                                 const Tile index =
                                     Tile::coordinates(TileLayout::coalesced({128}, 32, vector),
                                                       0) +
                                     block::index() * 128;
                                 store(t[0], random_bits(7, index));
                               }))
        .size();
  };
  EXPECT_LT(size_of(4) * 5, size_of(1) * 2);
}

TEST_P(Collective, ReshapesSplitsConcatenatesAndMaps) {
  const GuardedTensor x(device(), i32, {256}, {}, counting(256)), y(device(), i32, {4, 64});
  run({.threads = 32}, 1, {x, y}, [&](const Tensors& t) {
    const std::vector<Tile> halves = load(t[0], TileLayout::coalesced({256}, 32, 4)).split(0, 2);
    const Tile mixed = map([](const Value& a, const Value& b, const Value& c) { return a * c + b; },
                           halves[0], halves[1], 2);
    store(t[1], concatenate({halves[1], mixed}, 0).reshaped({4, 64}));
  });
  EXPECT_EQ(y.read(), sequence(256, [](auto i) {
              return static_cast<double>(i < 128 ? i + 128 : 3 * i - 256);
            }));
  expect(fails(ErrorKind::trace, {"rearrange"}, [] {
    trace("bad", {.threads = 32}, [](Arguments&) {
      (void)Tile::full(TileLayout::coalesced({96}, 32), f32, 0).reshaped({32, 3});
    });
  }));
}

}  // namespace
}  // namespace lanewise::test
