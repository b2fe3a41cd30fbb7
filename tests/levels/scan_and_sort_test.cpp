#include "gallery/top_p.hpp"
#include "support/device_test.hpp"

#include <set>

namespace lanewise::test {
namespace {

ValueTuple one_after_another(const ValueTuple& first, const ValueTuple& next) {
  return {first[0] * next[0], first[1] * next[0] + next[1]};
}

class ScanAndSort : public DeviceTest {
 protected:
  /// A function of two rows, at the block level and at the tensor level, which must agree.
  template <class Function>
  [[nodiscard]] Numbers at_both_levels(const Numbers& a, const Numbers& b, std::int64_t width,
                                       const Function& function) const {
    const std::int64_t length = std::ssize(a);
    const DeviceTensor x(device(), f32, {1, length}, a), y(device(), f32, {1, length}, b);
    const GuardedTensor by_block(device(), f32, {1, width}), by_tensor(device(), f32, {1, width});
    BlockKernel("block", [&](const GlobalTensor& first, const GlobalTensor& second,
                             const GlobalTensor& to) {
      const Block row = load(first.tile({1, length}, {0, 0}));
      store(to.tile({1, width}, {0, 0}),
            function(row, load(second.tile({1, length}, {0, 0}))).to(f32));
    }).launch(stream(), 1, {x, y, by_block});
    Fused("tensor", [&](const Tensor& first, const Tensor& second) {
      return function(first, second);
    })({x, y}, {by_tensor}, stream());
    EXPECT_TRUE(close(by_block.read(), by_tensor.read(), f32, 8));
    return by_block.read();
  }

  [[nodiscard]] Numbers recurrence(const Numbers& f, const Numbers& x,
                                   ScanDirection direction) const {
    return at_both_levels(f, x, std::ssize(x), [=](const auto& a, const auto& b) {
      return scan({a, b}, 1, one_after_another, direction)[1];
    });
  }

  [[nodiscard]] Numbers best_two(const Numbers& x) const {
    return at_both_levels(x, x, 2,
                          [](const auto& a, const auto&) { return a.top_k(1, 2).indices; });
  }
};

INSTANTIATE_TEST_SUITE_P(On, ScanAndSort, DeviceTest::backends(), DeviceTest::name);

TEST_P(ScanAndSort, ALinearRecurrenceInEitherDirection) {
  const Numbers f{1, 1.5, 0.8, 2}, x{1, -1, 0.5, 2};
  EXPECT_TRUE(close(recurrence(f, x, ScanDirection::forward), {1, 0.5, 0.9, 3.8}, f32, 4));
  EXPECT_TRUE(close(recurrence(f, x, ScanDirection::backward), {3.15, 2.15, 2.1, 2}, f32, 4));
  const auto repeated = [](const Numbers& four) {
    return sequence(128, [&](auto i) { return four[static_cast<std::size_t>(i % 4)]; });
  };
  double h = 0;
  const Numbers serial = sequence(128, [&](auto i) {
    return h = h * f[static_cast<std::size_t>(i % 4)] + x[static_cast<std::size_t>(i % 4)];
  });
  EXPECT_TRUE(close(recurrence(repeated(f), repeated(x), ScanDirection::forward), serial, f32, 64));
}

TEST_P(ScanAndSort, SuffixSumsSubtractNothing) {
  const Numbers x = sequence(64, [](auto i) { return i < 32 ? 1e8 : 1; });
  const Numbers sums = at_both_levels(
      x, x, 64, [](const auto& a, const auto&) { return a.cumsum(1, ScanDirection::backward); });
  EXPECT_EQ(Numbers(sums.begin() + 32, sums.end()),
            sequence(32, [](auto i) { return static_cast<double>(32 - i); }));
}

TEST_P(ScanAndSort, TheLowerIndexWinsATie) {
  EXPECT_EQ(best_two({0.4, 0.3, 0.3, 0}), (Numbers{0, 1}));
  EXPECT_EQ(best_two({-1, -0.0, 0, 0}), (Numbers{1, 2}));
  EXPECT_EQ(best_two({NAN, NAN, NAN}), (Numbers{0, 1}));
  EXPECT_EQ(best_two({HUGE_VAL, 1, NAN}), (Numbers{2, 0}));
  const Numbers x{NAN, 2, 5, 5, NAN};
  EXPECT_EQ(at_both_levels(x, x, 1, [](const auto& a, const auto&) { return a.argmax(1); }),
            Numbers{2});
}

TEST_P(ScanAndSort, TopKOfAVocabularyTakesRounds) {
  constexpr std::int64_t width = 9001;
  const auto logit = [](std::int64_t i) {
    return i % 4000 == 77 ? 3 : i == width - 1 ? 4 : i < width ? -1 : -HUGE_VAL;
  };
  const GuardedTensor values(device(), f32, {2, 5}), indices(device(), i32, {2, 5});
  const Fused top("top", [](const Tensor& x) {
    const auto [best, which] = x.top_k(-1, 5);
    return std::vector{best, which};
  });
  top({DeviceTensor(device(), bf16, {2, width}, sequence(2 * width, logit))}, {values, indices},
      stream());
  EXPECT_EQ(values.read(), (Numbers{4, 3, 3, 3, -1, 3, 3, -HUGE_VAL, -HUGE_VAL, -HUGE_VAL}));
  EXPECT_EQ(indices.read(), (Numbers{9000, 77, 4077, 8077, 0, 3076, 7076, 0, 1, 2}));
}

TEST_P(ScanAndSort, TopPKeepsTheCandidateThatReachesP) {
  constexpr std::int64_t rows = 64;
  const auto drawn = [&](const Numbers& row, double p) {
    const DeviceTensor probabilities(device(), f32, {rows, 3}, sequence(3 * rows, [&](auto i) {
                                       return row[static_cast<std::size_t>(i % 3)];
                                     }));
    const GuardedTensor picks(device(), i32, {rows});
    gallery::sample_top_p(probabilities, picks, p, 1, stream());
    const Numbers all = picks.read();
    return std::set(all.begin(), all.end());
  };
  EXPECT_EQ(drawn({0.5, 0.25, 0.25}, 0.7501), (std::set<double>{0, 1, 2}));
  EXPECT_EQ(drawn({0.5, 0.25, 0.25}, 0.75), (std::set<double>{0, 1}));
  EXPECT_EQ(drawn({NAN, NAN, NAN}, 0.9), std::set<double>{0});
}

TEST_P(ScanAndSort, WelfordOnAPaddedRow) {
  const Numbers x = sequence(300, [](auto i) { return static_cast<double>(1000 + i % 3); });
  const auto welford = [](const ValueTuple& a, const ValueTuple& b) {
    const Value step = b[1] - a[1];
    const Value share = b[0] / (a[0] + b[0]);
    return ValueTuple{a[0] + b[0], a[1] + step * share, a[2] + b[2] + step * step * a[0] * share};
  };
  const Numbers squares =
      at_both_levels(x, Numbers(300, 1), 1, [=](const auto& values, const auto& ones) {
        return rint(reduce({ones, values, ones * 0}, 1, welford)[2]);
      });
  EXPECT_EQ(squares, Numbers{200});
}

}  // namespace
}  // namespace lanewise::test
