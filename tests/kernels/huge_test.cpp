// Offsets past 2^31 and 2^32 elements. Each row has its own numbers, so one that is read from or
// written to the wrong place shows.

#include "support/kernel_test.hpp"
#include "support/reference.hpp"

#include <lanewise/ops.hpp>

#include <sys/mman.h>

#include <cmath>
#include <cstring>

namespace lanewise::test {
namespace {

/// A prime, so that rows a power of two apart differ. bf16 holds every number below it.
constexpr int row_period = 251;

class Huge : public DeviceTest {
 protected:
  /// Row r has zeros, and `marked` in column r % row_period % width.
  [[nodiscard]] DeviceTensor marked_rows(const Dims& shape, float marked) const {
    const DeviceTensor tensor(device(), bf16, shape);
    const std::int64_t width = tensor.extent(-1);
    const Kernel fill = trace("fill", {.threads = 256}, [&](Arguments& args) {
      const GlobalTensor all = args.tensor("all", bf16, 1, {.index_type = i64});
      for (const Value i : range(grid::thread_index(), all.extent(0), grid::blocks().to(i64) * 256))
        store(all(i), where(i % width == i / width % row_period % width, marked, 0.0F).to(bf16));
    });
    device().load(fill).launch(stream(), 4096, {TensorView(tensor.data(), bf16, {tensor.size()})});
    return tensor;
  }

  [[nodiscard]] static Numbers marked_row(std::int64_t row, std::int64_t width, double marked) {
    return sequence(width,
                    [&](std::int64_t i) { return i == row % row_period % width ? marked : 0; });
  }

  [[nodiscard]] Numbers row_of(const DeviceTensor& matrix, std::int64_t row) const {
    const DeviceTensor copy(device(), matrix.dtype(), {matrix.extent(-1)});
    std::vector<std::byte> bytes(copy.buffer().size());
    matrix.buffer().read(bytes, static_cast<std::size_t>(row) * bytes.size());
    copy.buffer().write(bytes);
    return copy.read();
  }

  void expect_softmax(const Dims& shape, std::initializer_list<std::int64_t> rows) const {
    const DeviceTensor x = marked_rows(shape, 8);
    const DeviceTensor y(device(), bf16, shape);
    softmax(x, y, stream());
    const std::int64_t width = x.extent(-1);
    for (const std::int64_t row : rows) {
      const Numbers expected =
          reference_softmax(marked_row(row, width, 8), static_cast<std::size_t>(width));
      EXPECT_TRUE(close(row_of(y, row), expected, bf16)) << " in row " << row;
    }
  }
};

INSTANTIATE_TEST_SUITE_P(On, Huge, DeviceTest::gpus(), DeviceTest::name);

TEST_P(Huge, SoftmaxReachesTheLastRow) { expect_softmax({85632, 50259}, {0, 42729, 85631}); }

TEST_P(Huge, SoftmaxTakesOver2To31Rows) {
  constexpr std::int64_t rows = std::int64_t{65537} * 32768;
  expect_softmax({65537, 32768, 2}, {rows - 3, rows - 2, rows - 1});
}

TEST_P(Huge, NormsAndLossesReachTheLastRow) {
  constexpr std::int64_t rows = 524300;
  constexpr std::int64_t width = 4096;
  const DeviceTensor x = marked_rows({rows, width}, 8), y(device(), bf16, x.shape());
  lanewise::rms_norm(x, y, stream());
  EXPECT_TRUE(close(row_of(y, rows - 1), marked_row(rows - 1, width, 64), bf16));

  const DeviceTensor weight(device(), f32, {width}, Numbers(width, 1)),
      d_weight(device(), f32, {width});
  rms_norm_backward(x, x, y, stream(), {.weight = weight, .d_weight = d_weight});
  const auto marks = [&](auto i) {
    return i < row_period ? 512.0 * static_cast<double>(ceil_div(rows - i, row_period)) : 0;
  };
  EXPECT_TRUE(close(d_weight.read(), sequence(width, marks), f16));

  const DeviceTensor labels(device(), i32, {rows}, Numbers(rows, 1000)),
      one(device(), f32, {}, {1});
  cross_entropy_backward(x, labels, one, y, stream(), {.reduction = LossReduction::sum});
  Numbers expected = reference_softmax(marked_row(rows - 1, width, 8), width);
  expected[1000] -= 1;
  EXPECT_TRUE(close(row_of(y, rows - 1), expected, bf16));
}

TEST_P(Huge, GemmReadsTheLastRow) {
  constexpr std::int64_t rows = 1'100'000;
  const DeviceTensor out(device(), bf16, {rows, 256});
  gemm(marked_rows({rows, 4096}, 1), marked_rows({256, 4096}, 1).transposed(), out, stream());
  for (const std::int64_t row : {std::int64_t{7}, rows / 2, rows - 1}) {
    const auto same_mark = [&](std::int64_t n) {
      return n % row_period == row % row_period ? 1 : 0;
    };
    EXPECT_EQ(row_of(out, row), sequence(256, same_mark)) << row;
  }
}

TEST_P(Huge, SwigluReachesTheLastRow) {
  const DeviceTensor weights = marked_rows({28672, 256}, 1);
  const DeviceTensor out(device(), bf16, {76000, 28672});
  gemm_swiglu(marked_rows({76000, 256}, 1), weights, weights, out, stream());
  for (const std::int64_t row : {0, 75999}) {
    const Numbers expected = sequence(28672, [&](std::int64_t n) {
      return n % row_period == row % row_period ? 1 / (1 + std::exp(-1)) : 0;
    });
    EXPECT_TRUE(close(row_of(out, row), expected, bf16));
  }
}

TEST_P(Huge, AttentionTakes65536Heads) {
  // Each query sees only its own key, and so gives that key's value.
  for (const Dims& shape : {Dims{65536, 1, 260, 256}, Dims{1, 65536, 260, 256}}) {
    const DeviceTensor x = marked_rows(shape, 1);
    const DeviceTensor out(device(), bf16, shape);
    attention(x, x, x, out, stream(), {.causal = true, .window_left = 0});
    const std::int64_t last = out.size() / 256 - 1;
    EXPECT_EQ(row_of(out, last), marked_row(last, 256, 1));
  }
}

/// Three short rows, over 2^31 elements apart, in memory that is only reserved.
class FarRows {
 public:
  static constexpr std::int64_t width = 64;
  static constexpr std::int64_t pitch = (std::int64_t{1} << 31) + 4096;

  explicit FarRows(const Numbers& values = Numbers(3 * width, NAN)) {
    for (std::int64_t i = 0; i < 3 * width; ++i) {
      element(i) = static_cast<std::uint16_t>(
          detail::ir::float_bits(bf16, static_cast<float>(values[static_cast<std::size_t>(i)])));
    }
  }
  FarRows(const FarRows&) = delete;
  FarRows& operator=(const FarRows&) = delete;
  ~FarRows() { munmap(memory_, bytes); }

  [[nodiscard]] TensorView view() const { return {memory_, bf16, {3, width}, {pitch, 1}}; }
  [[nodiscard]] TensorView head() const { return view().unsqueeze(0).unsqueeze(0); }
  [[nodiscard]] Numbers read() const {
    return sequence(3 * width,
                    [&](std::int64_t i) { return detail::ir::as_float(bf16, element(i)); });
  }

 private:
  static constexpr std::size_t bytes = bytes_of(bf16, 2 * pitch + width);

  [[nodiscard]] std::uint16_t& element(std::int64_t i) const {
    return static_cast<std::uint16_t*>(memory_)[i / width * pitch + i % width];
  }

  void* memory_ = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
};

TEST(HugeStrides, EveryFamilyOfKernelsReachesThemOnTheSimulator) {
  const Numbers values = normal(3 * FarRows::width, bf16, 1, 0.5);
  const FarRows x(values);
  for (const Target target : {Target::sm_90a, Target::sm_100a, Target::sm_120}) {
    const Stream stream = Device::simulator(target, {.host_memory = true}).stream();
    const FarRows probabilities;
    softmax(x.view(), probabilities.view(), stream);
    EXPECT_TRUE(close(probabilities.read(), reference_softmax(values, FarRows::width), bf16));

    const FarRows products;
    gemm(x.view(), x.view().transposed(), products.view().slice(1, 0, 3), stream);
    Numbers written = products.read();
    std::erase_if(written, [](double value) { return std::isnan(value); });
    EXPECT_TRUE(close(written, reference_product(values, values, 3, 3), bf16, 1.01));

    const FarRows mixed;
    attention(x.head(), x.head(), x.head(), mixed.head(), stream);
    EXPECT_TRUE(close(
        mixed.read(),
        reference_attention(values, values, values, {1, 1, 3, 3, FarRows::width}, false, 0.125),
        bf16, 3));
  }
}

}  // namespace
}  // namespace lanewise::test
