#pragma once

// Branches and loops that run on the device. C++'s own `if` and `for` run while tracing: they
// specialise and unroll.

#include <lanewise/dsl/math.hpp>
#include <lanewise/dsl/value.hpp>

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

namespace lanewise::inline LANEWISE_ABI {
namespace detail {

inline void open_loop() {
  Tracer& tracer = at();
  tracer.open_region();
  ++tracer.open_loops;
}

inline void close_loop() {
  Tracer& tracer = at();
  ir::Op loop{.opcode = Opcode::loop};
  loop.regions.push_back(tracer.close_region());
  --tracer.open_loops;
  tracer.emit(std::move(loop));
}

}  // namespace detail

/// Runs `then` in the threads where the condition holds, and `otherwise` in the rest.
inline void when(const Operand& condition, const std::function<void()>& then,
                 const std::function<void()>& otherwise = {}) {
  detail::ir::Op branch{.opcode = detail::Opcode::branch,
                        .operands = {detail::Access::id(condition.value(boolean))}};
  const detail::ir::Location location = detail::at().location;
  for (const std::function<void()>* body : {&then, &otherwise}) {
    detail::at().open_region();
    if (*body) (*body)();
    branch.regions.push_back(detail::at().close_region());
    detail::at().location = location;
  }
  detail::at().emit(std::move(branch));
}

/// Runs `body` for as long as `condition`, evaluated before each pass, holds.
inline void loop_while(const std::function<Value()>& condition,
                       const std::function<void()>& body = {}, CallSite site = {}) {
  const detail::ir::Location location = detail::at(site).location;
  detail::open_loop();
  detail::emit(detail::Opcode::exit_unless, {Operand(condition()).value(boolean)});
  if (body) body();
  detail::at().location = location;
  detail::close_loop();
}

/// A device loop for a range-based `for`, whose body is traced once. Made by `range`.
template <class Item = Value>
class Loop {
 public:
  using Mapping = std::function<Item(const Value&)>;

  /// Open from `begin()` until the increment. If it is destroyed sooner, the body jumped out.
  class Iterator {
   public:
    explicit Iterator(const Loop& loop)
        : loop_(&loop), tracer_(&detail::at(loop.site_)), location_(tracer_->location) {
      counter_.emplace(loop.begin_);
      detail::open_loop();
      detail::emit(detail::Opcode::exit_unless,
                   {descends() ? *counter_ > loop.end_ : *counter_ < loop.end_});
    }
    Iterator(const Iterator&) = delete;
    Iterator& operator=(const Iterator&) = delete;
    ~Iterator() {
      if (counter_ && !tracer_->abandoned_loop) tracer_->abandoned_loop = location_;
    }

    Item operator*() const {
      const Value index = counter_->get();
      const auto zeros = [&](const Value& v) { return tracer_->zero_bits(detail::Access::id(v)); };
      tracer_->assume_zero_bits(detail::Access::id(index),
                                std::min(zeros(loop_->begin_), zeros(loop_->step_)));
      return loop_->mapping_(index);
    }

    Iterator& operator++() {
      detail::at().location = location_;
      *counter_ = next_index();
      counter_.reset();
      detail::close_loop();
      return *this;
    }

    bool operator!=(std::nullptr_t) const { return counter_.has_value(); }

   private:
    [[nodiscard]] bool descends() const { return detail::known(loop_->step_).value_or(1) < 0; }

    [[nodiscard]] Value next_index() const {
      const Value index = counter_->get();
      const Value& step = loop_->step_;
      if (detail::known(step) == 1 || detail::known(step) == -1) return index + step;
      // A longer step could wrap around past the end.
      const DType distance = bit_width(index.dtype()) == 64 ? u64 : u32;
      const Value left = index.to(distance) - loop_->end_.to(distance);
      const Value stays = descends() ? left > (-step).to(distance) : 0 - left > step.to(distance);
      return where(stays, index + step, loop_->end_);
    }

    const Loop* loop_;
    detail::Tracer* tracer_;
    detail::ir::Location location_;
    std::optional<Var> counter_;
  };

  Loop(const Value& begin, const Value& end, const Value& step, Mapping mapping, CallSite site)
      : begin_(begin), end_(end), step_(step), mapping_(std::move(mapping)), site_(site) {}

  /// The same loop, yielding `function(item)`.
  template <class Function>
  [[nodiscard]] auto map(const Function& function) const {
    const auto both = [first = mapping_, function](const Value& i) { return function(first(i)); };
    return Loop<decltype(both(begin_))>(begin_, end_, step_, both, site_);
  }

  [[nodiscard]] Iterator begin() const { return Iterator(*this); }
  [[nodiscard]] std::nullptr_t end() const { return nullptr; }

 private:
  Value begin_;
  Value end_;
  Value step_;
  Mapping mapping_;
  CallSite site_;
};

/// `for (Value i : range(begin, end, step))`. The step is positive, or a negative constant.
inline Loop<> range(const Operand& begin, const Operand& end, const Operand& step = 1) {
  const std::vector<Value> bounds = detail::same_type({step, begin, end});
  if (!is_integer(bounds[0].dtype()))
    detail::trace_error("a range needs integers, not ", end.dtype());
  if (detail::known(bounds[0]) == 0) detail::trace_error("a range needs a step other than 0");
  return {bounds[1], bounds[2], bounds[0], [](const Value& index) { return index; }, end.site()};
}

inline Loop<> range(const Operand& end) { return range(0, end); }

}  // namespace lanewise::inline LANEWISE_ABI
