#pragma once

// One row for each of an op's tensors and options. C, Python, PyTorch and the tool all read these.

#include <lanewise/runtime/tensor_view.hpp>

#include <dlpack/dlpack.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

namespace lanewise::inline LANEWISE_ABI::api {

/// An argument. The first alternative means that it was left out.
using Given = std::variant<std::monostate, TensorView, bool, std::int64_t, double, std::string>;
/// The same from C, whose tensors have yet to be checked.
using GivenFromC = std::variant<Given, const DLTensor*>;

enum class ParameterKind : std::uint8_t {
  input,
  output,
  flag,
  integer,
  number,
  text,
  /// Python's choice of type for a new output. Elsewhere the output's own type says it.
  output_type,
};

/// For an output's `axes`: those of the input that it is `like`.
inline constexpr std::string_view same_axes = "=";

/// The axis of an input that an axis of an output is as long as, over a divisor and rounded up.
struct AxisSource {
  static AxisSource fixed(std::int64_t extent) {
    return {.parameter = 0, .axis = 0, .extent = extent};
  }

  std::size_t parameter;
  std::size_t axis;
  std::int64_t divisor = 1;
  /// If set, that is all.
  std::optional<std::int64_t> extent{};
  /// It adds up that axis of this many inputs in a row.
  std::size_t inputs = 1;
};

/// Of an output that a call has to make.
struct OutputForm {
  std::array<AxisSource, Dims::max_rank> sources{};
  std::size_t rank = 0;
  /// Unless the caller chooses. With none, it is that of an input.
  std::optional<DType> dtype{};
};

class OpArguments;

struct Parameter {
  std::string_view name;
  ParameterKind kind;
  /// A required parameter is a tensor that the C++ call takes by position. Any other is an option.
  bool is_required = false;
  Given fallback{};

  /// A letter for each axis, after `*` for any leading axes or `?` for a batch axis that may be
  /// missing or 1. An output's extents are those of the first input with each letter.
  std::string_view axes{};
  /// A new output has this type if it is set, and otherwise that of this input, or of the first.
  std::optional<DType> dtype{};
  std::string_view like{};
  /// A new [B,H,S,D] output is [B,S,H,D] in memory if that input is.
  bool keeps_head_order = false;
  /// It has no axes, unless that option is "none".
  std::string_view reduced_by{};
  /// Python warns if this is given but that option is not.
  std::string_view unused_without{};

  /// Changes what `axes` and `dtype` say, to suit the call. It sees the inputs' types and ranks,
  /// but their extents may be stand-ins.
  void (*adjust)(const OpArguments& call, OutputForm& form) = nullptr;

  // These take the op's C++ options struct. An option that only adds to it has no `get`.
  void (*set)(void* options, const Given& given, std::string_view op) = nullptr;
  Given (*get)(const void* options) = nullptr;

  // Its member of the op's C options struct, if it has one.
  std::size_t c_offset = 0;
  std::size_t c_bytes = 0;
  GivenFromC (*from_c)(const void* member) = nullptr;
  bool is_only_for_python = false;

  /// What Python returns.
  [[nodiscard]] bool is_result() const { return kind == ParameterKind::output && is_required; }
  /// An optional output whose type and shape say what it is to receive, so nothing can make it.
  [[nodiscard]] bool is_only_given() const {
    return kind == ParameterKind::output && !is_required && axes.empty();
  }
  [[nodiscard]] bool is_tensor() const {
    return kind == ParameterKind::input || kind == ParameterKind::output;
  }
};

}  // namespace lanewise::inline LANEWISE_ABI::api
