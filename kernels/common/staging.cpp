#include "common/staging.hpp"

#include <lanewise/dsl.hpp>

#include <algorithm>

namespace lanewise::kernels {
namespace {

constexpr int copy_threads = 256;

struct CopyConfig {
  Target target;
  DType dtype;
  int rank;
  bool zeros;
  bool operator==(const CopyConfig&) const = default;
};

Kernel copy_kernel(const CopyConfig& config) {
  const KernelOptions options{.target = config.target, .threads = copy_threads};
  return trace(config.zeros ? "zeros" : "copy", options, [&](Arguments& args) {
    const TensorOptions any_view{.contiguous_axis = std::nullopt, .index_type = i64};
    const GlobalTensor from = args.tensor("from", config.dtype, config.rank, any_view);
    const GlobalTensor to = args.tensor("to", config.dtype, config.rank, any_view);
    const Value size = args.scalar("size", i64);
    for (Value rest : range(grid::thread_index(), size, grid::blocks().to(i64) * copy_threads)) {
      Coordinate position(static_cast<std::size_t>(config.rank), 0);
      for (int axis = config.rank - 1; axis >= 0; --axis) {
        position[static_cast<std::size_t>(axis)] = axis == 0 ? rest : rest % to.extent(axis);
        rest /= to.extent(axis);
      }
      store(to.at(position), config.zeros ? constant(config.dtype, 0) : load(from.at(position)));
    }
  });
}

void copy(const TensorView& from, const TensorView& to, bool zeros, const Stream& stream) {
  const Device& device = stream.device();
  const DType bits = byte_width(to.dtype()) == 2 ? u16 : u32;
  const auto untyped = [&](const TensorView& view) {
    return TensorView(view.data(), bits, view.shape(), view.strides());
  };
  const Function function = device.load(copy_kernel, {device.target(), bits, to.rank(), zeros});
  function.launch(stream, std::min(function.resident_blocks(), ceil_div(to.size(), copy_threads)),
                  {untyped(from), untyped(to), to.size()});
}

Dims padded_shape(const TensorView& view) {
  const int vector = 16 / byte_width(view.dtype());
  Dims shape = view.shape();
  shape[view.rank() - 1] = ceil_div(view.extent(-1), vector) * vector;
  return shape;
}

}  // namespace

bool tma_can_load(const TensorView& view, int axis) {
  for (int other = 0; other < view.rank(); ++other) {
    if (view.extent(other) > 1 && view.stride(other) < 0) return false;
  }
  return view.has_aligned_lines(axis, 16);
}

bool tma_can_store(const TensorView& view) {
  return tma_can_load(view) && view.extent(-1) * byte_width(view.dtype()) % 16 == 0;
}

Staged Staged::output(const TensorView& view, bool usable, const Stream& stream) {
  Staged staged(view);
  if (usable) return staged;
  const TensorView padded(nullptr, view.dtype(), padded_shape(view));
  const Buffer& scratch = staged.scratch_.emplace(stream, padded.size() * byte_width(view.dtype()));
  staged.view_ = TensorView(scratch.data(), view.dtype(), view.shape(), padded.strides());
  return staged;
}

Staged Staged::input(const TensorView& view, bool usable, const Stream& stream) {
  Staged staged = output(view, usable, stream);
  if (!usable) copy(view, staged.view_, false, stream);
  return staged;
}

TensorView Staged::padded_view() const {
  return scratch_ ? TensorView(view_.data(), view_.dtype(), padded_shape(view_)) : view_;
}

void Staged::finish(const Stream& stream) const {
  if (scratch_) copy(view_, original_, false, stream);
}

void fill_with_zeros(const TensorView& view, const Stream& stream) {
  copy(view, view, true, stream);
}

void add_staging_variants(Target target, Variants& variants) {
  variants.emplace_back([=] { return copy_kernel({target, u16, 4, true}); });
  for (const DType bits : {u16, u32}) {
    for (int rank = 1; rank <= Dims::max_rank; ++rank) {
      variants.emplace_back([=] { return copy_kernel({target, bits, rank, false}); });
    }
  }
}

}  // namespace lanewise::kernels
