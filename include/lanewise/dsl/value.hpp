#pragma once

// Scalars on the device: immutable values, and variables.

#include <lanewise/dsl/tracer.hpp>
#include <lanewise/dtype.hpp>

#include <cmath>
#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {

class Operand;
class Value;
class Var;

namespace detail {

struct Handle {
  std::uint64_t trace = 0;
  ir::ValueId id = 0;
  DType type = i32;
};

inline ir::ValueId checked_id(const Handle& handle) {
  const Tracer& tracer = at();
  if (handle.trace == 0) trace_error("this Value is empty; give it one before using it");
  if (handle.trace != tracer.serial) {
    trace_error("this value belongs to another trace; pass it as a kernel argument instead");
  }
  if (!tracer.is_visible(handle.id)) {
    trace_error(
        "the value made at ", tracer.defined_at(handle.id),
        " is used outside its traced loop or branch; carry it out in a Var declared before");
  }
  return handle.id;
}

template <class Never>
bool unknown_while_tracing() {
  static_assert(!std::is_void_v<Never>,
                "a device value is not known while tracing, so it cannot drive a C++ if, while, "
                "&& or ||; use when(), loop_while(), where(), & or |");
  return false;
}

/// The way from the public handles to the IR and back.
struct Access {
  static Value wrap(ir::ValueId id);
  static ir::ValueId id(const Value& value);
  static ir::ValueId id(const Var& variable);
};

}  // namespace detail

/// An immutable scalar, one per thread.
class Value {
 public:
  Value() = default;
  Value(const Value&) = default;
  /// Reads the variable, here and now.
  Value(const Var& variable, CallSite site = {});
  ~Value() = default;

  /// Rebinds the handle. The deleted form only keeps the compiler from declaring its own, which
  /// could not learn the caller's line.
  Value& operator=(const Operand& other) &;
  Value& operator=(const Value&) && = delete;

  [[nodiscard]] DType dtype() const { return handle_.type; }
  /// Converts. Floats round to nearest even; a float becomes an integer by truncating and
  /// saturating; an integer narrows by wrapping.
  [[nodiscard]] Value to(DType type, CallSite site = {}) const;
  /// The same bits, as another type of the same width.
  [[nodiscard]] Value bitcast(DType type, CallSite site = {}) const;

  template <class Never = void>
  explicit operator bool() const {
    return detail::unknown_while_tracing<Never>();
  }

 private:
  friend detail::Access;
  friend Operand;
  explicit Value(detail::Handle handle) : handle_(handle) {}

  detail::Handle handle_;
  detail::Home home_;
};

/// A scalar that can change on the device, across the iterations of a traced loop or in a branch.
class Var {
 public:
  explicit Var(const Operand& initial);
  Var(DType type, const Operand& initial);
  Var(const Var&) = delete;
  Var(Var&&) = default;
  ~Var() = default;

  Var& operator=(const Operand& value) &;
  Var& operator=(const Var&) && = delete;

  [[nodiscard]] DType dtype() const { return handle_.type; }
  [[nodiscard]] Value get(CallSite site = {}) const { return {*this, site}; }

  template <class Never = void>
  explicit operator bool() const {
    return detail::unknown_while_tracing<Never>();
  }

 private:
  friend detail::Access;
  friend Operand;

  detail::Handle handle_;
};

/// What functions take where they take a scalar: a Value, a Var or a host number. A host number
/// takes the type of whatever it meets, if it fits.
class Operand {
 public:
  Operand(const Value& value, CallSite site = {})
      : kind_(Kind::value), handle_(value.handle_), site_(site) {}
  Operand(const Var& variable, CallSite site = {})
      : kind_(Kind::variable), handle_(variable.handle_), site_(site) {}
  template <std::integral T>
  Operand(T number, CallSite site = {})
      : kind_(Kind::integer),
        handle_{.type = natural_type<T>()},
        bits_(static_cast<std::uint64_t>(number)),
        real_(static_cast<double>(number)),
        site_(site) {}
  template <std::floating_point T>
  Operand(T number, CallSite site = {})
      : kind_(Kind::real), handle_{.type = f32}, real_(static_cast<double>(number)), site_(site) {}

  [[nodiscard]] bool is_host_number() const {
    return kind_ == Kind::integer || kind_ == Kind::real;
  }
  [[nodiscard]] DType dtype() const { return handle_.type; }
  [[nodiscard]] CallSite site() const { return site_; }

  [[nodiscard]] Value value() const { return value(dtype()); }
  /// As a value of `type`. Only host numbers adapt.
  [[nodiscard]] Value value(DType type) const {
    detail::Tracer& tracer = detail::at(site_);
    if (is_host_number()) return detail::Access::wrap(tracer.constant(type, bits_as(type)));
    const detail::ir::ValueId id = detail::checked_id(handle_);
    if (type != dtype()) {
      detail::trace_error("expected ", type, " but got ", dtype(),
                          "; types never convert on their own, so make them agree with .to()");
    }
    if (kind_ == Kind::value) return Value(handle_);
    const detail::ir::ValueId read =
        tracer.emit({.opcode = detail::Opcode::read, .operands = {id}}, {type})[0];
    if (const auto found = tracer.aligned_variables.find(id);
        found != tracer.aligned_variables.end())
      tracer.assume_zero_bits(read, *found->second);
    return detail::Access::wrap(read);
  }

 private:
  friend Value;
  enum class Kind : std::uint8_t { value, variable, integer, real };

  template <class T>
  static constexpr DType natural_type() {
    if constexpr (std::is_same_v<T, bool>) return boolean;
    if constexpr (sizeof(T) == 8) return std::is_signed_v<T> ? i64 : u64;
    return std::is_same_v<T, unsigned> ? u32 : i32;
  }

  [[nodiscard]] detail::ir::Bits bits_as(DType type) const {
    const auto misfit = [&](const char* advice) {
      const std::string number = kind_ == Kind::real ? std::to_string(real_)
                                 : real_ < 0 ? std::to_string(static_cast<std::int64_t>(bits_))
                                             : std::to_string(bits_);
      detail::trace_error("the host number ", number, " is not a value of type ", type, advice);
    };
    if (is_float(type)) {
      const detail::ir::Bits bits = detail::ir::float_bits(type, static_cast<float>(real_));
      if (std::isinf(detail::ir::as_float(type, bits)) && !std::isinf(real_)) misfit("");
      return bits;
    }
    if (kind_ == Kind::real) misfit("; convert the other operand with .to(f32)");
    if (!detail::ir::fits(type, bits_, real_ < 0)) misfit("; convert the other operand with .to()");
    return bits_;
  }

  Kind kind_;
  detail::Handle handle_;
  std::uint64_t bits_ = 0;
  double real_ = 0;
  CallSite site_;
};

/// Several values that travel together, such as a maximum and its position.
using ValueTuple = std::vector<Value>;

/// A host number as a device value of the given type.
inline Value constant(DType type, const Operand& number) { return number.value(type); }

namespace detail {

inline Value Access::wrap(ir::ValueId id) {
  const Tracer& tracer = at();
  return Value(Handle{.trace = tracer.serial, .id = id, .type = tracer.module.type(id)});
}
inline ir::ValueId Access::id(const Value& value) { return checked_id(value.handle_); }
inline ir::ValueId Access::id(const Var& variable) { return checked_id(variable.handle_); }

inline std::vector<ir::ValueId> ids(const std::vector<Value>& values) {
  std::vector<ir::ValueId> result;
  result.reserve(values.size());
  for (const Value& value : values) result.push_back(Access::id(value));
  return result;
}

inline Value pure(Opcode opcode, DType type, const std::vector<Value>& operands,
                  ir::Attribute attribute = 0) {
  return Access::wrap(at().pure(opcode, type, ids(operands), attribute));
}

inline std::vector<Value> emit(Opcode opcode, const std::vector<Value>& operands = {},
                               std::vector<ir::Attribute> attributes = {},
                               const std::vector<DType>& result_types = {}, std::string text = {}) {
  ir::Op op{.opcode = opcode,
            .operands = ids(operands),
            .attributes = std::move(attributes),
            .text = std::move(text)};
  std::vector<Value> results;
  for (const ir::ValueId id : at().emit(std::move(op), result_types)) {
    results.push_back(Access::wrap(id));
  }
  return results;
}

/// An integer's value, if the trace knows it.
inline std::optional<std::int64_t> known(const Value& value) {
  const ir::ValueInfo& info = at().module.values[Access::id(value)];
  if (info.kind != ir::ValueKind::constant) return std::nullopt;
  return ir::as_integer(info.type, info.bits);
}

inline bool is_same(const Value& a, const Value& b) { return Access::id(a) == Access::id(b); }

/// Whether an integer is provably a multiple of a power of two.
inline bool is_multiple(const Value& value, std::int64_t power_of_two) {
  const int zeros = at().zero_bits(Access::id(value));
  return zeros >= 62 || (std::int64_t{1} << zeros) >= power_of_two;
}

// The IR takes 4-bit integers only between a u4 and an i32 below 16.
inline Value from_nibble(const Value& nibble) {
  const Value bits = pure(Opcode::convert, i32, {nibble.bitcast(u4)});
  const Value sign = constant(i32, nibble.dtype() == i4 ? 8 : 0);
  return pure(Opcode::sub, i32, {pure(Opcode::bit_xor, i32, {bits, sign}), sign});
}

inline Value to_nibble(const Value& value, DType type) {
  Value number = value.to(i32);
  if (is_float(value.dtype())) {
    const int least = type == i4 ? -8 : 0;
    number = pure(Opcode::max, i32, {number, constant(i32, least)});
    number = pure(Opcode::min, i32, {number, constant(i32, least + 15)});
  }
  const Value bits = pure(Opcode::bit_and, i32, {number, constant(i32, 15)});
  return pure(Opcode::convert, u4, {bits}).bitcast(type);
}

}  // namespace detail

inline Value::Value(const Var& variable, CallSite site) : Value(Operand(variable, site).value()) {}

inline Value& Value::operator=(const Operand& other) & {
  home_.check_assignment(other.site(), "a Var");
  if (other.kind_ == Operand::Kind::value) {
    handle_ = other.handle_;
  } else {
    const bool keeps_type = other.is_host_number() && handle_.trace != 0;
    handle_ = other.value(keeps_type ? dtype() : other.dtype()).handle_;
  }
  return *this;
}

inline Value Value::to(DType type, CallSite site) const {
  detail::at(site);
  if (type == dtype()) return *this;
  if (is_integer(dtype()) && detail::is_nibble(dtype())) return detail::from_nibble(*this).to(type);
  if (is_integer(type) && detail::is_nibble(type)) return detail::to_nibble(*this, type);
  // The IR converts narrow floats only to and from f32.
  if ((is_narrow_float(dtype()) && type != f32) || (is_narrow_float(type) && dtype() != f32))
    return to(f32).to(type);
  if (type == boolean) {
    return detail::pure(detail::Opcode::ne, boolean, {*this, constant(dtype(), 0)});
  }
  if (dtype() == boolean) {
    return detail::pure(detail::Opcode::select, type,
                        {*this, constant(type, 1), constant(type, 0)});
  }
  return detail::pure(detail::Opcode::convert, type, {*this});
}

inline Value Value::bitcast(DType type, CallSite site) const {
  detail::at(site);
  if (bit_width(type) != bit_width(dtype())) {
    detail::trace_error("cannot bitcast ", dtype(), " to ", type, ": their widths differ");
  }
  return detail::pure(detail::Opcode::bitcast, type, {*this});
}

inline Var::Var(const Operand& initial) : Var(initial.dtype(), initial) {}

inline Var::Var(DType type, const Operand& initial) {
  const detail::ir::ValueId first = detail::Access::id(initial.value(type));
  detail::Tracer& tracer = detail::at();
  const auto results =
      tracer.emit({.opcode = detail::Opcode::variable, .operands = {first}}, {type});
  handle_ = {.trace = tracer.serial, .id = results[0], .type = type};
  const CallSite site = initial.site();
  if (tracer.alignment == nullptr || !is_integer(type) || !detail::is_users_file(site.file)) return;
  const auto declaration = tracer.alignment->zero_bits.emplace(
      std::tuple(site.file, site.line, site.column), tracer.zero_bits(first));
  tracer.aligned_variables[handle_.id] = &declaration.first->second;
  tracer.note_write(handle_.id, first);
}

inline Var& Var::operator=(const Operand& value) & {
  const detail::ir::ValueId stored = detail::Access::id(value.value(dtype()));
  detail::at().emit(
      {.opcode = detail::Opcode::write, .operands = {detail::checked_id(handle_), stored}});
  detail::at().note_write(handle_.id, stored);
  return *this;
}

}  // namespace lanewise::inline LANEWISE_ABI
