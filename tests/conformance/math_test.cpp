#include "conformance/agreement.hpp"

namespace lanewise::test {
namespace {

class MathOps : public Agreement {};
INSTANTIATE_TEST_SUITE_P(Conformance, MathOps, DeviceTest::backends(), DeviceTest::name);

constexpr std::int64_t side = 64;

std::vector<Value> exact_results(const Value& a, const Value& b, const Value& c) {
  const DType type = a.dtype();
  std::vector<Value> results{a + b,
                             a - b,
                             a * b,
                             min(a, b),
                             max(a, b),
                             -a,
                             abs(a),
                             where(a < b, a, c),
                             (a == b).to(type),
                             (a != b).to(type),
                             (a <= b).to(type)};
  const auto add = [&](const std::vector<Value>& more) {
    std::ranges::copy(more, std::back_inserter(results));
  };
  if (is_float(type)) {
    add({a / b, fma(a, b, c), sqrt(a), floor(a), ceil(a), rint(a)});
  } else {
    const Value divisor = where((b == 0) | (~b == 0), 7, b);
    add({a / divisor, a % divisor, ceil_div(a, divisor), a & b, a | b, a ^ b, a << b, a >> b,
         popcount(a.to(u32)).to(type)});
  }
  return results;
}

TEST_P(MathOps, ExactOpsOnEveryPairOfAwkwardValues) {
  for (const DType type : numeric_types()) {
    EXPECT_TRUE(agree({.threads = side},
                      {{type, {side}, awkward_bits(type, side, 1)}, {type, {20, side, side}}},
                      [](const Tensors& t) {
                        const Value i = thread::index();
                        for (const Value j : range(side)) {
                          int op = 0;
                          for (const Value& result :
                               exact_results(load(t[0](i)), load(t[0](j)), load(t[0](i ^ j))))
                            store(t[1](op++, j, i), result);
                        }
                      }));
  }
}

TEST_P(MathOps, EveryConversionAloneAndInPairs) {
  constexpr std::int64_t count = 2048;
  for (const DType from : numeric_types()) {
    std::vector<Tensor> tensors{{from, {count}, awkward_bits(from, count, 2)}};
    for (const DType to : numeric_types()) tensors.push_back({to, {2, count}});
    EXPECT_TRUE(agree({.threads = 1024}, tensors,
                      [](const Tensors& t) {
                        for (const int vector : {1, 2}) {
                          const Tile values =
                              load(t[0], TileLayout::coalesced({count}, 1024, vector));
                          for (std::size_t i = 1; i < t.size(); ++i)
                            store(t[i][vector - 1], values.to(t[i].dtype()));
                        }
                      }))
        << " from " << to_string(from);
  }
}

/// The simulator rounds correctly. The GPU stays within `relative` of that, or `absolute`, for
/// arguments up to `domain`.
struct Approximation {
  const char* name;
  Value (*function)(const Operand&);
  double relative;
  double absolute = 0x1p-148;
  float domain = infinity;
};

TEST_P(MathOps, ApproximationsKeepTheirStatedBounds) {
  constexpr std::int64_t count = 16384;
  constexpr double ulp = 0x1p-23;
  const std::vector<Approximation> functions{
      {"exp", exp, 2 * ulp},
      {"exp2", exp2, 2 * ulp},
      {"log", log, 2 * ulp},
      {"log2", log2, 2 * ulp},
      {"sin", sin, 2 * ulp},
      {"cos", cos, 2 * ulp},
      {"tanh", tanh, 2 * ulp},
      {"erf", erf, 2 * ulp},
      {"pow", [](const Operand& x) { return pow(x, 1 - x); }, 4 * ulp},
      {"fast::exp2", fast::exp2, 2 * ulp},
      {"fast::log2", fast::log2, 2 * ulp, 0x1p-22},
      {"fast::rcp", fast::rcp, ulp},
      {"fast::rsqrt", fast::rsqrt, 2 * ulp},
      {"fast::tanh", fast::tanh, 0x1p-11},
      {"fast::sin", fast::sin, 0, 0x1p-20, 3.2F},
      {"fast::cos", fast::cos, 0, 0x1p-20, 3.2F}};
  Words inputs = awkward_bits(f32, count / 2, 3);
  for (const double x : normal(count / 2, f32, 4, 3))
    inputs.push_back(detail::ir::float_bits(f32, static_cast<float>(x)));
  const Results results =
      run_both({.threads = 256}, {{f32, {count}, inputs}, {f32, {std::ssize(functions), count}}},
               [&](const Tensors& t) {
                 for (const Value i : range(thread::index(), count, 256)) {
                   for (std::size_t f = 0; f < functions.size(); ++f)
                     store(t[1](f, i), functions[f].function(load(t[0](i))));
                 }
               });
  for (std::size_t f = 0; f < functions.size(); ++f) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Approximation& bound = functions[f];
      const float x = detail::ir::as_float(f32, inputs[i]);
      const double ideal = detail::ir::as_float(f32, results.simulated[1][f * count + i]);
      const double actual = detail::ir::as_float(f32, results.actual[1][f * count + i]);
      if (ideal == actual || (std::isnan(ideal) && std::isnan(actual)) ||
          (std::isfinite(x) && std::abs(x) > bound.domain))
        continue;
      if (std::abs(actual - ideal) <= std::max(bound.relative * std::abs(ideal), bound.absolute) &&
          std::isfinite(ideal))
        continue;
      ADD_FAILURE() << bound.name << '(' << x << ") is " << actual << ", off by " << actual - ideal;
      break;
    }
  }
}

TEST_P(MathOps, AtomicsOnAwkwardValuesInEachMemory) {
  using Atomic = Value (*)(const Pointer&, const Operand&, atomic::Options);
  for (const DType type : {i32, u32, i64, u64, f32}) {
    std::vector<Atomic> atomics{atomic::add, atomic::exchange};
    if (type != f32) {
      atomics.insert(atomics.end(),
                     {atomic::min, atomic::max, atomic::bit_and, atomic::bit_or, atomic::bit_xor,
                      [](const Pointer& to, const Operand& x, atomic::Options o) {
                        return atomic::compare_exchange(to, x, 9, o);
                      }});
    }
    const std::int64_t count = std::ssize(atomics);
    EXPECT_TRUE(
        agree({.threads = side},
              {{type, {side}, awkward_bits(type, side, 5)}, {type, {4 * count, side, side}}},
              [&](const Tensors& t) {
                const Value i = thread::index();
                const SharedTensor shared("s", type, {side});
                for (const Value j : range(side)) {
                  int row = 0;
                  for (const Atomic function : atomics) {
                    for (const bool in_shared : {false, true}) {
                      const Pointer target = in_shared ? shared(i) : t[1](row, j, i);
                      atomic::store(target, load(t[0](i)));
                      store(t[1](row + 1, j, i), function(target, load(t[0](j)), {}));
                      store(t[1](row, j, i), atomic::load(target));
                      row += 2;
                    }
                  }
                }
              }));
  }
}

TEST_P(MathOps, ShufflesAtEveryDistance) {
  EXPECT_TRUE(agree({.threads = 64}, {{i32, {6, 40, 64}}}, [](const Tensors& t) {
    const Value i = thread::index();
    for (const Value n : range(40)) {
      int op = 0;
      for (const auto shuffle :
           {warp::shuffle, warp::shuffle_xor, warp::shuffle_up, warp::shuffle_down})
        store(t[0](op++, n, i), shuffle(i, n + i % 3));
      store(t[0](4, n, i), warp::ballot(i % (n + 1) == 0).to(i32));
      store(t[0](5, n, i), warp::elect().to(i32));
    }
  }));
}

}  // namespace
}  // namespace lanewise::test
