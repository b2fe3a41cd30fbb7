#pragma once

// The block level: tiles that a whole block holds, in layouts that the library chooses. Use it in
// the body of a BlockKernel.

#include <lanewise/dsl/control.hpp>
#include <lanewise/dsl/global_tensor.hpp>
#include <lanewise/dsl/reduce.hpp>
#include <lanewise/dsl/scan.hpp>
#include <lanewise/dsl/sort.hpp>
#include <lanewise/levels/arithmetic.hpp>

#include <memory>
#include <optional>

namespace lanewise::inline LANEWISE_ABI {

class Block;
class BlockOperand;
class BlockVar;

namespace detail {
struct BlockState;
struct BlockVarState;

/// What a Block and a BlockVar can both do.
class LANEWISE_API BlockMethods : public Arithmetic<Block, BlockOperand> {
 public:
  [[nodiscard]] DType dtype() const;
  [[nodiscard]] const Shape& shape() const;

  [[nodiscard]] Block to(DType type, CallSite site = {}) const;
  /// Any scalar code, for each element, in each thread that holds it.
  [[nodiscard]] Block map(const std::function<Value(const Value&)>& function,
                          CallSite site = {}) const;

  /// Each leaves `axis` with extent 1; a negative one counts from the end. They take in every
  /// element, so fill those past a tensor's edge to suit. A sum has at least 32 bits.
  [[nodiscard]] Block sum(int axis, CallSite site = {}) const;
  [[nodiscard]] Block mean(int axis, CallSite site = {}) const;
  [[nodiscard]] Block max(int axis, CallSite site = {}) const;
  [[nodiscard]] Block min(int axis, CallSite site = {}) const;
  [[nodiscard]] Block reduce(int axis, const Combine& combine, CallSite site = {}) const;
  /// The position, as an i32. NaN is passed over, and the lower position wins a tie.
  [[nodiscard]] Block argmax(int axis, CallSite site = {}) const;
  [[nodiscard]] Block argmin(int axis, CallSite site = {}) const;

  /// Inclusive. The combiner need only be associative: its first operand is the one met first.
  [[nodiscard]] Block scan(int axis, const Combine& combine,
                           ScanDirection direction = ScanDirection::forward,
                           CallSite site = {}) const;
  [[nodiscard]] Block cumsum(int axis, ScanDirection direction = ScanDirection::forward,
                             CallSite site = {}) const;

  /// The lower position wins a tie, and NaN is the greatest.
  [[nodiscard]] Sorted<Block> sort(int axis, SortOrder order = SortOrder::ascending,
                                   CallSite site = {}) const;
  /// The `k` greatest, greatest first.
  [[nodiscard]] Sorted<Block> top_k(int axis, std::int64_t k, CallSite site = {}) const;

  /// The same elements in row-major order.
  [[nodiscard]] Block reshaped(const Shape& shape, CallSite site = {}) const;
  /// `extent` positions from `start`.
  [[nodiscard]] Block slice(int axis, std::int64_t start, std::int64_t extent,
                            CallSite site = {}) const;
  /// Into equal slices.
  [[nodiscard]] std::vector<Block> split(int axis, int parts, CallSite site = {}) const;
  [[nodiscard]] Block transposed(CallSite site = {}) const;
  /// With a new axis of extent 1 at this position.
  [[nodiscard]] Block unsqueeze(int axis, CallSite site = {}) const;

  /// The only element, in every thread.
  [[nodiscard]] Value item(CallSite site = {}) const;
  /// Steps down to the hierarchy level, in the library's layout or in one over `block::threads()`.
  [[nodiscard]] Tile tile(CallSite site = {}) const;
  [[nodiscard]] Tile tile(const TileLayout& layout, CallSite site = {}) const;

  /// A variable is read, here and now.
  friend LANEWISE_API std::shared_ptr<const BlockState> state_of(const BlockMethods& block,
                                                                 CallSite site);

 private:
  friend Block;
  friend BlockVar;
  BlockMethods() = default;

  std::shared_ptr<const BlockState> value_;
  std::shared_ptr<BlockVarState> variable_;
};
}  // namespace detail

/// An immutable tile of any rank. Operands broadcast as in NumPy, and must have one type.
class LANEWISE_API Block : public detail::BlockMethods {
 public:
  /// Reads the variable, here and now.
  Block(const BlockVar& variable, CallSite site = {});
  /// Steps back up from the hierarchy level. The tile must be spread over `block::threads()`.
  explicit Block(const Tile& tile, CallSite site = {});
  explicit Block(std::shared_ptr<const detail::BlockState> state) { value_ = std::move(state); }
  Block(const Block&) = default;
  ~Block() = default;

  /// Rebinds the handle; see Value.
  Block& operator=(const BlockOperand& other) &;
  Block& operator=(const Block&) && = delete;

 private:
  detail::Home home_;
};

/// A Block that can change on the device. It keeps its first shape and type.
class LANEWISE_API BlockVar : public detail::BlockMethods {
 public:
  explicit BlockVar(const Block& initial, CallSite site = {});
  BlockVar(const BlockVar&) = delete;
  BlockVar(BlockVar&&) = default;
  ~BlockVar() = default;

  BlockVar& operator=(const BlockOperand& value) &;
  BlockVar& operator=(const BlockVar&) && = delete;
};

/// What functions take where they take a Block, a BlockVar, or a scalar to broadcast.
class BlockOperand {
 public:
  BlockOperand(const detail::BlockMethods& block, CallSite site = {})
      : state_(state_of(block, site)), site_(site) {}
  template <class T>
    requires std::is_convertible_v<const T&, Operand>
  BlockOperand(const T& scalar, CallSite site = {}) : scalar_(scalar), site_(site) {}

  [[nodiscard]] CallSite site() const { return site_; }

  // One of the two is empty.
  friend const auto& state_of(const BlockOperand& operand) { return operand.state_; }
  friend const auto& scalar_of(const BlockOperand& operand) { return operand.scalar_; }
  friend LANEWISE_API Block apply_elementwise(detail::Elementwise function,
                                              const std::vector<BlockOperand>& operands);
  friend LANEWISE_API Block map_elements(const detail::ScalarFunction& function,
                                         const std::vector<BlockOperand>& operands);

 private:
  std::shared_ptr<const detail::BlockState> state_;
  std::optional<Operand> scalar_;
  CallSite site_;
};

namespace detail {
template <class T>
concept AssignableBlock = std::same_as<T, Block> || std::same_as<T, BlockVar>;
}

// clang-format off
template <detail::AssignableBlock T> T& operator+=(T& a, const BlockOperand& b) { return a = a + b; }
template <detail::AssignableBlock T> T& operator-=(T& a, const BlockOperand& b) { return a = a - b; }
template <detail::AssignableBlock T> T& operator*=(T& a, const BlockOperand& b) { return a = a * b; }
template <detail::AssignableBlock T> T& operator/=(T& a, const BlockOperand& b) { return a = a / b; }
// clang-format on

namespace fast {
/// Of floats, within 2 units in the last place: 41 / 41 may be under 1.
LANEWISE_API Block div(const BlockOperand& a, const BlockOperand& b);
}  // namespace fast

/// In the value's own type: f32 for 0.0, and i32 for 0.
LANEWISE_API Block full(const Shape& shape, const Operand& value);
LANEWISE_API Block zeros(const Shape& shape, DType type = f32, CallSite site = {});
/// 0, 1, 2... as i32s, along one axis.
LANEWISE_API Block arange(std::int64_t count, CallSite site = {});

/// As the members of these names, for several Blocks together. They broadcast to one shape.
LANEWISE_API std::vector<Block> reduce(const std::vector<Block>& blocks, int axis,
                                       const TupleCombine& combine, CallSite site = {});
LANEWISE_API std::vector<Block> scan(const std::vector<Block>& blocks, int axis,
                                     const TupleCombine& combine,
                                     ScanDirection direction = ScanDirection::forward,
                                     CallSite site = {});

/// Blocks of one type, whose shapes differ only along `axis`.
LANEWISE_API Block concatenate(const std::vector<Block>& blocks, int axis, CallSite site = {});

/// a [M,K] times b [K,N] on the tensor cores: of f16, bf16, tf32 or FP8 as f32, and of i8 or u8 as
/// i32. M is a multiple of 16, N of 8, and K of 32 bytes. In `c + dot(a, b)` they do the addition
/// too, unless they would lose bits. Loads that are too long for shared memory are taken a part of
/// K at a time.
LANEWISE_API Block dot(const Block& a, const Block& b, CallSite site = {});

/// A view made by `tile` or `window`, with `fill` where it leaves the tensor.
LANEWISE_API Block load(const GlobalTensor& from, const Operand& fill = 0, CallSite site = {});
/// The same, with `fill` also where the mask is false. Those elements are not read.
LANEWISE_API Block load(const GlobalTensor& from, const Block& mask, const Operand& fill = 0,
                        CallSite site = {});
/// With one condition for the whole tile.
LANEWISE_API Block load(const GlobalTensor& from, const Operand& mask, const Operand& fill,
                        CallSite site = {});
/// Writes the elements that are inside the tensor and whose mask holds. Floats convert to the
/// tensor's float type.
LANEWISE_API void store(const GlobalTensor& to, const BlockOperand& value);
LANEWISE_API void store(const GlobalTensor& to, const BlockOperand& value,
                        const BlockOperand& mask);

/// The elements at these integer coordinates, which broadcast; `fill` outside the tensor.
LANEWISE_API Block gather(const GlobalTensor& from, const std::vector<BlockOperand>& coordinates,
                          const Operand& fill = 0, CallSite site = {});
/// Stores at these coordinates, which must all differ.
LANEWISE_API void scatter(const GlobalTensor& to, const std::vector<BlockOperand>& coordinates,
                          const BlockOperand& value);

namespace atomic {
/// As `store` and `scatter`, but each element is an atomic, on f32, f16, bf16, or an integer of 32
/// or 64 bits. Coordinates may repeat.
LANEWISE_API void add(const GlobalTensor& to, const BlockOperand& value);
LANEWISE_API void add(const GlobalTensor& to, const std::vector<BlockOperand>& coordinates,
                      const BlockOperand& value);
LANEWISE_API void min(const GlobalTensor& to, const BlockOperand& value);
LANEWISE_API void min(const GlobalTensor& to, const std::vector<BlockOperand>& coordinates,
                      const BlockOperand& value);
LANEWISE_API void max(const GlobalTensor& to, const BlockOperand& value);
LANEWISE_API void max(const GlobalTensor& to, const std::vector<BlockOperand>& coordinates,
                      const BlockOperand& value);
}  // namespace atomic

/// The same loop, with its loads started up to `stages` passes ahead, as far as shared memory
/// allows: `for (Value k : pipelined(range(n)))`.
LANEWISE_API Loop<> pipelined(const Loop<>& loop, int stages = 4, CallSite site = {});

}  // namespace lanewise::inline LANEWISE_ABI
