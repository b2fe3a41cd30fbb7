#pragma once

// Refusing a call before anything is launched.

#include <lanewise/error.hpp>
#include <lanewise/runtime/tensor_view.hpp>

#include <fmt/core.h>

#include <initializer_list>
#include <optional>
#include <string_view>
#include <utility>

namespace lanewise::inline LANEWISE_ABI::support {

struct Named {
  std::string_view name;
  const TensorView& view;
};

/// One that may be left out.
struct MaybeNamed {
  MaybeNamed(std::string_view own, const TensorView& given) : name(own), view(&given) {}
  MaybeNamed(std::string_view own, const std::optional<TensorView>& given)
      : name(own), view(given ? &*given : nullptr) {}

  std::string_view name;
  const TensorView* view;
};

/// Leaves room to count past the last tile in 32 bits.
inline constexpr std::int64_t most_extent = (std::int64_t{1} << 31) - 1024;

/// By NumPy's rule.
bool can_broadcast(const Dims& from, const Dims& to);
/// The view repeated to fill `shape`, which that rule must allow.
TensorView broadcast(const TensorView& view, const Dims& shape);
/// The view with leading axes of extent 1, up to this rank.
TensorView padded_to(TensorView view, std::size_t rank);

inline bool is_row_major(const TensorView& view) {
  return view.strides() == TensorView(nullptr, view.dtype(), view.shape()).strides();
}
/// Of a row-major view.
inline TensorView as_line(const TensorView& view) {
  return {view.data(), view.dtype(), {view.size()}};
}

/// False if the two lie apart, or are different columns of rows with a common pitch.
bool may_overlap(const TensorView& a, const TensorView& b);

class Checks {
 public:
  constexpr explicit Checks(std::string_view op) : op_(op) {}

  template <class... Values>
  [[noreturn]] void refuse(fmt::format_string<Values...> rule, Values&&... values) const {
    throw Error(ErrorKind::argument,
                fmt::format("{}: {}", op_, fmt::format(rule, std::forward<Values>(values)...)));
  }

  void rank(Named tensor, int rank, std::string_view axes) const;
  void shape(Named tensor, const Dims& shape, std::string_view axes) const;
  void half_type(DType dtype) const;
  /// f32, f16 or bf16. Any other float must be admitted by name.
  void float_type(Named tensor) const;
  void same_type(Named tensor, Named other) const;
  /// By NumPy's rule.
  void broadcasts(Named tensor, Named to) const;
  /// No element of the output is any other of its elements.
  void writable(Named output) const;
  void apart(Named output, Named input) const;
  /// For an input of which each element is read before the same one of the output is written.
  void same_or_apart(Named output, Named input) const;

  // These pass over what is left out.

  /// Each is f32, f16 or bf16, of this shape.
  void floats(std::initializer_list<MaybeNamed> tensors, const Dims& shape,
              std::string_view axes) const;
  /// A float of its tensor's shape, which must be given too.
  void gradient(MaybeNamed gradient, MaybeNamed of) const;
  /// The same where a GEMM writes it, so in its tensor's type or f32.
  void product_gradient(MaybeNamed gradient, Named of) const;
  /// Each output is writable and overlaps nothing, except that it may be one of `replaceable`.
  void outputs(std::initializer_list<MaybeNamed> outputs, std::initializer_list<MaybeNamed> inputs,
               std::initializer_list<MaybeNamed> replaceable = {}) const;

 private:
  std::string_view op_;
};

}  // namespace lanewise::inline LANEWISE_ABI::support
