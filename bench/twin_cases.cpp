#include "case_parts.hpp"
#include "twin_kernels.hpp"

#include <numeric>

namespace lanewise::bench {
namespace {

using examples::Spelling;

Case spelling_case(const std::string& name, Spelling spelling) {
  constexpr std::int64_t size = 4096;
  return {fmt::format("twin_gemm/{}", name), [=](const Stream& stream) {
            static const BlockKernel gemm("twin_gemm", examples::twin_gemm);
            const std::size_t sets = rotating_sets(6.0 * size * size);
            const Rotating a = random_sets(stream, sets, bf16, {size, size});
            const Rotating b = random_sets(stream, sets, bf16, {size, size});
            const Rotating out = random_sets(stream, sets, bf16, {size, size});
            std::vector<double> numbers(size);
            std::iota(numbers.begin(), numbers.end(), 0);
            const DeviceTensor rows(stream.device(), i32, {size}, numbers);
            const DeviceTensor steps(stream.device(), i32, {1}, {size / 64.0});
            const auto spelled = [=](Spelling way) -> Call {
              return [=](std::size_t set) {
                gemm.launch(
                    stream, stream.device().multiprocessors(),
                    {a[set], b[set].transposed(), rows, steps, out[set], static_cast<int>(way)});
              };
            };
            return checked({{"lanewise", "twin"},
                            {spelled(spelling), spelled(Spelling::plain)},
                            sets,
                            2e-12 * size * size * size,
                            "TFLOP/s"},
                           1, out[0], stream);
          }};
}

using Pass = std::function<void(const TensorView& x, const TensorView& y, const Stream&)>;

/// Two passes over a matrix that give one answer. With a copy's time for as many bytes.
Case pass_case(const std::string& name, const Dims& from, DType type, const Dims& to,
               const Pass& ours, const Pass& twin) {
  return {fmt::format("twin_{}/{}x{}", name, from[0], from[1]), [=](const Stream& stream) {
            const std::int64_t bytes = 2 * from[0] * from[1] + bytes_of(type, to[0] * to[1]);
            const std::size_t sets = rotating_sets(static_cast<double>(bytes));
            const Rotating x = random_sets(stream, sets, bf16, from);
            const Rotating y = random_sets(stream, sets, type, to);
            const Rotating halves = random_sets(stream, 2 * sets, bf16, {bytes / 32 * 8});
            const auto call_of = [=](const Pass& pass) -> Call {
              return [=](std::size_t set) { pass(x[set], y[set], stream); };
            };
            const Call copying = [=](std::size_t set) {
              copy(halves[2 * set], halves[2 * set + 1], stream);
            };
            return checked({{"lanewise", "twin", "copy"},
                            {call_of(ours), call_of(twin), copying},
                            sets,
                            static_cast<double>(bytes) * 1e-9,
                            "GB/s"},
                           1, y[0], stream);
          }};
}

Pass masked_copy(int axis) {
  return [=](const TensorView& x, const TensorView& y, const Stream& stream) {
    static const BlockKernel kernel("twin_copy", examples::twin_copy);
    kernel.launch(stream, {x.extent(1) / 512, x.extent(0) / 8}, {x, y, 512, axis});
  };
}

Pass sums_in_tiles_of(int height) {
  return [=](const TensorView& x, const TensorView& y, const Stream& stream) {
    static const BlockKernel kernel("twin_column_sums", examples::twin_column_sums);
    kernel.launch(stream, y.extent(0), {x, y, x.extent(0) / y.extent(0), height});
  };
}

/// With a tuning, the tensor level keeps to its kernel that walks along rows.
Pass fused_transpose(const FusedOptions& options) {
  return [=](const TensorView& x, const TensorView& y, const Stream& stream) {
    static const Fused twice("transpose", [](const Tensor& t) { return t * 2; });
    twice({x.transposed()}, {y}, stream, options);
  };
}

Pass fused_column_sums(const FusedOptions& options) {
  return [=](const TensorView& x, const TensorView& y, const Stream& stream) {
    static const Fused sums("column_sums", [](const Tensor& t) { return t.sum(-2); });
    sums({x}, {y}, stream, options);
  };
}

}  // namespace

std::vector<Case> twin_cases() {
  const Dims tall{32768, 4096};
  const FusedOptions along_rows{RowTuning{256, 32, 1}};
  std::vector<Case> cases{
      spelling_case("carried_origin", Spelling::carried_origin),
      spelling_case("loaded_count", Spelling::loaded_count),
      spelling_case("reduced_count", Spelling::reduced_count),
      spelling_case("gathered_rows", Spelling::gathered_rows),
      spelling_case("clipped_rows", Spelling::clipped_rows),
      pass_case("row_mask", tall, bf16, tall, masked_copy(0), masked_copy(-1)),
      pass_case("column_mask", tall, bf16, tall, masked_copy(1), masked_copy(-1)),
      pass_case("one_row_tiles", tall, f32, {512, 4096}, sums_in_tiles_of(1), sums_in_tiles_of(8))};
  for (const Dims& shape : {tall, Dims{10000, 7000}}) {
    cases.push_back(pass_case("tensor_transpose", shape, bf16, {shape[1], shape[0]},
                              fused_transpose({}), fused_transpose(along_rows)));
    cases.push_back(pass_case("tensor_column_sums", shape, f32, {1, shape[1]},
                              fused_column_sums({}), fused_column_sums(along_rows)));
  }
  return cases;
}

}  // namespace lanewise::bench
