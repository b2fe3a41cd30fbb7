#include "support/kernel_test.hpp"

#include <cmath>
#include <limits>

namespace lanewise::test {
namespace {

class Scalars : public KernelTest {
 protected:
  /// `function` of each pair, with the operands read at run time. Folding must give the same.
  [[nodiscard]] Numbers apply(
      DType type, const Numbers& a, const Numbers& b, DType result,
      const std::function<Value(const Value&, const Value&)>& function) const {
    const DeviceTensor left(device(), type, {std::ssize(a)}, a);
    const DeviceTensor right(device(), type, {std::ssize(b)}, b);
    const DeviceTensor out(device(), result, {2, std::ssize(a)});
    run({.threads = static_cast<int>(a.size())}, 1, {left, right, out}, [&](const Tensors& t) {
      const Value i = thread::index();
      store(t[2](0, i), function(load(t[0](i)), load(t[1](i))).to(result));
      const auto known = [&](double x) {
        return is_float(type) ? constant(type, x) : constant(type, static_cast<std::int64_t>(x));
      };
      for (std::size_t j = 0; j < a.size(); ++j)
        store(t[2](1, j), function(known(a[j]), known(b[j])).to(result), i == 0);
    });
    const Numbers both = out.read();
    const Numbers at_run_time(both.begin(), both.begin() + std::ssize(a));
    EXPECT_TRUE(close({both.begin() + std::ssize(a), both.end()}, at_run_time, f32, 0))
        << "when folded";
    return at_run_time;
  }
};

INSTANTIATE_TEST_SUITE_P(On, Scalars, DeviceTest::backends(), DeviceTest::name);

constexpr double inf = std::numeric_limits<double>::infinity();
constexpr double nan = std::numeric_limits<double>::quiet_NaN();

TEST_P(Scalars, IntegerDivisionFollowsCpp) {
  const Numbers a{-36, 36, -36, 36, 35};
  const Numbers b{5, 5, -5, -5, 5};
  for (const DType type : {i8, i32, i64}) {
    EXPECT_EQ(apply(type, a, b, type, [](const auto& x, const auto& y) { return x / y; }),
              (Numbers{-7, 7, 7, -7, 7}));
    EXPECT_EQ(apply(type, a, b, type, [](const auto& x, const auto& y) { return x % y; }),
              (Numbers{-1, 1, -1, 1, 0}));
    EXPECT_EQ(apply(type, a, b, type, [](const auto& x, const auto& y) { return ceil_div(x, y); }),
              (Numbers{-7, 8, 8, -7, 7}));
  }
  EXPECT_EQ(ceil_div(-36, 5), -7);
}

TEST_P(Scalars, IntegersWrapShiftAndCompareByTheirType) {
  EXPECT_EQ(
      apply(i32, {2147483647, -5}, {1, 3}, i32, [](const auto& x, const auto& y) { return x + y; }),
      (Numbers{-2147483648.0, -2}));
  EXPECT_EQ(apply(u16, {65535, 300}, {65535, 300}, u16,
                  [](const auto& x, const auto& y) { return x * y; }),
            (Numbers{1, 24464}));
  EXPECT_EQ(apply(i32, {-8, 1}, {1, 33}, i32,
                  [](const auto& x, const auto& y) { return (x >> y) + (x << y); }),
            (Numbers{-20, 2}));
  EXPECT_EQ(apply(u32, {4e9, 1}, {1, 4e9}, u32,
                  [](const auto& x, const auto& y) { return where(x < y, min(x, y), x >> y); }),
            (Numbers{2e9, 1}));
  EXPECT_EQ(apply(i8, {-128, 5}, {3, -6}, i32,
                  [](const auto& x, const auto& y) { return max(abs(x), ~y) ^ (x & y) ^ (x | y); }),
            (Numbers{127, -6}));
  EXPECT_EQ(apply(u32, {255, 0}, {0, 0}, i32,
                  [](const auto& x, const auto& y) {
                    return popcount(x) + (!(x > y) == (y >= 1)).to(i32);
                  }),
            (Numbers{9, 0}));
}

TEST_P(Scalars, NegatingTheLeast16BitIntegerWraps) {
  const auto negations = [](const auto& x, const auto& y) {
    return (-x).to(i32) + abs(x).to(i32) + (-y.to(i32)).to(i16).to(i32);
  };
  EXPECT_EQ(apply(i16, {-32768, -5}, {-32768, -5}, i32, negations), (Numbers{-98304, 15}));
}

TEST_P(Scalars, A16BitIntegerFromAFloatHasOnlyItsOwnBits) {
  const auto quotient = [](const auto& x, const auto& y) {
    return x.to(i16) / where(y.to(i16) == 0, 3, y.to(i16));
  };
  EXPECT_EQ(apply(f32, {5, 43, -43}, {-1e9, -2, 0}, i16, quotient), (Numbers{0, -21, -14}));
}

TEST_P(Scalars, FloatsAreNeverFused) {
  const Numbers x{1 + 0x1p-12};
  EXPECT_EQ(apply(f32, x, {-1}, f32, [](const auto& a, const auto& b) { return a * a + b; }),
            Numbers{0x1p-11});
  EXPECT_EQ(apply(f32, x, {-1}, f32, [](const auto& a, const auto& b) { return fma(a, a, b); }),
            Numbers{0x1p-11 + 0x1p-24});
  EXPECT_EQ(
      apply(f32, {2, 0x1p-140}, {3, 2}, f32, [](const auto& a, const auto& b) { return a / b; }),
      (Numbers{2.0F / 3, 0x1p-141}));
  EXPECT_EQ(apply(f32, {2.5, -3.5}, {2, 9}, f32,
                  [](const auto& a, const auto& b) {
                    return rint(a) * 100 + floor(a) * 10 + ceil(-a) * floor(sqrt(b));
                  }),
            (Numbers{218, -428}));
}

TEST_P(Scalars, NanIsIgnoredByExtremesAndUnequalToAll) {
  const Numbers a{nan, 1, nan};
  const Numbers b{2, nan, -inf};
  EXPECT_EQ(apply(f32, a, b, f32, [](const auto& x, const auto& y) { return max(x, y); }),
            (Numbers{2, 1, -inf}));
  EXPECT_EQ(apply(f32, a, b, f32, [](const auto& x, const auto& y) { return min(x, y); }),
            (Numbers{2, 1, -inf}));
  EXPECT_EQ(apply(f32, a, b, i32,
                  [](const auto& x, const auto& y) { return (x != y) & !(x <= y) & !(x == y); }),
            (Numbers{1, 1, 1}));
}

TEST_P(Scalars, ConversionsRoundAndSaturate) {
  const Numbers x{2.9, -2.9, 1e10, -inf, nan};
  const auto first = [](const Value& a, const Value&) { return a; };
  EXPECT_EQ(apply(f32, x, x, i32, first), (Numbers{2, -2, 2147483647, -2147483648.0, 0}));
  EXPECT_EQ(apply(f32, x, x, u8, first), (Numbers{2, 0, 255, 0, 0}));
  EXPECT_EQ(apply(f32, x, x, i16, first), (Numbers{2, -2, 32767, -32768, 0}));
  EXPECT_EQ(apply(f32, x, x, i64, first), (Numbers{2, -2, 1e10, -0x1p63, -0x1p63}));
  EXPECT_EQ(apply(i8, {-3, 100}, {0, 0}, f16, first), (Numbers{-3, 100}));
  EXPECT_EQ(apply(f32, {257, 259, 0x1p-133}, {0, 0, 0}, bf16, first),
            (Numbers{256, 260, 0x1p-133}));
  EXPECT_EQ(apply(f32, {2049, 65520, 0x1.8p-24}, {0, 0, 0}, f16, first),
            (Numbers{2048, inf, 0x1p-23}));
  EXPECT_EQ(
      apply(bf16, {256, 1.5}, {1, 2}, f32, [](const auto& a, const auto& b) { return a + b; }),
      (Numbers{256, 3.5}));
  EXPECT_EQ(
      apply(f16, {1, -2}, {0, 0}, u16, [](const auto& a, const auto&) { return a.bitcast(u16); }),
      (Numbers{0x3c00, 0xc000}));
}

TEST_P(Scalars, PreciseAndFastFunctions) {
  struct Case {
    Value (*device)(const Operand&);
    double (*host)(double);
    double roundings;
  };
  const std::vector<Case> cases{
      {exp, std::exp, 4},
      {exp2, std::exp2, 4},
      {log, std::log, 4},
      {log2, std::log2, 4},
      {sin, std::sin, 4},
      {cos, std::cos, 4},
      {tanh, std::tanh, 4},
      {erf, std::erf, 4},
      {[](const Operand& x) { return pow(x, 2.5); }, [](double x) { return std::pow(x, 2.5); }, 8},
      {fast::exp2, std::exp2, 4},
      {fast::log2, std::log2, 8},
      {fast::sin, std::sin, 32},
      {fast::cos, std::cos, 32},
      {fast::tanh, std::tanh, 8192},
      {fast::rcp, [](double x) { return 1 / x; }, 2},
      {fast::rsqrt, [](double x) { return 1 / std::sqrt(x); }, 4}};
  const DeviceTensor out(device(), f32, {std::ssize(cases), 48});
  run({.threads = 48}, 1, {out}, [&](const Tensors& t) {
    const Value x = (thread::index() + 1).to(f32) / 16;
    for (std::size_t i = 0; i < cases.size(); ++i)
      store(t[0](i, thread::index()), cases[i].device(x));
  });
  const Numbers results = out.read();
  auto next = results.begin();
  for (const Case& one : cases) {
    const Numbers expected =
        sequence(48, [&](std::int64_t i) { return one.host(static_cast<double>(i + 1) / 16); });
    EXPECT_TRUE(close({next, next + 48}, expected, f32, one.roundings))
        << "function " << &one - cases.data();
    next += 48;
  }
}

TEST_P(Scalars, AVariableDeclaredInALoopStartsAfreshEachTime) {
  EXPECT_EQ(per_thread({.threads = 1}, 1,
                       [] {
                         Var total(0);
                         for ([[maybe_unused]] const Value i : range(4)) {
                           Var fresh(0);
                           fresh += 1;
                           total += fresh;
                         }
                         return total.get();
                       }),
            Numbers{4});
}

TEST_P(Scalars, LoopsAndBranchesDivergeByThread) {
  EXPECT_EQ(per_thread({.threads = 7}, 1,
                       [] {
                         Var n(thread::index() + 1);
                         Var steps(0);
                         loop_while([&] { return n != 1; },
                                    [&] {
                                      when(n % 2 == 0, [&] { n /= 2; }, [&] { n = 3 * n + 1; });
                                      steps += 1;
                                    });
                         return steps.get();
                       }),
            (Numbers{0, 1, 7, 2, 5, 8, 16}));
}

TEST_P(Scalars, RangesStepEitherWayAndNeverWrap) {
  EXPECT_EQ(per_thread({.threads = 3}, 1,
                       [] {
                         Var total(0);
                         for (const Value i : range(thread::index() * 3, 0, -2)) total += i;
                         for ([[maybe_unused]] const Value i :
                              range(INT32_MAX - 5 + thread::index(), INT32_MAX, 4))
                           total += 100;
                         return total.get();
                       }),
            (Numbers{200, 104, 112}));
}

TEST_P(Scalars, InlinePtxRunsOrIsModelled) {
  EXPECT_EQ(per_thread({.threads = 3}, 1,
                       [] {
                         const std::vector<Value> results = inline_ptx(
                             "{ .reg .b32 t$; mov.u32 t$, %laneid; selp.b32 %0, t$, 9, %3; } "
                             "setp.eq.s32 %1, %2, 2; // \"done\"",
                             {i32, boolean}, {thread::lane(), thread::lane() > 0},
                             [](const auto& in, const auto& out) {
                               out[0] = in[1] != 0 ? in[0] : 9;
                               out[1] = in[0] == 2;
                             });
                         return where(results[1], -results[0], results[0]);
                       }),
            (Numbers{9, 1, -2}));
}

TEST_P(Scalars, ArgumentsOfEveryTypeArrive) {
  const DeviceTensor out(device(), f32, {7});
  const Kernel kernel =
      trace("a \"name\" */ with\nanything \\", {.threads = 1}, [](Arguments& args) {
        const GlobalTensor to = args.tensor("out", f32, 1);
        int next = 0;
        for (const DType type : {boolean, i8, u16, i64, u64, bf16, f32})
          store(to(next++), args.scalar("x", type).to(f32));
      });
  device().load(kernel).launch(stream(), 1,
                               {out, true, -5, 60000, -(1LL << 40), 1ULL << 63, 1.5, 3});
  EXPECT_EQ(out.read(), (Numbers{1, -5, 60000, -0x1p40, 0x1p63, 1.5, 3}));
}

TEST_P(Scalars, OffsetsAre64Bit) {
  const Kernel kernel = trace("far", {.threads = 1}, [](Arguments& args) {
    const GlobalTensor x = args.tensor("x", i64, 2);
    const Value bytes = x(args.scalar("row", i32), 0).address() - x(0, 0).address();
    store(x(0, 0), (bytes / 8).to(i64));
  });
  const DeviceTensor x(device(), i64, {2, 4});
  device().load(kernel).launch(stream(), 1, {x, 1 << 29});
  EXPECT_EQ(x.read()[0], 0x1p31);
}

}  // namespace
}  // namespace lanewise::test
