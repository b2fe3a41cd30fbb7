#include "support/device_test.hpp"
#include "support/reference.hpp"
#include "support/scaled_matrix.hpp"

#include <lanewise/ops.hpp>

#include <numeric>

namespace lanewise::test {
namespace {

/// Groups of these sizes, with spare rows before and after them.
struct RowGroups {
  RowGroups(const Device& device, const std::vector<std::int64_t>& sizes, bool gathers) {
    group_of.assign(3, -1);
    Numbers starts{3};
    for (std::int64_t group = 0; group < std::ssize(sizes); ++group) {
      group_of.insert(group_of.end(),
                      static_cast<std::size_t>(sizes[static_cast<std::size_t>(group)]), group);
      starts.push_back(static_cast<double>(group_of.size()));
    }
    group_of.insert(group_of.end(), 60, -1);
    offsets.emplace(device, i32, Dims{std::ssize(starts)}, starts);
    source_rows = gathers ? rows() / 3 : rows();
    // Some are outside.
    for (std::int64_t row = 0; row < rows(); ++row)
      source_of.push_back(gathers ? row * 7 % (source_rows + 2) - 1 : row);
    if (gathers)
      gather.emplace(device, i32, Dims{rows()}, Numbers(source_of.begin(), source_of.end()));
  }

  [[nodiscard]] std::int64_t rows() const { return std::ssize(group_of); }

  /// Calls `use` with each row that has a group and a source.
  void for_each(const std::function<void(std::int64_t row, std::int64_t source,
                                         std::int64_t group)>& use) const {
    for (std::size_t row = 0; row < group_of.size(); ++row) {
      if (group_of[row] >= 0 && source_of[row] >= 0 && source_of[row] < source_rows)
        use(static_cast<std::int64_t>(row), source_of[row], group_of[row]);
    }
  }

  /// With NaN in the spare rows.
  [[nodiscard]] Numbers spoiled(Numbers matrix) const {
    const std::size_t width = matrix.size() / group_of.size();
    for (std::size_t i = 0; i < matrix.size(); ++i)
      matrix[i] = group_of[i / width] < 0 ? NAN : matrix[i];
    return matrix;
  }

  /// For weights [G,N,K].
  [[nodiscard]] Numbers product(const Numbers& a, const Numbers& w, std::int64_t n,
                                std::int64_t k) const {
    Numbers out(static_cast<std::size_t>(rows() * n));
    for_each([&](std::int64_t row, std::int64_t source, std::int64_t group) {
      for (std::int64_t i = 0; i < n; ++i)
        out.begin()[row * n + i] =
            std::inner_product(a.begin() + source * k, a.begin() + (source + 1) * k,
                               w.begin() + (group * n + i) * k, 0.0);
    });
    return spoiled(out);
  }

  /// Adds to the gradients of that.
  void add_gradients(const Numbers& a, const Numbers& w, const Numbers& d_out, std::int64_t n,
                     std::int64_t k, Numbers& d_a, Numbers& d_w) const {
    for_each([&](std::int64_t row, std::int64_t source, std::int64_t group) {
      for (std::int64_t i = 0; i < n * k; ++i) {
        d_a.begin()[source * k + i % k] +=
            d_out.begin()[row * n + i / k] * w.begin()[group * n * k + i];
        d_w.begin()[group * n * k + i] +=
            d_out.begin()[row * n + i / k] * a.begin()[source * k + i % k];
      }
    });
  }

  std::vector<std::int64_t> group_of;
  std::vector<std::int64_t> source_of;
  std::int64_t source_rows;
  std::optional<DeviceTensor> offsets;
  std::optional<DeviceTensor> gather;
};

class GroupedGemm : public DeviceTest {
 protected:
  [[nodiscard]] std::vector<std::int64_t> sizes() const {
    if (device().is_simulator()) return {162, 0, 1, 70, 0, 13};
    return {162, 0, 2577, 446, 0, 83};
  }

  [[nodiscard]] testing::AssertionResult multiplies(DType type, std::optional<Scaled> of_a,
                                                    std::optional<Scaled> of_b, bool gathers,
                                                    std::int64_t n, std::int64_t k,
                                                    std::optional<GemmTuning> tuning = {}) const {
    const RowGroups groups(device(), sizes(), gathers);
    const ScaledMatrix a(device(), type, {groups.source_rows, k}, of_a, 1);
    const GuardedTensor with_nan(device(), type, a.view.shape(), {},
                                 gathers ? a.view.read() : groups.spoiled(a.view.read()));
    const ScaledMatrix w(device(), type, {6, n, k}, of_b, 2);
    const ScaledMatrix bias(device(), f32, {6, n}, {}, 3);
    const GuardedTensor out(device(), bf16, {groups.rows(), n});
    const GroupedOptions options{{.bias = bias.view,
                                  .tuning = tuning,
                                  .scale_a = a.scale(),
                                  .scale_b = w.transposed_scale()},
                                 groups.gather};
    grouped_gemm(with_nan, w.view.transposed(), *groups.offsets, out, stream(), options);
    Numbers expected = groups.product(a.real, w.real, n, k);
    for (std::int64_t i = 0; i < std::ssize(expected); ++i)
      expected.begin()[i] +=
          bias.real.begin()[std::max<std::int64_t>(groups.group_of.begin()[i / n], 0) * n + i % n];
    return close(out.read(), expected, bf16, 1.5)
           << " for " << to_string(type) << (gathers ? ", gathered, " : ", ") << n << 'x' << k
           << ", "
           << to_string(plan_grouped_gemm(a.view, w.view.transposed(), *groups.offsets, out,
                                          device(), options)
                            .tuning);
  }
};
INSTANTIATE_TEST_SUITE_P(On, GroupedGemm, DeviceTest::every_family(), DeviceTest::name);

TEST_P(GroupedGemm, SpareRowsAreLeftAloneAndReachNothing) {
  for (const bool gathers : {false, true}) {
    EXPECT_TRUE(multiplies(bf16, {}, {}, gathers, 72, 200));
    EXPECT_TRUE(multiplies(bf16, {}, {}, gathers, 21, 35));
    EXPECT_TRUE(multiplies(bf16, {}, {}, gathers, 8, 0));
    EXPECT_TRUE(multiplies(e4m3, Scaled{1, 0}, Scaled{1, 0}, gathers, 40, 144));
    EXPECT_TRUE(multiplies(e4m3, Scaled{1, 128}, Scaled{128, 128}, gathers, 136, 272));
    EXPECT_TRUE(multiplies(e4m3, Scaled{1, 32, e8m0}, Scaled{1, 32, e8m0}, gathers, 16, 64));
  }
}

TEST_P(GroupedGemm, EachKindOfTuningsWithRaggedEdges) {
  using enum GemmSchedule;
  std::vector<GemmTuning> tunings{{128, 128, portable, 1}, {16, 64, portable, 1}};
  if (family() == Target::sm_90a)
    tunings = {{128, 256, cooperative, 2},
               {128, 128, cooperative, 1},
               {64, 128, ping_pong, 2},
               {128, 192, ping_pong, 1}};
  for (const GemmTuning& tuning : tunings) {
    for (const bool gathers : {false, true})
      EXPECT_TRUE(multiplies(bf16, {}, {}, gathers, 264, 520, tuning));
  }
  if (family() == Target::sm_90a) {
    EXPECT_TRUE(multiplies(bf16, {}, {}, false, 264, 520, GemmTuning{256, 128, cooperative, 2, 1}));
  }
}

TEST_P(GroupedGemm, OffsetsOutOfOrderOrOfRangeAreClamped) {
  const DeviceTensor a(device(), f16, {8, 8}, Numbers(64, 1));
  const DeviceTensor b(device(), f16, {3, 8, 1}, sequence(24, [](std::int64_t i) {
                         return std::floor(static_cast<double>(i) / 8) + 1;
                       }));
  const GuardedTensor out(device(), f16, {8, 1});
  grouped_gemm(a, b, DeviceTensor(device(), i32, {4}, {-5, 5, 2, 1000}), out, stream());
  EXPECT_EQ(out.read(), (Numbers{8, 8, 8, 8, 8, 24, 24, 24}));
}

TEST_P(GroupedGemm, EveryGroupMayBeEmpty) {
  const DeviceTensor a(device(), bf16, {128, 128});
  const DeviceTensor b(device(), bf16, {2, 128, 128});
  const DeviceTensor out(device(), bf16, {128, 128},
                         Numbers(static_cast<std::size_t>(a.size()), 3));
  grouped_gemm(a, b, DeviceTensor(device(), i32, {3}, {0, 0, 0}), out, stream());
  EXPECT_EQ(out.read(), Numbers(static_cast<std::size_t>(a.size()), 3));
}

TEST_P(GroupedGemm, AGroupOfAColumnMajorMatrixStartsAtAnyRow) {
  const Numbers rows = sequence(8 * 16, [](std::int64_t i) { return static_cast<double>(i % 16); });
  const DeviceTensor a(device(), f16, {8, 16}, rows);
  const DeviceTensor b(device(), f16, {2, 8, 1}, Numbers(16, 0.125));
  const GuardedTensor out(device(), f16, {16, 1});
  grouped_gemm(a.transposed(), b, DeviceTensor(device(), i32, {3}, {0, 9, 16}), out, stream());
  EXPECT_EQ(out.read(), Numbers(rows.begin(), rows.begin() + 16));
}

TEST_P(GroupedGemm, MoreGroupsThanABlockHasThreads) {
  std::vector<std::int64_t> many(300);
  many[7] = 2;
  many[255] = many[256] = many[299] = 3;
  const RowGroups groups(device(), many, false);
  const ScaledMatrix a(device(), bf16, {groups.rows(), 8}, {}, 1);
  const ScaledMatrix w(device(), bf16, {300, 8, 8}, {}, 2);
  const GuardedTensor out(device(), f32, {groups.rows(), 8});
  const GemmEpilogue by_group("by_group", [](const Tile& product, const EpilogueInputs& inputs) {
    return product + inputs.batch.to(f32);
  });
  grouped_gemm(a.view, w.view.transposed(), *groups.offsets, out, by_group, {}, stream());
  Numbers expected = groups.product(a.real, w.real, 8, 8);
  for (std::size_t i = 0; i < expected.size(); ++i)
    expected[i] += static_cast<double>(groups.group_of[i / 8]);
  EXPECT_TRUE(close(out.read(), expected, f32, 64));
}

TEST_P(GroupedGemm, GatedFromFp8ToFp8) {
  constexpr std::int64_t n = 144;
  constexpr std::int64_t k = 256;
  const RowGroups groups(device(), sizes(), true);
  const ScaledMatrix x(device(), e4m3, {groups.source_rows, k}, Scaled{1, 128}, 1);
  const ScaledMatrix gate(device(), e4m3, {6, n, k}, Scaled{128, 128}, 2);
  const ScaledMatrix up(device(), e4m3, {6, n, k}, Scaled{128, 128}, 3);
  Numbers expected = groups.product(x.real, gate.real, n, k);
  const Numbers second = groups.product(x.real, up.real, n, k);
  for (std::size_t i = 0; i < expected.size(); ++i)
    expected[i] *= second[i] / (1 + std::exp(-expected[i]));
  std::vector<std::optional<GemmTuning>> tunings{std::nullopt};
  if (family() == Target::sm_90a)
    tunings.emplace_back(GemmTuning{128, 256, GemmSchedule::cooperative, 1});
  for (const std::optional<GemmTuning>& tuning : tunings) {
    const GuardedTensor out(device(), e4m3, {groups.rows(), n});
    const GuardedTensor scales(device(), f32, {groups.rows(), 2});
    grouped_gemm_swiglu(x.view, gate.view, up.view, *groups.offsets, out, stream(),
                        {{.tuning = tuning,
                          .scale_x = x.scale(),
                          .scale_gate = gate.scale(),
                          .scale_up = up.scale(),
                          .out_scales = scales},
                         groups.gather});
    EXPECT_TRUE(is_quantized(out, scales, expected, {1, 128}, 5e-3));
  }
}

TEST_P(GroupedGemm, GradientsAreWholeAndAnEmptyGroupsAreZero) {
  for (const auto& [gathers, n, k] : {std::tuple{false, 136, 72}, {true, 24, 40}, {false, 5, 19}}) {
    const RowGroups groups(device(), sizes(), gathers);
    const Numbers rows = normal(groups.source_rows * k, bf16, 1);
    const GuardedTensor a(device(), bf16, {groups.source_rows, k}, {},
                          gathers ? rows : groups.spoiled(rows));
    const ScaledMatrix w(device(), bf16, {6, n, k}, {}, 2);
    const GuardedTensor d_out(device(), bf16, {groups.rows(), n}, {},
                              groups.spoiled(normal(groups.rows() * n, bf16, 3)));
    const GuardedTensor d_a(device(), bf16, a.shape());
    const GuardedTensor d_w(device(), gathers ? f32 : bf16, w.view.shape());
    grouped_gemm_backward(a, w.view.transposed(), *groups.offsets, d_out, stream(),
                          {.gather = groups.gather, .d_a = d_a, .d_b = d_w.transposed()});
    Numbers of_a(rows.size());
    Numbers of_w(w.real.size());
    groups.add_gradients(rows, w.real, d_out.read(), n, k, of_a, of_w);
    EXPECT_TRUE(close(d_a.read(), of_a, bf16, 3)) << n;
    EXPECT_TRUE(close(d_w.read(), of_w, bf16, 3)) << n;
  }
}

TEST_P(GroupedGemm, GatedGradients) {
  constexpr std::int64_t n = 40;
  constexpr std::int64_t k = 24;
  const RowGroups groups(device(), sizes(), true);
  const ScaledMatrix x(device(), f16, {groups.source_rows, k}, {}, 1);
  const ScaledMatrix gate(device(), f16, {6, n, k}, {}, 2);
  const ScaledMatrix up(device(), f16, {6, n, k}, {}, 3);
  const GuardedTensor d_out(device(), f16, {groups.rows(), n}, {},
                            groups.spoiled(normal(groups.rows() * n, f16, 4)));
  const GuardedTensor d_x(device(), f32, x.view.shape());
  const GuardedTensor d_gate(device(), f32, gate.view.shape());
  const GuardedTensor d_up(device(), f16, up.view.shape());
  grouped_gemm_swiglu_backward(
      x.view, gate.view, up.view, *groups.offsets, d_out, stream(),
      {.gather = groups.gather, .d_x = d_x, .d_w_gate = d_gate, .d_w_up = d_up});
  Numbers first = groups.product(x.real, gate.real, n, k);
  Numbers second = groups.product(x.real, up.real, n, k);
  const Numbers seeds = d_out.read();
  for (std::size_t i = 0; i < seeds.size(); ++i) {
    const double sigmoid = 1 / (1 + std::exp(-first[i]));
    std::tie(first[i], second[i]) =
        std::pair(seeds[i] * second[i] * sigmoid * (1 + first[i] * (1 - sigmoid)),
                  seeds[i] * first[i] * sigmoid);
  }
  Numbers of_x(x.real.size());
  Numbers of_gate(gate.real.size());
  Numbers of_up(up.real.size());
  groups.add_gradients(x.real, gate.real, first, n, k, of_x, of_gate);
  groups.add_gradients(x.real, up.real, second, n, k, of_x, of_up);
  EXPECT_TRUE(close(d_x.read(), of_x, f16, 16));
  EXPECT_TRUE(close(d_gate.read(), of_gate, f16, 16));
  EXPECT_TRUE(close(d_up.read(), of_up, f16, 16));
}

TEST(GroupedGemmChecks, NameTheCause) {
  const Device device = Device::simulator(Target::sm_90a);
  const DeviceTensor a(device, bf16, {4, 8});
  const DeviceTensor b(device, bf16, {2, 8, 8});
  const DeviceTensor out(device, bf16, {4, 8});
  const DeviceTensor offsets(device, i32, {3});
  const auto call = [&](const TensorView& weights, const TensorView& table,
                        const GroupedOptions& options = {}) {
    return [=, &device] { grouped_gemm(a, weights, table, out, device.stream(), options); };
  };
  EXPECT_TRUE(fails(ErrorKind::argument, {"grouped_gemm: 'offsets' has shape [2]", "groups+1"},
                    call(b, offsets.slice(0, 0, 2))));
  EXPECT_TRUE(
      fails(ErrorKind::argument, {"'offsets' is i64"}, call(b, DeviceTensor(device, i64, {3}))));
  EXPECT_TRUE(fails(ErrorKind::argument, {"a matrix for each group"},
                    call(DeviceTensor(device, bf16, {8, 8}), offsets)));
  EXPECT_TRUE(fails(ErrorKind::argument, {"'out' has shape [4, 8]", "[3, 8]"},
                    call(b, offsets, {{}, offsets})));
}

}  // namespace
}  // namespace lanewise::test
