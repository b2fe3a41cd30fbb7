#pragma once

// What the two levels' generators share. They write only what the docs allow.

#include "differential/functions.hpp"

#include <random>
#include <set>

namespace lanewise::test::differential {

class Generator {
 public:
  Generator(const Generator&) = delete;
  Generator& operator=(const Generator&) = delete;
  virtual ~Generator() = default;

 protected:
  Generator(Level level, std::uint64_t seed) : program_{level}, random_(seed) {}

  /// What a statement gives.
  struct Result {
    Id id;
    DType type;
    Shape shape;
  };

  std::int64_t below(std::int64_t limit) {
    return static_cast<std::int64_t>(random_() % static_cast<std::uint64_t>(limit));
  }
  bool one_in(std::int64_t odds) { return below(odds) == 0; }
  template <class T>
  T pick(const std::vector<T>& from) {
    return from[static_cast<std::size_t>(below(std::ssize(from)))];
  }
  template <class T>
  T pick(std::initializer_list<T> from) {
    return pick(std::vector(from));
  }
  /// Any that memory can hold.
  DType any_type();
  /// One that the type holds exactly.
  double any_number(DType type);

  enum class Contents : std::uint8_t { any, positive };
  /// In a Memory of its own, with any strides and alignment.
  Id new_view(DType type, const Shape& shape, Contents contents = Contents::any);

  Result add(Statement statement);
  /// Mostly recent and unused ones, of those in sight for which `suits` holds.
  std::optional<Result> earlier(const std::function<bool(const Result&)>& suits);
  Result converted(const Result& x, DType type);
  Result apply(Elementwise function, const std::vector<Input>& inputs, DType type,
               const Shape& shape);
  Result apply_any_function(const Result& first);
  Result reduced(const Result& x, Verb verb, int axis);
  /// A scan, a sort or a best position along the axis, or else a map or random numbers.
  Result along_axis(const Result& x, int axis);
  Result sliced(const Result& x, int axis, std::int64_t start, std::int64_t extent);
  /// With its two parts along the axis in the other order.
  Result rotated(const Result& x, int axis);
  /// To any shape of up to three axes.
  Result reshaped(const Result& x);

  /// Something of this type that broadcasts with the shape.
  virtual Result partner(DType type, const Shape& shape) = 0;
  /// The same, with only positive elements. It must not make padding positive too.
  virtual Result positive(DType type, const Shape& shape) = 0;

  Program program_;
  std::vector<Statement>* body_ = &program_.body;
  std::vector<Result> in_sight_;
  std::set<Id> used_;
  Id next_id_ = 0;

 private:
  std::mt19937_64 random_;
};

/// By NumPy's rule.
std::optional<Shape> broadcast(Shape a, Shape b);

}  // namespace lanewise::test::differential
