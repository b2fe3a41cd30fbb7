#pragma once

// A block kernel's body runs several times. The survey only lists its block-level operations, as
// steps. A plan is made from those. The body then runs in one thread that fetches tiles by TMA, and
// in the threads that compute.

#include <lanewise/levels/block.hpp>

#include <optional>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::levels {

/// Each has a row in rules.cpp.
enum class Kind : std::uint8_t {
  /// Depends only on positions and scalars, so it is made afresh in whatever layout is wanted.
  pattern,
  elementwise,
  reduce,
  transpose,
  unsqueeze,
  load,
  store,
  gather,
  /// Also a store under a mask, and an atomic addition.
  scatter,
  /// Its inputs are A, B, and perhaps what to add.
  dot,
  /// A dot that the plan has moved to the addition that uses it.
  moved_dot,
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
  enum class Mode : std::uint8_t { read, write, add };

  int argument;
  Mode mode;
  /// Of the step's tile, or -1.
  int contiguous_axis = -1;
  int vector = 1;
  bool suits_tma = false;
  /// A load whose fill is not the zero that TMA gives.
  bool refills = false;
};

struct Step {
  Kind kind;
  Shape shape;
  DType type = f32;
  /// Earlier steps, by number. Those of an elementwise step have its rank.
  std::vector<int> inputs{};
  int axis = 0;
  bool is_addition = false;
  /// One that the author named.
  std::optional<TileLayout> layout{};
  std::optional<Access> access{};

  detail::ir::RegionId region = 0;
  bool in_loop = false;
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
  bool suits_tma;
  bool is_long;
  /// The same for arguments that may overlap.
  int storage;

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

}  // namespace lanewise::inline LANEWISE_ABI::levels
