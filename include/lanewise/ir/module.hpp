#pragma once

// The IR of one kernel: what one thread does, as structured regions of ops on immutable values.

#include <lanewise/detail/text.hpp>
#include <lanewise/dtype.hpp>
#include <lanewise/ir/attributes.hpp>
#include <lanewise/ir/bits.hpp>
#include <lanewise/ir/op_table.hpp>
#include <lanewise/target.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::detail::ir {

using ValueId = std::uint32_t;

struct Location {
  const char* file = "<unknown>";
  int line = 0;
  friend std::string to_string(const Location& location) {
    return text(location.file, ':', location.line);
  }
};

/// A constant has no defining op, and is valid everywhere.
enum class ValueKind : std::uint8_t { result, variable, constant };

struct ValueInfo {
  DType type;
  ValueKind kind;
  Bits bits = 0;
};

struct Op;
using Region = std::vector<Op>;

struct Op {
  Opcode opcode;
  std::vector<ValueId> operands{};
  std::vector<ValueId> results{};
  std::vector<Attribute> attributes{};
  std::string text{};
  /// `if` has two, `loop` one. A loop repeats until an `exit_unless` directly inside it fails.
  std::vector<Region> regions{};
  Location location{};
  /// The shared allocation that an access must stay within, if it is known.
  int allocation = -1;

  template <class T = std::int64_t>
  [[nodiscard]] T attribute(std::size_t index) const {
    return static_cast<T>(attributes[index].value);
  }
};

/// What the caller passes: a scalar, or a tensor view.
struct Argument {
  static constexpr std::int64_t any_extent = -1;

  std::string name;
  DType type;
  bool is_tensor = false;
  std::vector<std::int64_t> extents{};
  int contiguous_axis = -1;
  int vector = 1;
  DType index_type = i32;
  bool ragged = false;
};

/// A TMA descriptor that the launch builds from a tensor argument. Axes are innermost first.
struct TensorMap {
  int argument;
  std::vector<int> axes;
  std::vector<std::int64_t> box;
  int swizzle_bytes;
  bool stores;
  /// Only then does the type of its elements matter, and not just their width.
  bool reduces = false;
  bool operator==(const TensorMap&) const = default;
};

/// What the hardware passes: one piece of an argument.
struct Parameter {
  enum class Kind : std::uint8_t { scalar, address, extent, stride, tensor_map, wait_records };
  Kind kind;
  DType type;
  int source;  ///< The index of the tensor map for that kind, otherwise of the argument.
  int axis = 0;
};

struct SharedAllocation {
  std::string name;
  std::int64_t offset;
  std::int64_t bytes;
};

/// Consecutive warps that `block::specialize` gave a name.
struct NamedRole {
  std::string name;
  int first_warp;
  int warps;
};

/// A choice that the block or tensor level made for one of the user's lines.
struct Note {
  Location location;
  std::string text;
  /// A faster way was lost, and the text says what to change.
  bool is_loss = false;
};

using PtxCallback = std::function<void(std::span<const Bits> operands, std::span<Bits> results)>;

/// A program traces with the headers that it was built with, and the library reads the result with
/// its own. This comes first in a Module, where any version finds it, and tells whether they agree.
struct Stamp {
  Stamp();
  void check() const;

  std::uint64_t value;
};

struct Module {
  Stamp stamp;
  std::string name;
  Target target = Target::sm_90a;
  int threads = 0;
  int cluster = 1;
  int min_blocks_per_sm = 1;
  bool allows_advisories = false;
  bool cooperative = false;
  /// It may start before the stream's previous kernel ends, and waits for that itself.
  bool starts_early = false;
  std::int64_t shared_bytes = 0;
  std::vector<Argument> arguments;
  std::vector<TensorMap> tensor_maps;
  std::vector<Parameter> parameters;
  std::vector<SharedAllocation> shared;
  std::vector<std::string> barrier_names{"block"};  ///< By hardware barrier number.
  std::vector<NamedRole> roles;
  std::vector<Note> notes;
  std::vector<PtxCallback> callbacks;
  std::vector<ValueInfo> values;
  Region body;

  [[nodiscard]] DType type(ValueId value) const { return values[value].type; }
  [[nodiscard]] bool is_constant(ValueId value) const {
    return values[value].kind == ValueKind::constant;
  }
  [[nodiscard]] bool is_variable(ValueId value) const {
    return values[value].kind == ValueKind::variable;
  }
  /// For passes; the tracer has its own way.
  ValueId add_value(DType of, ValueKind kind = ValueKind::result, Bits bits = 0) {
    values.push_back({of, kind, bits});
    return static_cast<ValueId>(values.size() - 1);
  }

  /// The last allocation that starts at or before a shared offset, or null.
  [[nodiscard]] const SharedAllocation* allocation_before(std::int64_t offset) const {
    const SharedAllocation* last = nullptr;
    for (const SharedAllocation& each : shared) {
      if (each.offset <= offset && (last == nullptr || each.offset >= last->offset)) last = &each;
    }
    return last;
  }
  /// The first place in shared memory that is free, so barriers fill the gaps before aligned tiles.
  [[nodiscard]] std::int64_t free_shared_offset(std::int64_t bytes, std::int64_t alignment) const {
    std::vector<std::pair<std::int64_t, std::int64_t>> used;
    used.reserve(shared.size());
    for (const SharedAllocation& each : shared) used.emplace_back(each.offset, each.bytes);
    std::ranges::sort(used);
    std::int64_t offset = 0;
    for (const auto& [begin, length] : used) {
      if (bytes <= begin - offset) break;
      offset = (begin + length + alignment - 1) / alignment * alignment;
    }
    return offset;
  }
  /// Such as "'stages full'[2]".
  [[nodiscard]] std::string mbarrier_name(std::int64_t offset) const {
    const SharedAllocation* array = allocation_before(offset);
    if (array == nullptr) return text("at byte ", offset);
    return text('\'', array->name, '\'',
                array->bytes == 8 ? "" : text('[', (offset - array->offset) / 8, ']'));
  }
  /// What each thread starts with in a kernel that uses `setmaxnreg`.
  [[nodiscard]] int entry_registers() const {
    const int share =
        65536 / (std::max(min_blocks_per_sm, 1) * ((threads + 127) / 128 * 128)) / 8 * 8;
    return share < 248 ? share : 248;
  }
};

/// Of the tables and the structs' sizes. A change that neither shows needs a new LANEWISE_ABI.
inline constexpr std::uint64_t own_stamp = [] {
  std::uint64_t hash = 0xcbf29ce484222325U;  // FNV-1a
  const auto add = [&](std::size_t number) { hash = (hash ^ number) * 0x100000001b3U; };
  const auto add_text = [&](std::string_view letters) {
    for (const char letter : letters) add(static_cast<unsigned char>(letter));
    add(0);
  };
  for (const OpRow& op : op_table) {
    for (const std::string_view words : {op.name, op.types, op.attributes}) add_text(words);
  }
  for (const TypeRow& type : type_table) add_text(type.name);
  for (const TargetRow& target : target_rows) add_text(target.name);
  for (const std::size_t size : {sizeof(Module), sizeof(Op), sizeof(ValueInfo), sizeof(Argument),
                                 sizeof(TensorMap), sizeof(Parameter), sizeof(SharedAllocation)})
    add(size);
  return hash;
}();

inline Stamp::Stamp() : value(own_stamp) {}

inline void Stamp::check() const {
  if (value == own_stamp) return;
  fail(ErrorKind::argument, "this program and the Lanewise library were built from different ",
       "headers, or with different standard libraries, so they disagree on the kernel IR (stamps ",
       value, " and ", own_stamp, "); recompile the program");
}

/// Visits ops in program order, each before those nested in it.
template <class Visit>
void for_each_op(const Region& region, const Visit& visit) {
  for (const Op& op : region) {
    visit(op);
    for (const Region& nested : op.regions) for_each_op(nested, visit);
  }
}

/// Removes and returns the first space-separated word of a table entry.
constexpr std::string_view take_word(std::string_view& words) {
  const std::string_view word = words.substr(0, words.find(' '));
  words.remove_prefix(word.size() < words.size() ? word.size() + 1 : words.size());
  return word;
}

inline std::string attribute_text(const Op& op, std::size_t index) {
  std::string_view names = row(op.opcode).attributes;
  for (std::size_t i = 0; i < index; ++i) take_word(names);
  return attribute_text(take_word(names), op.attribute(index));
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::ir
