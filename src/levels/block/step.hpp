#pragma once

// A block kernel's body runs several times. The survey only lists its block-level operations, as
// steps. A plan is made from those. The body then runs in the threads that fetch tiles ahead, and
// in those that compute.

#include <lanewise/levels/block.hpp>

#include <optional>
#include <string>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::levels {

/// Each has a row in rules.cpp.
enum class Kind : std::uint8_t {
  /// Depends only on positions and scalars, so it is made afresh in whatever layout is wanted.
  pattern,
  elementwise,
  reduce,
  scan,
  sort,
  /// A further result of the step that is its input.
  member,
  transpose,
  unsqueeze,
  /// What lies outside its input can be anything.
  slice,
  concatenate,
  reshape,
  /// Its input, if any, is a mask.
  load,
  /// Its inputs are the value and perhaps a mask. It may be atomic, as may a scatter.
  store,
  gather,
  scatter,
  /// Its inputs are A, B, and perhaps what to add.
  dot,
  /// A dot that the plan has moved to the addition that uses it.
  moved_dot,
  /// The computing threads have no use for it.
  unused,
  variable,
  read,
  /// Its inputs are the value and the variable.
  write,
  to_tile,
  from_tile,
  count,
};

/// What a step does to global memory.
struct Access {
  enum class Mode : std::uint8_t { read, write, update };

  int argument;
  Mode mode;
  /// Of the step's tile, or -1.
  int contiguous_axis = -1;
  int vector = 1;
  /// Why the vector is not as wide as it could be, and what to change.
  std::string narrowed_by{};

  /// Its origin is a multiple of its shape.
  bool is_whole_tile = false;

  // For a read that could be fetched ahead.
  bool suits_tma = false;
  bool suits_cp_async = false;
  /// Its fill is not the zero that those two give.
  bool refills = false;
  /// Threads that run ahead can tell where it is.
  bool is_foreseeable = false;
  /// Every block of the cluster makes the same ones.
  bool is_cluster_wide = false;
};

struct Step {
  Kind kind;
  Shape shape;
  DType type = f32;
  /// Earlier steps, by number. Those of an elementwise step have its rank.
  std::vector<int> inputs{};
  int axis = 0;
  /// An elementwise sum of two Blocks, or an atomic one.
  bool is_addition = false;
  /// One that the author named.
  std::optional<TileLayout> layout{};
  std::optional<Access> access{};
  /// Of a slice.
  std::int64_t start = 0;

  detail::ir::Location location{};
  /// It has a Replay, so it has no effects.
  bool is_replayable = false;
  /// An `item` that the fetching threads need.
  bool is_posted = false;
  detail::ir::RegionId region = 0;
  bool in_loop = false;
  /// It follows its loop's condition.
  bool is_past_exit = false;
  /// Of the innermost pipelined loop around it, or 0.
  int stages = 0;
};

/// What a launch's tensor allows.
struct TensorFacts {
  DType type;
  int rank;
  /// Or -1.
  int contiguous_axis;
  int vector;
  /// The contiguous extent is no multiple of that.
  bool is_ragged;
  bool suits_tma;
  /// It is large, and TMA would read its rows across cache lines.
  bool straddles_lines;
  bool is_long;
  /// Each element's offset fits an i32.
  bool is_compact;
  /// The same for arguments that may overlap.
  int storage;
  /// Among the body's parameters.
  int place;
  /// The kernel may write its storage. A survey finds this.
  bool is_written = false;
  /// One step alone touches its storage. A survey finds this too.
  bool has_one_user = false;

  bool operator==(const TensorFacts&) const = default;
};

/// Steps, and what is planned for them, are looked up by their numbers.
template <class T>
class ByStep : public std::vector<T> {
 public:
  using std::vector<T>::vector;
  [[nodiscard]] int count() const { return static_cast<int>(this->size()); }
  T& operator[](int step) { return this->at(static_cast<std::size_t>(step)); }
  const T& operator[](int step) const { return this->at(static_cast<std::size_t>(step)); }
};

using Steps = ByStep<Step>;

/// The steps that take each one as an input, in order.
inline ByStep<std::vector<int>> users_of(const Steps& steps) {
  ByStep<std::vector<int>> users(steps.size());
  for (int i = 0; i < steps.count(); ++i) {
    for (const int input : steps[i].inputs) {
      if (users[input].empty() || users[input].back() != i) users[input].push_back(i);
    }
  }
  return users;
}

/// Drops the steps that have no effects and lead to none.
inline void drop_unused(Steps& steps) {
  ByStep<std::uint8_t> is_used(steps.size());
  for (int i = steps.count(); i-- > 0;) {
    Step& step = steps[i];
    if (step.is_replayable && is_used[i] == 0) {
      step.kind = Kind::unused;
      step.inputs.clear();
      step.access.reset();
    }
    for (const int input : step.inputs) is_used[input] = 1;
  }
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
