#pragma once

// A view that a fast kernel cannot take goes through an aligned copy in the call's workspace.

#include "support/allocate_workspace.hpp"
#include "support/checks.hpp"

#include <lanewise/ops/workspace.hpp>
#include <lanewise/runtime/buffer.hpp>

#include <cstddef>
#include <functional>
#include <optional>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::support {

/// Whether TMA can read the view with `axis` innermost.
bool tma_can_load(const TensorView& view, int axis = -1);
bool tma_can_store(const TensorView& view);

/// With one element along each axis but the last on which it repeats.
TensorView without_repeats(TensorView view);

/// Of what `Scratch::like` gives for this view, with the padding of its rows.
Dims padded_shape(const TensorView& view);

/// Hands out the caller's workspace, or else memory from the stream's pool.
class Scratch {
 public:
  /// What `like` and `copy_of` take for this view.
  static std::size_t bytes_for(const TensorView& view);

  /// Refuses a workspace that is too small or misaligned, or that overlaps a tensor.
  Scratch(const Checks& checks, const Stream& stream, const std::optional<Workspace>& workspace,
          std::size_t bytes, std::initializer_list<Named> tensors);

  void require_apart(Named tensor) const;

  /// Uninitialised and row-major, with each row aligned.
  TensorView like(const TensorView& view);
  /// The same, filled in the stream's order. Axes along which the view repeats are not expanded.
  TensorView copy_of(const TensorView& view);

 private:
  const Checks* checks_;
  const Stream* stream_;
  std::optional<TensorView> callers_;
  std::optional<Buffer> pooled_;
  std::byte* next_ = nullptr;
};

/// Scratch for a call that takes no workspace. It comes from the stream's pool.
class Temporaries {
 public:
  /// While this lives, the thread's come from `allocate` instead, if that is set.
  class Source {
   public:
    explicit Source(const AllocateWorkspace& allocate);
    Source(const Source&) = delete;
    Source& operator=(const Source&) = delete;
    ~Source();

   private:
    const AllocateWorkspace* outer_;
  };

  explicit Temporaries(const Stream& stream) : stream_(&stream) {}

  /// Uninitialised and row-major.
  TensorView dense(DType dtype, const Dims& shape);
  /// The same, with each row aligned.
  TensorView aligned(DType dtype, const Dims& shape);

 private:
  const Stream* stream_;
  std::vector<Buffer> buffers_;
};

/// The view, or where there is none, a number to stand for it.
inline LaunchArgument or_number(const std::optional<TensorView>& view, double number) {
  return view ? LaunchArgument(*view) : LaunchArgument(number);
}

/// Between any two views of one shape and element size.
void copy(const TensorView& from, const TensorView& to, const Stream& stream);
/// No element of the view may be any other.
void fill(const TensorView& view, std::uint32_t bits, const Stream& stream);

/// Tracers for the kernels of those two.
std::vector<std::function<Kernel()>> staging_variants(Target target);

}  // namespace lanewise::inline LANEWISE_ABI::support
