#include "support/staging.hpp"

#include <lanewise/dsl.hpp>

#include <algorithm>
#include <bit>

namespace lanewise::inline LANEWISE_ABI::support {
namespace {

thread_local const AllocateWorkspace* temporaries_source = nullptr;

constexpr int copy_warps = 8;
/// A warp copies this many elements of one row at a time.
constexpr std::int64_t run_length = 512;

struct CopyConfig {
  Target target;
  DType dtype;
  int rank;
  bool fills;

  bool operator==(const CopyConfig&) const = default;
};

Kernel copy_kernel(const CopyConfig& config) {
  const KernelOptions options{.target = config.target, .threads = copy_warps * warp_threads};
  return trace(config.fills ? "fill" : "copy", options, [&](Arguments& args) {
    const TensorOptions any_view{.contiguous_axis = std::nullopt, .index_type = i64};
    const GlobalTensor from = args.tensor("from", config.dtype, config.rank, any_view);
    const GlobalTensor to = args.tensor("to", config.dtype, config.rank, any_view);
    const Value runs = args.scalar("runs", i64);
    const Value filler = args.scalar("filler", config.dtype);
    const TileLayout layout = TileLayout::coalesced({run_length}, warp_threads);
    const Value runs_per_row = ceil_div(to.extent(config.rank - 1), run_length);
    grid::wait_for_previous();
    grid::allow_next();
    for (const Value run :
         range(grid::thread_index() >> 5, runs, grid::blocks().to(i64) * copy_warps)) {
      const auto part = [&](GlobalTensor tensor) {
        Value rest = run / runs_per_row;
        for (int axis = config.rank - 2; axis >= 0; --axis) {
          tensor = tensor.select(axis, axis == 0 ? rest : rest % to.extent(axis));
          rest /= to.extent(axis);
        }
        return tensor.tile({run_length}, {run % runs_per_row});
      };
      store(part(to),
            config.fills ? Tile::full(layout, config.dtype, filler) : load(part(from), layout));
    }
  });
}

void launch_copy(const TensorView& from, const TensorView& to, std::optional<std::uint32_t> filler,
                 const Stream& stream) {
  if (to.size() == 0) return;
  const Device& device = stream.device();
  const DType bits = detail::bits_type(to.dtype());
  const auto untyped = [&](const TensorView& view) {
    return TensorView(view.data(), bits, view.shape(), view.strides());
  };
  const std::int64_t runs = to.size() / to.extent(-1) * ceil_div(to.extent(-1), run_length);
  device.load(copy_kernel, {device.target(), bits, to.rank(), filler.has_value()})
      .launch(stream, std::min<std::int64_t>(ceil_div(runs, copy_warps), 1 << 20),
              {untyped(from), untyped(to), runs, filler.value_or(0)});
}

/// A row-major tensor with rows padded to 16 bytes, or long ones to a cache line.
TensorView padded(DType dtype, Dims shape) {
  std::int64_t& width = shape[shape.size() - 1];
  const int multiple = elements_in(dtype, width >= 512 ? 128 : 16);
  width = ceil_div(width, multiple) * multiple;
  return {nullptr, dtype, shape};
}

}  // namespace

TensorView without_repeats(TensorView view) {
  for (int axis = 0; axis < view.rank() - 1; ++axis) {
    if (view.stride(axis) == 0 && view.extent(axis) > 1) view = view.slice(axis, 0, 1);
  }
  return view;
}

Dims padded_shape(const TensorView& view) { return padded(view.dtype(), view.shape()).shape(); }

bool tma_can_load(const TensorView& view, int axis) {
  for (int other = 0; other < view.rank(); ++other) {
    if (view.shape()[other] > 1 && view.strides()[other] < 0) return false;
  }
  return view.has_aligned_lines(axis, 16) &&
         view.extent(axis) % std::max(elements_in(view.dtype(), 1), 1) == 0;
}

bool tma_can_store(const TensorView& view) {
  return tma_can_load(view) && view.extent(-1) % elements_in(view.dtype(), 16) == 0;
}

Temporaries::Source::Source(const AllocateWorkspace& allocate)
    : outer_(std::exchange(temporaries_source, allocate ? &allocate : nullptr)) {}
Temporaries::Source::~Source() { temporaries_source = outer_; }

TensorView Temporaries::dense(DType dtype, const Dims& shape) {
  const auto bytes =
      static_cast<std::size_t>(bytes_of(dtype, TensorView(nullptr, dtype, shape).size()));
  return {temporaries_source != nullptr ? (*temporaries_source)(bytes).data
                                        : buffers_.emplace_back(*stream_, bytes).data(),
          dtype, shape};
}

TensorView Temporaries::aligned(DType dtype, const Dims& shape) {
  return dense(dtype, padded(dtype, shape).shape()).slice(-1, 0, shape[shape.size() - 1]);
}

std::size_t Scratch::bytes_for(const TensorView& view) {
  constexpr std::int64_t cache_line = 128;
  const std::int64_t elements = padded(view.dtype(), without_repeats(view).shape()).size();
  return static_cast<std::size_t>(ceil_div(bytes_of(view.dtype(), elements), cache_line) *
                                  cache_line);
}

Scratch::Scratch(const Checks& checks, const Stream& stream,
                 const std::optional<Workspace>& workspace, std::size_t bytes,
                 std::initializer_list<Named> tensors)
    : checks_(&checks), stream_(&stream) {
  if (bytes == 0) return;
  if (!workspace) {
    next_ = static_cast<std::byte*>(temporaries_source != nullptr
                                        ? (*temporaries_source)(bytes).data
                                        : pooled_.emplace(stream, bytes).data());
    return;
  }
  if (workspace->bytes < bytes) {
    checks.refuse("the workspace has {} bytes but this call needs {}", workspace->bytes, bytes);
  }
  if (workspace->data == nullptr || std::bit_cast<std::uintptr_t>(workspace->data) % 16 != 0) {
    checks.refuse("the workspace is at {} but must be device memory aligned to 16 bytes",
                  workspace->data);
  }
  callers_ = TensorView(workspace->data, u8, {static_cast<std::int64_t>(bytes)});
  for (const Named& tensor : tensors) require_apart(tensor);
  next_ = static_cast<std::byte*>(workspace->data);
}

void Scratch::require_apart(Named tensor) const {
  if (callers_) checks_->apart({"workspace", *callers_}, tensor);
}

TensorView Scratch::like(const TensorView& view) {
  const TensorView result(next_, view.dtype(), view.shape(),
                          padded(view.dtype(), view.shape()).strides());
  next_ += bytes_for(view);
  return result;
}

TensorView Scratch::copy_of(const TensorView& view) {
  const TensorView distinct = without_repeats(view);
  const TensorView packed = like(distinct);
  copy(distinct, packed, *stream_);
  return broadcast(packed, view.shape());
}

void copy(const TensorView& from, const TensorView& to, const Stream& stream) {
  launch_copy(from, to, std::nullopt, stream);
}

void fill(const TensorView& view, std::uint32_t bits, const Stream& stream) {
  // A warp takes a row at a time, so short ones would leave most of it idle.
  const auto [begin, end] = view.addresses();
  const auto bytes = static_cast<std::int64_t>(end - begin);
  if (view.size() > 0 && bytes == bytes_of(view.dtype(), view.size())) {
    const DType type = bits == 0 && (begin | end) % 8 == 0 ? u64 : view.dtype();
    const TensorView line(std::bit_cast<void*>(begin), type,
                          {type == u64 ? bytes / 8 : view.size()});
    return launch_copy(line, line, bits, stream);
  }
  launch_copy(view, view, bits, stream);
}

std::vector<std::function<Kernel()>> staging_variants(Target target) {
  std::vector<std::function<Kernel()>> variants;
  variants.emplace_back([=] { return copy_kernel({target, u16, 4, true}); });
  variants.emplace_back([=] { return copy_kernel({target, u64, 1, true}); });
  for (const DType bits : {u16, u32}) {
    for (int rank = 1; rank <= Dims::max_rank; ++rank) {
      variants.emplace_back([=] { return copy_kernel({target, bits, rank, false}); });
    }
  }
  return variants;
}

}  // namespace lanewise::inline LANEWISE_ABI::support
