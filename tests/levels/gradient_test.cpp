// Derived backward passes, against finite differences in float64.

#include "support/device_test.hpp"
#include "support/host_tensor.hpp"

#include <lanewise/ops/gemm_epilogue.hpp>

#include <random>

namespace lanewise::test {
namespace {

using Hosts = HostTensor::List;
using Tensors = std::vector<Tensor>;

class Gradient : public DeviceTest {
 protected:
  /// Both functions take three inputs.
  void check(const std::function<Tensors(const Tensors&)>& traced,
             const std::function<Hosts(const Hosts&)>& reference, const Hosts& inputs,
             DType type = f32) {
    const Fused fused(
        "f", [&](const Tensor& a, const Tensor& b, const Tensor& c) { return traced({a, b, c}); });
    Hosts seeds;
    std::vector<DeviceTensor> memory;
    std::vector<LaunchArgument> given;
    std::vector<std::optional<LaunchArgument>> output_gradients;
    for (const HostTensor& output : reference(inputs)) {
      seeds.emplace_back(output.shape, normal(std::ssize(output.values), type, seeds.size() + 7));
      output_gradients.emplace_back(
          memory.emplace_back(device(), type, output.shape, seeds.back().values));
    }
    std::vector<GuardedTensor> found;
    for (const HostTensor& input : inputs) {
      given.emplace_back(memory.emplace_back(device(), type, input.shape, input.values));
      found.emplace_back(device(), type, input.shape);
    }
    fused.backward(given, output_gradients, {found.begin(), found.end()}, stream());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Numbers expected = finite_differences(reference, inputs, i, seeds);
      const Numbers actual = found[i].read();
      // Terms of about 1 can cancel.
      double scale = 1;
      for (const double each : expected) scale = std::max(scale, std::abs(each));
      for (std::size_t j = 0; j < expected.size(); ++j)
        ASSERT_NEAR(actual[j], expected[j], scale * (type == f32 ? 1e-4 : 4e-3)) << i << ' ' << j;
    }
  }

  void check(const auto& function, const std::vector<Shape>& shapes, DType type = f32) {
    const auto listed = [=](const auto& x) {
      return std::decay_t<decltype(x)>{function(x[0], x[1], x[2])};
    };
    check(listed, listed, normals(shapes, 0, type), type);
  }

  static Hosts normals(const std::vector<Shape>& shapes, std::uint64_t seed, DType type = f32) {
    Hosts inputs;
    for (const Shape& shape : shapes)
      inputs.emplace_back(shape, normal(detail::element_count(shape), type, seed + inputs.size()));
    return inputs;
  }

  /// Of a function of one input, whose result's gradient is 1.
  Numbers slopes(const std::function<Tensor(const Tensor&)>& function, const Numbers& at) {
    const DeviceTensor x(device(), f32, {std::ssize(at)}, at);
    const GuardedTensor dx(device(), f32, x.shape());
    Fused("f", function).backward({x}, {1.0}, {dx}, stream());
    return dx.read();
  }
};
INSTANTIATE_TEST_SUITE_P(On, Gradient, DeviceTest::backends(), DeviceTest::name);

/// Each step appends a value that it computes from earlier ones.
class RandomFunction {
 public:
  explicit RandomFunction(std::uint64_t seed) : random_(seed) {
    Shape whole;
    for (std::int64_t rank = 1 + below(3); rank > 0; --rank)
      whole.push_back(std::array{1, 2, 3, 4, 6}.at(static_cast<std::size_t>(below(5))));
    for (int i = 0; i < 3; ++i) {
      Shape& shape =
          shapes.emplace_back(whole.begin() + (i > 0 ? below(std::ssize(whole)) : 0), whole.end());
      for (std::int64_t& extent : shape) extent = i > 0 && below(3) == 0 ? 1 : extent;
      values_.push_back(HostTensor::generate(shape, [](const Shape&) { return 0; }));
    }
    for (std::int64_t left = 3 + below(8); left > 0; --left) below(2) == 0 ? add_map() : add_move();
    other_output_ = any();
  }

  template <class T>
  std::vector<T> operator()(std::vector<T> values) const {
    for (const auto& step : std::get<Steps<T>>(steps_)) values.push_back(step(values));
    return {values.back(), values[other_output_]};
  }

  std::vector<Shape> shapes;

 private:
  template <class T>
  using Steps = std::vector<std::function<T(const std::vector<T>&)>>;

  std::int64_t below(std::int64_t n) { return static_cast<std::int64_t>(random_() >> 1) % n; }
  /// Mostly a recent one.
  std::size_t any() {
    return static_cast<std::size_t>(
        std::max(below(std::ssize(values_)), below(std::ssize(values_))));
  }
  std::size_t any_like(const Shape& shape) {
    const auto fits = [&](const Shape& other) {
      const auto differs = std::mismatch(shape.rbegin(), shape.rend(), other.rbegin(), other.rend(),
                                         [](auto a, auto b) { return a == b || a == 1 || b == 1; });
      return differs.first == shape.rend() || differs.second == other.rend();
    };
    for (;;) {
      const auto i = static_cast<std::size_t>(below(std::ssize(values_)));
      if (fits(values_[i].shape)) return i;
    }
  }

  void add(const auto& step) {
    std::get<Steps<Tensor>>(steps_).emplace_back(step);
    values_.push_back(std::get<Steps<HostTensor>>(steps_).emplace_back(step)(values_));
  }

  void add_map() {
    const std::size_t i = any();
    const std::size_t j = any_like(values_[i].shape);
    add([i, j, choice = below(16)](const auto& values) {
      const auto &x = values[i], &y = values[j];
      const auto positive = y * y + 0.5;
      // clang-format off
      return std::array{x + y, x - y, x * y, x / positive, max(x, y), min(x, y) * floor(x + 0.37), pow(positive, tanh(x)),
                        where(x > y + 0.1, sin(x), cos(y)), fma(x, y, -x), abs(x) * sqrt(positive), x * rsqrt(positive),
                        exp(-positive) + exp2(sin(x)), log(positive) * log2(x * x + 1), erf(x) + sigmoid(y), silu(x) * y,
                        gelu(x) - relu(y + 0.1)}.at(static_cast<std::size_t>(choice));
      // clang-format on
    });
  }

  void add_move() {
    const std::size_t i = any();
    const Shape shape = values_[i].shape;
    const auto any_axis = [&] { return static_cast<int>(-1 - below(std::ssize(shape))); };
    const int axis = any_axis();
    const int other = any_axis();
    const std::int64_t extent = shape.end()[axis];
    const std::int64_t cut = below(extent);
    const auto direction = below(2) == 0 ? ScanDirection::forward : ScanDirection::backward;
    add([=, choice = below(13)]<class T>(const std::vector<T>& values) -> T {
      const T& x = values[i];
      const std::vector<T> parts = x.split(axis, extent % 2 == 0 ? 2 : 1);
      // clang-format off
      switch (choice) {
        case 0: return x.sum(axis);
        case 1: return x.mean(axis);
        case 2: return x.max(axis) - x.min(other);
        case 3: return shape.size() > 1 ? x.sum_rows() : x;
        case 4: return x.cumsum(axis, direction);
        case 5: return x.top_k(axis, cut + 1).values;
        case 6: return x.transposed(axis, other);
        case 7: return x.reshaped({extent, -1});
        case 8: return x.slice(axis, cut, (extent - cut + 1) / 2);
        case 9: return concatenate(std::vector{sin(parts.back()), x}, axis);
        case 10: return parts.back() * (cut == 0 ? parts.back() : parts[0]);
        case 11: return x.take((x.positions(other).to(f32) * 0.7 + 1.05).to(i32), axis);
        default: return x.take((x.mean(axis) * 2 + 1.37).to(i32), axis);
      }
      // clang-format on
    });
  }

  std::mt19937_64 random_;
  std::tuple<Steps<Tensor>, Steps<HostTensor>> steps_;
  Hosts values_;
  std::size_t other_output_;
};

TEST_P(Gradient, OfRandomFunctions) {
  const char* many = std::getenv("LANEWISE_GRADIENT_SEEDS");
  const std::uint64_t seeds = many != nullptr                    ? std::stoull(many)
                              : GetParam() == Backend::simulator ? 60
                                                                 : 20;
  for (std::uint64_t seed = 0; seed < seeds; ++seed) {
    SCOPED_TRACE(seed);
    const RandomFunction function(seed);
    check(function, function, normals(function.shapes, 3 * seed));
  }
}

const auto layer_norm = [](const auto& x, const auto& weight, const auto& bias) {
  const auto centred = x - x.mean();
  return centred * rsqrt((centred * centred).mean() + 1e-5) * weight + bias;
};

TEST_P(Gradient, OfInputsThatBroadcast) {
  check(layer_norm, {{2, 3, 24}, {24}, {24}});
  check(layer_norm, {{2, 3, 9}, {3, 1}, {1}});
  check(layer_norm, {{1, 9}, {2, 1, 1}, {4, 9}});
}

TEST_P(Gradient, OfATableWhoseRowsRepeat) {
  check([](const auto& table, const auto& ids,
           const auto& scale) { return table.take((ids * 2 + 2).to(i32), -2) * scale; },
        {{5, 7}, {2, 9, 1}, {7}});
}

TEST_P(Gradient, OfProducts) {
  const auto swiglu = [](const auto& x, const auto& gate, const auto& up) {
    return silu(matmul(x, gate.transposed())) * matmul(x, up.transposed());
  };
  check(swiglu, {{3, 8}, {5, 8}, {5, 8}}, f16);
  const auto linear = [](const auto& x, const auto& w, const auto& bias) {
    return matmul(x, w) + bias;
  };
  check(linear, {{3, 8}, {8, 5}, {5}}, f16);
  check(linear, {{2, 3, 4}, {4, 5}, {3, 1}}, f16);
}

TEST_P(Gradient, OfAScanAndAReductionByAUsersCombiner) {
  for (const ScanDirection direction : {ScanDirection::forward, ScanDirection::backward}) {
    const auto traced = [=](const Tensors& x) {
      const auto recur = [](const ValueTuple& a, const ValueTuple& b) {
        return ValueTuple{a[0] * b[0], fma(a[1], b[0], b[1])};
      };
      const auto times = [](const Value& a, const Value& b) { return a * b; };
      return Tensors{scan({x[0], x[1]}, -1, recur, direction)[1], x[2].reduce(0, times)};
    };
    const auto serial = [=](const Hosts& x) {
      HostTensor h = x[1];
      const std::size_t last = direction == ScanDirection::forward ? 0 : 6;
      for (std::size_t row = 0; row < 21; row += 7) {
        for (std::size_t step = 1; step < 7; ++step) {
          const std::size_t i = last == 0 ? step : last - step;
          h.values[row + i] += x[0].values[i] * h.values[row + (last == 0 ? i - 1 : i + 1)];
        }
      }
      const Hosts rows = x[2].split(-2, 3);
      return Hosts{h, rows[0] * rows[1] * rows[2]};
    };
    check(traced, serial, normals({{7}, {3, 7}, {3, 4}}, 1));
  }
}

TEST_P(Gradient, AtKinksAndTiesIsPyTorchs) {
  EXPECT_EQ(slopes([](const Tensor& x) { return relu(x); }, {-1, 0, 1}), (Numbers{0, 0, 1}));
  EXPECT_EQ(slopes([](const Tensor& x) { return abs(x); }, {-1, 0, 1}), (Numbers{-1, 0, 1}));
  EXPECT_EQ(slopes([](const Tensor& x) { return max(x, 0); }, {-1, 0, 1}), (Numbers{0, 0.5, 1}));
  EXPECT_EQ(slopes([](const Tensor& x) { return x.max(); }, {2, 1, 2}), (Numbers{0.5, 0, 0.5}));
  EXPECT_EQ(slopes([](const Tensor& x) { return x.to(bf16) * x.detached(); }, {1.001953125}),
            (Numbers{1.001953125}));
}

TEST_P(Gradient, IsFiniteWhereOnlyAStepOnTheWayIsNot) {
  EXPECT_EQ(slopes([](const Tensor& x) { return where(x > 0, sqrt(x), 0); }, {-1, 0, 4}),
            (Numbers{0, 0, 0.25}));
  EXPECT_EQ(slopes([](const Tensor& x) { return where(x > 0, tanh(log(x)), 0); }, {-1, 0}),
            (Numbers{0, 0}));
  EXPECT_EQ(slopes([](const Tensor& x) { return silu(x); }, {-1000, 1000}), (Numbers{0, 1}));
}

Value cube_by_a_loop(const Value& x) {
  Var power(1.0);
  for ([[maybe_unused]] const Value step : range(3)) power *= x;
  return power;
}

TEST_P(Gradient, OfAMapIsDerivedOrGiven) {
  const auto cube = [](const Value& x) { return x * x * x; };
  EXPECT_EQ(slopes([&](const Tensor& x) { return x.map(cube); }, {2}), Numbers{12});
  const auto slope = [](const Value& x) { return 3 * x * x; };
  EXPECT_EQ(slopes([&](const Tensor& x) { return x.map(cube_by_a_loop, slope); }, {2}),
            Numbers{12});
}

TEST_P(Gradient, RefusesWhatHasNoRuleByItsLine) {
  const auto refuses = [&](Value (*each)(const Value&), const std::string& reason) {
    return fails(ErrorKind::trace, {"gradient_test.cpp:", reason},
                 [&] { slopes([&](const Tensor& x) { return x.map(each); }, {2}); });
  };
  const int line = __LINE__ + 1;
  const auto halved = [](const Value& x) { return (x.bitcast(i32) - (1 << 23)).bitcast(f32); };
  EXPECT_TRUE(refuses(halved, std::to_string(line) + ": 'bitcast' cannot be differentiated"));
  EXPECT_TRUE(refuses(cube_by_a_loop, "through a Var"));
  const auto late = [](const Value& x) {
    Var first(0.0), second(0.0);
    for ([[maybe_unused]] const Value step : range(2)) {
      second = first;
      first = x;
    }
    return second.get();
  };
  EXPECT_TRUE(refuses(late, "through a Var"));
}

TEST_P(Gradient, ChecksItsArguments) {
  const Fused scaled("scaled", [](const Tensor& x, const Tensor& n) { return x * n.to(f32); });
  const DeviceTensor x(device(), f32, {2, 3}), n(device(), i32, {3}), other(device(), f32, {3});
  const GuardedTensor dx(device(), f32, {2, 3}, {}, Numbers(6, 5));
  const auto refuses = [&](const LaunchArgument& dy,
                           const std::vector<std::optional<TensorView>>& to,
                           std::initializer_list<std::string> reason) {
    return fails(ErrorKind::argument, reason, [&] { scaled.backward({x, n}, {dy}, to, stream()); });
  };
  EXPECT_TRUE(refuses(x, {dx}, {"2 input(s), but got gradients for 1"}));
  EXPECT_TRUE(refuses(x, {dx, other}, {"input 1 is i32, and only a float"}));
  EXPECT_TRUE(refuses(other, {dx, {}}, {"output 0's gradient", "the shape of that output"}));
  EXPECT_TRUE(refuses(x, {other, {}}, {"input 0's gradient", "the shape of that input"}));
  EXPECT_TRUE(refuses(TensorView(dx.data(), f32, {2, 3}, {1, 2}), {dx, {}},
                      {"input 0's gradient", "overlap"}));
  EXPECT_EQ(dx.read(), Numbers(6, 5));
}

TEST_P(Gradient, CanComeWithTheOutputs) {
  const Fused squares("squares", [](const Tensor& x) { return (x * x).sum(); });
  const DeviceTensor x(device(), f32, {2, 2}, {1, 2, 3, 4});
  const GuardedTensor sums(device(), f32, {2});
  EXPECT_TRUE(fails(ErrorKind::argument, {"only `backward`"},
                    [&] { squares({x}, {sums}, stream(), {.outputs = {sums}}); }));
  EXPECT_TRUE(fails(ErrorKind::argument, {"1 output(s), but got 2"},
                    [&] { squares.backward({x}, {1}, {x}, stream(), {.outputs = {sums, sums}}); }));
  squares.backward({x}, {0.5}, {x}, stream(), {.outputs = {sums}});
  EXPECT_EQ(sums.read(), (Numbers{5, 25}));
  EXPECT_EQ(x.read(), (Numbers{1, 2, 3, 4}));
  squares.backward({x}, {2}, {x}, stream());
  EXPECT_EQ(x.read(), (Numbers{4, 8, 12, 16}));
}

TEST(Gradients, OfANormTakeOnePassAndOneSmallSum) {
  const Fused fused("layer_norm", [](const Tensor& x, const Tensor& w, const Tensor& b) {
    return layer_norm(x, w, b);
  });
  const TensorView x(nullptr, bf16, {8, 512, 4096}), w(nullptr, bf16, {4096});
  EXPECT_EQ(fused.backward_kernels(Target::sm_90a, {x, w, w}, {x}, {x, w, w}).size(), 2);
  EXPECT_EQ(fused.backward_kernels(Target::sm_90a, {x, w, w}, {x}, {x, {}, {}}).size(), 1);
}

TEST_P(Gradient, OfAnEpilogueComesFromTheSameRules) {
  const GemmEpilogue slope("slope", [](const Tile& product, const EpilogueInputs& inputs) {
    const auto activated = [](const std::vector<Tile>& x) { return x[0] * tanh(x[0]); };
    return gradients(activated, {product}, inputs[0])[0];
  });
  const Hosts x = normals({{4, 8}, {8, 8}, {4, 8}}, 5, f16);
  const DeviceTensor a(device(), f16, {4, 8}, x[0].values), b(device(), f16, {8, 8}, x[1].values);
  const GuardedTensor out(device(), f32, {4, 8});
  gemm(a, b, out, slope, {DeviceTensor(device(), f16, {4, 8}, x[2].values)}, stream());
  const Numbers expected = finite_differences(
      [](const Hosts& p) { return Hosts{p[0] * tanh(p[0])}; }, {matmul(x[0], x[1])}, 0, {x[2]});
  EXPECT_TRUE(close(out.read(), expected, f32, 100));
}

}  // namespace
}  // namespace lanewise::test
