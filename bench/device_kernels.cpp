#include "device_kernels.hpp"

#include <lanewise/dsl.hpp>

#include <array>
#include <cmath>
#include <numbers>

namespace lanewise::bench {
namespace {

constexpr int threads = 128;
constexpr std::int64_t per_block = 1024;

/// Whole vectors only: up to 7 elements at the end are left out.
TensorView flat(const TensorView& view) {
  return {view.data(), view.dtype(), {view.size() / 8 * 8}};
}
TensorOptions vectors(DType dtype) { return {.vector = 16 / byte_width(dtype)}; }
TileLayout block_layout(DType dtype) {
  return TileLayout::coalesced({per_block}, threads, vectors(dtype).vector);
}
GlobalTensor own_part(const GlobalTensor& line) { return line.tile({per_block}, {block::index()}); }
std::int64_t blocks_for(std::int64_t elements) { return ceil_div(elements, per_block); }

/// MurmurHash3's finaliser.
Value mixed(const Value& bits) {
  const Value first = (bits ^ (bits >> 16)) * 0x85ebca6bU;
  const Value second = (first ^ (first >> 13)) * 0xc2b2ae35U;
  return second ^ (second >> 16);
}

Kernel normal_kernel(const DType& dtype) {
  return trace("normal", {.threads = threads}, [&](Arguments& args) {
    const GlobalTensor x = args.tensor("x", dtype, 1, vectors(dtype));
    const Value seed = mixed(args.scalar("seed", u32));
    const Tile positions = Tile::coordinates(block_layout(dtype), 0) + block::index() * per_block;
    store(own_part(x), positions.map([&](const Value& position) {
      const Value bits = mixed(mixed(position.to(u32)) + seed);
      const Value radius = sqrt(-2 * log(((bits >> 8) + 1).to(f32) * 0x1p-24));
      return (radius * fast::cos(mixed(bits).to(f32) * (0x1p-31 * std::numbers::pi))).to(dtype);
    }));
  });
}

Kernel copy_kernel(const DType& dtype) {
  return trace("copy", {.threads = threads}, [&](Arguments& args) {
    const GlobalTensor from = args.tensor("from", dtype, 1, vectors(dtype));
    const GlobalTensor to = args.tensor("to", dtype, 1, vectors(dtype));
    // As the library's kernels do, or it would be no ceiling for them.
    grid::wait_for_previous();
    grid::allow_next();
    store(own_part(to), load(own_part(from), block_layout(dtype)));
  });
}

Kernel activation_kernel(const DType& dtype) {
  return trace("activation", {.threads = threads}, [&](Arguments& args) {
    const auto row = [&](const char* name) {
      return own_part(args.tensor(name, dtype, 2, vectors(dtype))[block::index(1)]);
    };
    const Tile gate = load(row("gate"), block_layout(dtype)).to(f32);
    const Tile up = load(row("up"), block_layout(dtype)).to(f32);
    store(row("out"),
          (gate * up * fast::rcp(1 + fast::exp2(gate * -std::numbers::log2e))).to(dtype));
  });
}

Kernel residual_kernel(const DType& dtype) {
  return trace("residual", {.threads = threads}, [&](Arguments& args) {
    const GlobalTensor x = args.tensor("x", dtype, 2, vectors(dtype))[block::index(1)];
    const GlobalTensor bias = args.tensor("bias", dtype, 1, vectors(dtype));
    const GlobalTensor residual =
        args.tensor("residual", dtype, 2, vectors(dtype))[block::index(1)];
    const auto read = [&](const GlobalTensor& line) {
      return load(own_part(line), block_layout(dtype)).to(f32);
    };
    store(own_part(x), (max(read(x) + read(bias), 0) + read(residual)).to(dtype));
  });
}

Kernel rms_norm_kernel(const DType& dtype) {
  return trace("rms_norm", {.threads = threads}, [&](Arguments& args) {
    const GlobalTensor x = args.tensor("x", dtype, 2)[block::index()];
    const GlobalTensor residual = args.tensor("residual", dtype, 2)[block::index()];
    const GlobalTensor weight = args.tensor("weight", dtype, 1);
    const GlobalTensor y = args.tensor("y", dtype, 2)[block::index()];
    const auto sum = [&](const Value& i) { return load(x(i)).to(f32) + load(residual(i)).to(f32); };
    Var squares(constant(f32, 0));
    for (const Value i : range(thread::index(), x.extent(0), threads)) squares += sum(i) * sum(i);
    const Value size = sqrt(block::reduce(squares, combine::sum) / x.extent(0).to(f32) + 1e-6);
    for (const Value i : range(thread::index(), x.extent(0), threads))
      store(y(i), (sum(i) / size * load(weight(i)).to(f32)).to(dtype));
  });
}

Kernel squares_kernel(const DType& dtype) {
  return trace("squares", {.threads = threads}, [&](Arguments& args) {
    const auto read = [&](const char* name) {
      return load(own_part(args.tensor(name, dtype, 1, vectors(dtype))), block_layout(dtype))
          .to(f32);
    };
    const Tile actual = read("actual");
    const Tile expected = read("expected");
    const GlobalTensor sums = args.tensor("sums", f32, 2)[block::index()];
    store(sums.tile({1}, {0}), reduce((actual - expected) * (actual - expected), 0, combine::sum));
    store(sums.tile({1}, {1}), reduce(expected * expected, 0, combine::sum));
  });
}

}  // namespace

DeviceTensor random_normal(const Stream& stream, DType dtype, const Dims& shape,
                           std::uint32_t seed) {
  const DeviceTensor x(stream.device(), dtype, shape);
  x.buffer().write(std::array<std::byte, 32>(), x.buffer().size() - 32);
  stream.device().load(normal_kernel, dtype).launch(stream, blocks_for(x.size()), {flat(x), seed});
  return x;
}

void copy(const TensorView& from, const TensorView& to, const Stream& stream) {
  stream.device()
      .load(copy_kernel, to.dtype())
      .launch(stream, blocks_for(to.size()), {flat(from), flat(to)});
}

void swiglu_activation(const TensorView& products, const TensorView& out, const Stream& stream) {
  const std::int64_t n = out.extent(1);
  stream.device()
      .load(activation_kernel, out.dtype())
      .launch(stream, {blocks_for(n), out.extent(0)},
              {products.slice(1, 0, n), products.slice(1, n, n), out});
}

void add_bias_and_residual(const TensorView& x, const TensorView& bias, const TensorView& residual,
                           const Stream& stream) {
  stream.device()
      .load(residual_kernel, x.dtype())
      .launch(stream, {blocks_for(x.extent(1)), x.extent(0)}, {x, bias, residual});
}

void plain_rms_norm(const TensorView& x, const TensorView& residual, const TensorView& weight,
                    const TensorView& y, const Stream& stream) {
  stream.device()
      .load(rms_norm_kernel, x.dtype())
      .launch(stream, x.extent(0), {x, residual, weight, y});
}

double relative_error(const TensorView& actual, const TensorView& expected, const Stream& stream) {
  const DeviceTensor sums(stream.device(), f32, {blocks_for(actual.size()), 2});
  stream.device()
      .load(squares_kernel, actual.dtype())
      .launch(stream, sums.extent(0), {flat(actual), flat(expected), sums});
  const std::vector<double> parts = sums.read();
  double error = 0;
  double norm = 0;
  for (std::size_t i = 0; i < parts.size(); ++i) (i % 2 == 0 ? error : norm) += parts[i];
  return std::sqrt(error / norm);
}

}  // namespace lanewise::bench
