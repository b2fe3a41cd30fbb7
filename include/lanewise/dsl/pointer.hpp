#pragma once

// Single elements in memory: loads, stores, atomics and fences.

#include <lanewise/dsl/control.hpp>
#include <lanewise/dsl/math.hpp>
#include <lanewise/dsl/value.hpp>

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {

/// The address of one element, as a tensor's `operator()` gives it.
class Pointer {
 public:
  Pointer(detail::ir::Space space, DType type, const Value& address, int allocation = -1,
          const std::optional<Value>& is_high = {})
      : space_(space), type_(type), address_(address), allocation_(allocation), is_high_(is_high) {}

  [[nodiscard]] DType dtype() const { return type_; }
  /// A u64 for global memory, a u32 for shared; for use in inline PTX.
  [[nodiscard]] const Value& address() const { return address_; }
  /// Emits an op whose first operand is the address, and whose first attribute is the space.
  friend std::vector<Value> emit_access(detail::Opcode opcode, const Pointer& pointer,
                                        std::vector<Value> operands,
                                        std::vector<detail::ir::Attribute> attributes,
                                        const std::vector<DType>& result_types) {
    operands.insert(operands.begin(), pointer.address_);
    attributes.insert(attributes.begin(), pointer.space_);
    std::vector<Value> results =
        detail::emit(opcode, operands, std::move(attributes), result_types);
    detail::at().last_op().allocation = pointer.allocation_;
    return results;
  }

  /// Whether a 4-bit element is the second of its byte.
  friend Value is_high_nibble(const Pointer& pointer) {
    return pointer.is_high_ ? *pointer.is_high_ : constant(boolean, false);
  }

  friend Pointer reinterpreted(const Pointer& pointer, DType type) {
    return {pointer.space_, type, pointer.address_, pointer.allocation_};
  }

 private:
  detail::ir::Space space_;
  DType type_;
  Value address_;
  int allocation_;
  std::optional<Value> is_high_;
};

namespace detail {

/// Of an offset in elements. For 4-bit ones it rounds down.
inline Value offset_in_bytes(const Value& elements, DType type) {
  return is_nibble(type) ? elements >> 1 : elements * byte_width(type);
}

/// `elements`, an i64, after the start of a global tensor.
inline Pointer global_pointer(const Value& base, const Value& elements, DType type) {
  return {ir::Space::global, type, base + offset_in_bytes(elements, type).bitcast(u64), -1,
          is_nibble(type) ? std::optional((elements & 1) != 0) : std::nullopt};
}

/// Elements narrower than 32 bits, packed into as few words as hold them.
inline std::vector<Value> packed(std::span<const Value> elements) {
  const int width = bit_width(elements[0].dtype());
  if (width >= 32 || elements.size() == 1) return {elements.begin(), elements.end()};
  std::vector<Value> pairs;
  for (std::size_t i = 0; i < elements.size(); i += 2)
    pairs.push_back(pure(Opcode::pack, unsigned_type(2 * width), {elements[i], elements[i + 1]}));
  return packed(pairs);
}

/// The same as u32s, for elements that fill some.
inline std::vector<Value> packed_words(std::span<const Value> elements) {
  std::vector<Value> words;
  for (const Value& word : packed(elements)) words.push_back(word.bitcast(u32));
  return words;
}

inline std::vector<Value> unpacked(const std::vector<Value>& words, DType type) {
  if (words[0].dtype() == type) return words;
  const int half = bit_width(words[0].dtype()) / 2;
  std::vector<Value> parts;
  for (const Value& word : words) {
    if (half < bit_width(type)) {
      parts.push_back(word.bitcast(type));
      continue;
    }
    for (const int high : {0, 1}) {
      parts.push_back(
          pure(Opcode::unpack, half == bit_width(type) ? type : unsigned_type(half), {word}, high));
    }
  }
  return unpacked(parts, type);
}

/// One access of `count` consecutive elements, aligned to its whole size.
inline std::vector<Value> load_vector(const Pointer& from, int count, const Value& mask,
                                      const Value& fill) {
  if (count == 1 && is_nibble(from.dtype())) {
    const std::vector<Value> both = load_vector(from, 2, mask, fill);
    return {where(is_high_nibble(from), both[1], both[0])};
  }
  const std::vector<Value> fills = packed(std::vector(static_cast<std::size_t>(count), fill));
  std::vector<Value> operands{mask};
  for (const Value& word : fills) operands.push_back(word);
  const std::vector<DType> types(fills.size(), fills[0].dtype());
  return unpacked(emit_access(Opcode::load, from, operands, {}, types), from.dtype());
}

inline void store_vector(const Pointer& to, std::span<const Value> elements, const Value& mask) {
  if (elements.size() == 1 && is_nibble(to.dtype())) {
    emit_access(Opcode::store_nibble, to, {mask, is_high_nibble(to), elements[0].bitcast(u4)}, {},
                {});
    return;
  }
  std::vector<Value> operands{mask};
  for (const Value& word : packed(elements)) operands.push_back(word);
  emit_access(Opcode::store, to, operands, {}, {});
}

inline void require_scope(Scope scope) {
  if (scope == Scope::cluster && at().module.target == Target::sm_80) {
    trace_error("Scope::cluster does not exist on sm_80; it needs sm_90a or later");
  }
}

}  // namespace detail

/// The element, or `fill` in the threads whose mask is false; those touch no memory.
inline Value load(const Pointer& from, const Operand& mask = true, const Operand& fill = 0,
                  CallSite site = {}) {
  detail::at(site);
  return detail::load_vector(from, 1, mask.value(boolean), fill.value(from.dtype()))[0];
}

inline void store(const Pointer& to, const Operand& value, const Operand& mask = true) {
  const std::vector<Value> element{value.value(to.dtype())};
  detail::store_vector(to, element, mask.value(boolean));
}

/// Orders this thread's earlier accesses before its later ones, as seen from `scope`.
inline void fence(Scope scope, CallSite site = {}) {
  detail::at(site);
  detail::require_scope(scope);
  detail::emit(detail::Opcode::fence, {}, {scope});
}

/// Atomics on 32- and 64-bit integers; also add, min and max on f32, f16 and bf16, and load, store
/// and exchange on f32. Those that modify return the old value.
namespace atomic {

struct Options {
  MemoryOrder order = MemoryOrder::relaxed;
  Scope scope = Scope::device;
};

}  // namespace atomic

namespace detail {

inline Value emit_atomic(ir::AtomicOperation operation, const Pointer& target,
                         const std::vector<Value>& operands, atomic::Options options) {
  const std::vector<Value> results =
      emit_access(Opcode::atomic, target, operands, {operation, options.order, options.scope},
                  std::vector(operation == ir::AtomicOperation::store ? 0 : 1, target.dtype()));
  return results.empty() ? Value() : results[0];
}

/// The text of a loop that repeats an atomic, but waits for no one.
inline constexpr const char* lock_free_loop = "lock-free";

/// An add, min or max that has no instruction. If it is relaxed and changes nothing, it only reads.
inline Value by_compare_exchange(ir::AtomicOperation operation, const Pointer& target,
                                 const Value& operand, atomic::Options options) {
  using ir::AtomicOperation;
  const DType type = target.dtype();
  const Pointer bits = reinterpreted(target, bits_type(type));
  Var seen(emit_atomic(AtomicOperation::load, bits, {}, {.scope = options.scope}));
  loop_while([&] {
    const Value old = seen;
    const Value held = old.bitcast(type);
    const Value wanted = (operation == AtomicOperation::add   ? held + operand
                          : operation == AtomicOperation::min ? min(held, operand)
                                                              : max(held, operand))
                             .bitcast(bits.dtype());
    when((wanted != old) | (options.order != MemoryOrder::relaxed), [&] {
      seen = emit_atomic(AtomicOperation::compare_exchange, bits, {old, wanted}, options);
    });
    return seen != old;
  });
  at().last_op().text = lock_free_loop;
  return seen.get().bitcast(type);
}

inline bool is_arithmetic(ir::AtomicOperation operation) {
  using enum ir::AtomicOperation;
  return operation == add || operation == min || operation == max;
}

inline void require_atomic(ir::AtomicOperation operation, DType type) {
  using enum ir::AtomicOperation;
  const bool only_moves = operation == load || operation == store || operation == exchange;
  const bool is_defined = is_half(type) ? is_arithmetic(operation)
                          : type == f32 ? is_arithmetic(operation) || only_moves
                                        : is_integer(type) && bit_width(type) >= 32;
  if (!is_defined) {
    trace_error("atomic ", ir::attribute_text("operation", ir::Attribute(operation).value),
                " is not defined for ", type);
  }
}

inline Value atomic_op(ir::AtomicOperation operation, const Pointer& target,
                       const std::vector<Operand>& values, atomic::Options options) {
  using enum ir::AtomicOperation;
  const DType type = target.dtype();
  std::vector<Value> operands;
  operands.reserve(values.size());
  for (const Operand& value : values) operands.push_back(value.value(type));
  require_atomic(operation, type);
  const MemoryOrder one_way = operation == load ? MemoryOrder::acquire : MemoryOrder::release;
  if ((operation == load || operation == store) && options.order != MemoryOrder::relaxed &&
      options.order != one_way) {
    trace_error("an atomic ",
                operation == load ? "load is relaxed or acquire" : "store is relaxed or release");
  }
  require_scope(options.scope);
  if (is_half(type) || (type == f32 && (operation == min || operation == max)))
    return by_compare_exchange(operation, target, operands[0], options);
  return emit_atomic(operation, target, operands, options);
}

}  // namespace detail

namespace atomic {

inline Value load(const Pointer& from, Options options = {}, CallSite site = {}) {
  detail::at(site);
  return detail::atomic_op(detail::ir::AtomicOperation::load, from, {}, options);
}

// clang-format off
inline void store(const Pointer& to, const Operand& value, Options options = {}) { detail::atomic_op(detail::ir::AtomicOperation::store, to, {value}, options); }
inline Value add(const Pointer& to, const Operand& value, Options options = {}) { return detail::atomic_op(detail::ir::AtomicOperation::add, to, {value}, options); }
inline Value min(const Pointer& to, const Operand& value, Options options = {}) { return detail::atomic_op(detail::ir::AtomicOperation::min, to, {value}, options); }
inline Value max(const Pointer& to, const Operand& value, Options options = {}) { return detail::atomic_op(detail::ir::AtomicOperation::max, to, {value}, options); }
inline Value bit_and(const Pointer& to, const Operand& value, Options options = {}) { return detail::atomic_op(detail::ir::AtomicOperation::bit_and, to, {value}, options); }
inline Value bit_or(const Pointer& to, const Operand& value, Options options = {}) { return detail::atomic_op(detail::ir::AtomicOperation::bit_or, to, {value}, options); }
inline Value bit_xor(const Pointer& to, const Operand& value, Options options = {}) { return detail::atomic_op(detail::ir::AtomicOperation::bit_xor, to, {value}, options); }
inline Value exchange(const Pointer& to, const Operand& value, Options options = {}) { return detail::atomic_op(detail::ir::AtomicOperation::exchange, to, {value}, options); }
// clang-format on

inline Value compare_exchange(const Pointer& to, const Operand& expected, const Operand& desired,
                              Options options = {}) {
  return detail::atomic_op(detail::ir::AtomicOperation::compare_exchange, to, {expected, desired},
                           options);
}

}  // namespace atomic
}  // namespace lanewise::inline LANEWISE_ABI
