#pragma once

// A random program for the block or the tensor level, as data: to interpret on the host, to trace,
// to shrink and to print.

#include <lanewise/levels/arithmetic.hpp>
#include <lanewise/runtime/row_tuning.hpp>

#include <optional>
#include <string>
#include <vector>

namespace lanewise::test::differential {

using detail::Elementwise;
using Shape = std::vector<std::int64_t>;
using Id = std::size_t;

struct Memory {
  DType type;
  std::vector<double> values;
};

/// An argument. Several can lie in one Memory.
struct View {
  Id memory;
  Shape shape;
  Shape strides;
  std::int64_t offset = 0;
  /// Every block reads the same elements.
  bool is_common = false;
};

/// An earlier statement's result, or else a host number.
struct Input {
  std::optional<Id> id;
  double number = 0;
};

/// `constant + step * (scalar & 3)`, or with no step `constant + scalar`.
struct Index {
  std::int64_t constant = 0;
  std::optional<Id> scalar{};
  std::int64_t step = 0;
};

/// Nothing that switches on this has a default, so an addition does not compile until it is
/// handled.
// clang-format off
enum class Verb : std::uint8_t {
  elementwise, convert, sum, mean, max, min, dot,
  /// A `map` that asserts that the element is positive, and divides 1000 by it.
  checked_map,
  /// A `map` of three integers to `a * b + c`.
  map_three,
  /// Of its input, with the statement's number as the seed.
  random,
  argmax, argmin, cumsum, running_max,
  /// A scan of a pair: h = a h + b, in integers.
  recurrence,
  /// A top k, if the shape is shorter than the input's.
  sort_values, sort_indices,
  transpose, slice, reshape, concatenate,
  // Only at the tensor level.
  sum_rows, take, input, positions, output,
  // Only at the block level. A scalar has no axes.
  full, arange, unsqueeze, reduce_by_xor, through_tile, item,
  /// A `map` that reads the argument at the element, unchecked.
  look_up,
  load, store, gather, scatter, add, add_at, load_scalar, store_scalar, add_scalar,
  variable, read, assign, loop, branch,
};
// clang-format on

struct Statement {
  Verb verb;
  /// Of the result, or of the window that it writes.
  DType type = f32;
  Shape shape{};
  /// For a scatter, the coordinates and then the value; for a store, the value and perhaps a mask;
  /// for a load, perhaps a mask.
  std::vector<Input> inputs{};
  /// Also that of an atomic.
  Elementwise function{};
  Id view = 0;
  std::vector<Index> origin{};
  /// An axis; or a loop's stages, with 0 for none.
  int axis = 0;
  /// A fill, or a loop's count if it has no input.
  double number = 0;
  /// A slice's; a transpose's other axis; or if not 0, what a loop adds to a Var that is its
  /// counter.
  std::int64_t start = 0;
  /// A backward scan, or a descending sort.
  bool is_reversed = false;
  /// Where a window's view is clipped, along `axis`.
  std::optional<Index> length{};
  std::vector<Statement> body{};
  std::vector<Statement> otherwise{};
  /// A loop's is that of its counter.
  Id id = 0;
};

enum class Level : std::uint8_t { block, tensor };

struct Program {
  Level level;
  std::vector<Memory> memories{};
  std::vector<View> views{};
  std::vector<Statement> body{};
  /// With more than one, each takes its own place along a first axis that `views` leave out. Its
  /// stride is a share of the Memory.
  std::int64_t blocks = 1;
  std::optional<int> threads{};
  int cluster = 1;
  std::optional<RowTuning> tuning{};
};

inline constexpr std::size_t block_arguments = 12;
inline constexpr std::size_t tensor_inputs = 5;

Program random_block_program(std::uint64_t seed);
Program random_tensor_program(std::uint64_t seed);

std::string to_string(const Program& program);

/// The least program found for which `fails` still holds.
Program shrunk(Program program, const std::function<bool(const Program&)>& fails);

}  // namespace lanewise::test::differential
