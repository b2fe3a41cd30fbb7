#pragma once

// Appends ops to a module, folding constants and sharing equal pure ops as it goes.

#include <lanewise/error.hpp>
#include <lanewise/ir/evaluate.hpp>
#include <lanewise/ir/module.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::detail::ir {

using RegionId = std::uint32_t;

/// Far past what an assembler finishes in minutes, and short of what exhausts memory or the stack.
inline constexpr std::size_t most_operations = 1'000'000;
inline constexpr std::size_t deepest_nesting = 100;

class Builder {
 public:
  Module module;
  Location location;

  Builder() { open_region(); }

  ValueId constant(DType type, Bits bits) {
    bits = truncated(type, bits);
    const Expression key{.opcode = Opcode::count, .type = type, .attribute = bits};
    if (const auto found = numbered_.find(key); found != numbered_.end()) return found->second;
    const ValueId id = new_value({.type = type, .kind = ValueKind::constant, .bits = bits});
    facts_[id] = {.region = 0, .zero_bits = std::countr_zero(bits)};
    return numbered_[key] = id;
  }

  /// A pure op, or an existing value that equals it.
  ValueId pure(Opcode opcode, DType type, std::vector<ValueId> operands, Attribute attribute = 0) {
    if (is_commutative(opcode) && module.is_constant(operands[0])) {
      std::swap(operands[0], operands[1]);
    }
    Expression key{.opcode = opcode, .type = type, .attribute = static_cast<Bits>(attribute.value)};
    std::ranges::copy(operands, key.operands.begin());
    if (row(opcode).family == Family::math) {
      if (const auto folded = fold(key, operands.size())) return *folded;
      if (const auto simpler = simplify(key)) return *simpler;
    }
    const auto found = numbered_.find(key);
    if (found != numbered_.end() && is_visible(found->second)) return found->second;

    Op op{.opcode = opcode, .operands = std::move(operands)};
    if (!row(opcode).attributes.empty()) op.attributes = {attribute};
    const ValueId id = emit(std::move(op), {type})[0];
    facts_[id].definition = key;
    facts_[id].zero_bits = is_integer(type) ? derived_zero_bits(key) : 0;
    return numbered_[key] = id;
  }

  /// Appends any op, and returns its results.
  std::vector<ValueId> emit(Op op, const std::vector<DType>& result_types = {}) {
    const ValueKind kind = op.opcode == Opcode::variable ? ValueKind::variable : ValueKind::result;
    for (const DType type : result_types) op.results.push_back(new_value({type, kind}));
    op.location = location;
    count_operation();
    return open_.back().second.emplace_back(std::move(op)).results;
  }

  Region& current_ops() { return open_.back().second; }
  Op& last_op() { return current_ops().back(); }

  /// Has `emit_ops` append to an open region, ahead of whatever is still open within it.
  void in_region(RegionId outer, const std::function<void()>& emit_ops) {
    const auto inside = std::ranges::find(open_, outer, &std::pair<RegionId, Region>::first) + 1;
    std::vector nested(std::make_move_iterator(inside), std::make_move_iterator(open_.end()));
    open_.erase(inside, open_.end());
    for (const auto& region : nested) is_open_[region.first] = 0;
    emit_ops();
    for (auto& region : nested) {
      is_open_[region.first] = 1;
      open_.push_back(std::move(region));
    }
  }
  void at_top_level(const std::function<void()>& emit_ops) { in_region(0, emit_ops); }

  void open_region() {
    if (depth() > deepest_nesting) {
      fail(ErrorKind::trace, location, ": loops and branches are nested more than ",
           deepest_nesting, " deep");
    }
    open_.emplace_back(static_cast<RegionId>(is_open_.size()), Region());
    is_open_.push_back(1);
  }

  Region close_region() {
    Region region = std::move(open_.back().second);
    is_open_[open_.back().first] = 0;
    open_.pop_back();
    return region;
  }

  [[nodiscard]] RegionId current_region() const { return open_.back().first; }
  [[nodiscard]] std::size_t depth() const { return open_.size(); }
  [[nodiscard]] bool is_open(RegionId region) const { return is_open_[region] != 0; }
  [[nodiscard]] bool is_visible(ValueId value) const { return is_open(facts_[value].region); }
  [[nodiscard]] Location defined_at(ValueId value) const { return facts_[value].location; }

  /// Whether the current region has any op so far, other than barrier set-up, that may touch
  /// memory.
  [[nodiscard]] bool has_accessed_memory() const {
    bool found = false;
    for_each_op(open_.back().second, [&](const Op& op) {
      const Family family = row(op.opcode).family;
      found = found || family == Family::memory || family >= Family::tma ||
              op.opcode == Opcode::store_async;
    });
    return found;
  }

  /// How many low bits of an integer are known to be zero. Vector widths follow from this.
  [[nodiscard]] int zero_bits(ValueId value) const { return facts_[value].zero_bits; }
  void assume_zero_bits(ValueId value, int bits) {
    facts_[value].zero_bits = std::max(facts_[value].zero_bits, bits);
  }

  /// Its two factors, if a multiplication made it.
  [[nodiscard]] std::optional<std::array<ValueId, 2>> factors_of(ValueId value) const {
    const Expression& made = facts_[value].definition;
    if (made.opcode != Opcode::mul) return std::nullopt;
    return std::array{made.operands[0], made.operands[1]};
  }

  struct Split {
    ValueId multiple;
    Bits rest;
    bool operator==(const Split&) const = default;
  };

  /// An integer as a multiple of 2^bits plus a smaller constant, if its sums show that it is one.
  /// Neighbours that are computed alike get the same multiple.
  std::optional<Split> split_low_bits(ValueId value, int bits, int depth = 12) {
    const DType type = module.type(value);
    const Bits low = (Bits{1} << bits) - 1;
    const Bits known = module.values[value].bits;
    if (module.is_constant(value)) return Split{constant(type, known & ~low), known & low};
    if (zero_bits(value) >= bits) return Split{value, 0};
    const Expression made = facts_[value].definition;
    const bool adds = made.opcode == Opcode::add || made.opcode == Opcode::sub;
    const bool casts = made.opcode == Opcode::convert || made.opcode == Opcode::bitcast;
    if (depth == 0 || (!adds && !casts) || !is_integer(module.type(made.operands[0])))
      return std::nullopt;
    const std::optional<Split> a = split_low_bits(made.operands[0], bits, depth - 1);
    if (!a) return std::nullopt;
    if (casts) return Split{pure(made.opcode, type, {a->multiple}), a->rest};
    const std::optional<Split> b = split_low_bits(made.operands[1], bits, depth - 1);
    if (!b) return std::nullopt;
    const Bits rest = made.opcode == Opcode::add ? a->rest + b->rest : a->rest - b->rest;
    const ValueId sum = pure(made.opcode, type, {a->multiple, b->multiple});
    return Split{pure(Opcode::add, type, {sum, constant(type, rest & ~low)}), rest & low};
  }

 private:
  struct Expression {
    Opcode opcode = Opcode::count;
    DType type = boolean;
    std::array<ValueId, 3> operands{};
    Bits attribute = 0;
    bool operator==(const Expression&) const = default;
  };

  struct ExpressionHash {
    std::size_t operator()(const Expression& key) const {
      std::size_t hash = key.attribute * 256 + static_cast<std::size_t>(key.opcode);
      for (const ValueId operand : key.operands) hash = hash * 1000003 + operand;
      return hash;
    }
  };

  struct Facts {
    RegionId region = 0;
    int zero_bits = 0;
    Expression definition{};
    Location location{};
  };

  static bool is_commutative(Opcode opcode) {
    return opcode == Opcode::add || opcode == Opcode::mul || opcode == Opcode::bit_and ||
           opcode == Opcode::bit_or || opcode == Opcode::bit_xor;
  }

  void count_operation() {
    if (++operations_ > most_operations) {
      fail(ErrorKind::trace, location, ": the kernel has more than ", most_operations,
           " operations and constants; a C++ loop unrolls, so use range() or smaller tiles");
    }
  }

  ValueId new_value(ValueInfo info) {
    if (info.kind == ValueKind::constant) count_operation();
    module.values.push_back(info);
    facts_.push_back({.region = current_region(), .location = location});
    return static_cast<ValueId>(facts_.size() - 1);
  }

  [[nodiscard]] bool equals(ValueId value, Bits bits) const {
    return module.is_constant(value) && module.values[value].bits == bits;
  }

  std::optional<ValueId> fold(const Expression& key, std::size_t operand_count) {
    std::array<Bits, 3> bits{};
    for (std::size_t i = 0; i < operand_count; ++i) {
      if (!module.is_constant(key.operands[i])) return std::nullopt;
      bits[i] = module.values[key.operands[i]].bits;
    }
    const auto result = evaluate(key.opcode, module.type(key.operands[0]), key.type,
                                 static_cast<std::int64_t>(key.attribute), bits);
    return result ? std::optional(constant(key.type, *result)) : std::nullopt;
  }

  std::optional<ValueId> simplify(const Expression& key) {
    const auto [a, b, c] = key.operands;
    const Expression source = facts_[a].definition;
    switch (key.opcode) {
      case Opcode::select:
        if (module.is_constant(a)) return equals(a, 0) ? c : b;
        return b == c ? std::optional(b) : std::nullopt;
      case Opcode::bitcast:
        if (module.type(a) == key.type) return a;
        if (source.opcode != Opcode::bitcast) return std::nullopt;
        return pure(Opcode::bitcast, key.type, {source.operands[0]});
      case Opcode::convert:
        if (module.type(a) == key.type) return a;
        return simplify_conversion(source, key.type);
      case Opcode::pack:
        return simplify_pack(source, facts_[b].definition, key.type);
      default:
        break;
    }
    return is_float(key.type) ? std::nullopt : simplify_integer(key);
  }

  // These take expressions by value: emitting an op moves the facts.
  std::optional<ValueId> simplify_conversion(Expression source, DType to) {
    const ValueId inner = source.operands[0];
    if (source.opcode == Opcode::unpack && to == f32) {
      if (source.type == bf16) return widen_packed_bf16(inner, source.attribute != 0);
      if (!converts_in_pairs(source.type)) return std::nullopt;
      const ValueId halves = pure(Opcode::widen_pair, u32, {inner}, source.type);
      return pure(Opcode::convert, f32, {pure(Opcode::unpack, f16, {halves}, source.attribute)});
    }
    // Other halves could hold a NaN that the round trip changes.
    const Expression half = facts_[inner].definition;
    const bool returns_to_f16 = source.opcode == Opcode::convert && to == f16 &&
                                half.opcode == Opcode::unpack && half.type == f16 &&
                                facts_[half.operands[0]].definition.opcode == Opcode::widen_pair;
    return returns_to_f16 ? std::optional(inner) : std::nullopt;
  }

  ValueId widen_packed_bf16(ValueId word, bool high) {
    const ValueId bits = high ? pure(Opcode::bit_and, u32, {word, constant(u32, 0xffff0000U)})
                              : pure(Opcode::shl, u32, {word, constant(u32, 16)});
    return pure(Opcode::bitcast, f32, {bits});
  }

  std::optional<ValueId> simplify_pack(Expression low, Expression high, DType pair) {
    if (low.opcode != high.opcode) return std::nullopt;
    if (low.opcode == Opcode::unpack && low.operands == high.operands && low.attribute == 0 &&
        high.attribute == 1) {
      return low.operands[0];
    }
    if (low.opcode == Opcode::convert && (is_half(low.type) || converts_in_pairs(low.type))) {
      return pure(Opcode::convert_pack, pair, {low.operands[0], high.operands[0]}, low.type);
    }
    return std::nullopt;
  }

  std::optional<ValueId> simplify_integer(const Expression& key) {
    const ValueId a = key.operands[0];
    const ValueId b = key.operands[1];
    const Bits ones = truncated(key.type, ~Bits{0});
    const auto identity = [&](Bits neutral, std::optional<Bits> absorbing = std::nullopt) {
      if (equals(b, neutral)) return std::optional(a);
      return absorbing && equals(b, *absorbing) ? std::optional(b) : std::nullopt;
    };
    switch (key.opcode) {
      case Opcode::add:
      case Opcode::sub:
      case Opcode::bit_xor:
      case Opcode::shl:
      case Opcode::shr:
        return identity(0);
      case Opcode::mul:
        return identity(1, 0);
      case Opcode::div:
        return identity(1);
      case Opcode::rem:
        return equals(b, 1) ? std::optional(constant(key.type, 0)) : std::nullopt;
      case Opcode::bit_and:
        return a == b ? a : identity(ones, 0);
      case Opcode::bit_or:
        return a == b ? a : identity(0, ones);
      default:
        return std::nullopt;
    }
  }

  [[nodiscard]] int derived_zero_bits(const Expression& key) const {
    const auto of = [&](std::size_t i) { return zero_bits(key.operands[i]); };
    switch (key.opcode) {
      case Opcode::add:
      case Opcode::sub:
      case Opcode::min:
      case Opcode::max:
      case Opcode::rem:
      case Opcode::bit_or:
      case Opcode::bit_xor:
        return std::min(of(0), of(1));
      case Opcode::mul:
        return std::min(64, of(0) + of(1));
      case Opcode::bit_and:
        return std::max(of(0), of(1));
      case Opcode::select:
        return std::min(of(1), of(2));
      case Opcode::shl: {
        const Bits count = module.values[key.operands[1]].bits % Bits(bit_width(key.type));
        return std::min(64, of(0) + static_cast<int>(count));
      }
      case Opcode::shr: {
        const Bits count = module.values[key.operands[1]].bits % Bits(bit_width(key.type));
        return module.is_constant(key.operands[1]) ? std::max(0, of(0) - static_cast<int>(count))
                                                   : 0;
      }
      case Opcode::convert:
      case Opcode::bitcast:
        return is_integer(module.type(key.operands[0])) ? of(0) : 0;
      default:
        return 0;
    }
  }

  std::vector<std::pair<RegionId, Region>> open_;
  std::vector<std::uint8_t> is_open_;
  std::size_t operations_ = 0;
  std::vector<Facts> facts_;
  std::unordered_map<Expression, ValueId, ExpressionHash> numbered_;
};

}  // namespace lanewise::inline LANEWISE_ABI::detail::ir
