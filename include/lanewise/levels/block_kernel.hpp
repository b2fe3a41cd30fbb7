#pragma once

#include <lanewise/kernel.hpp>
#include <lanewise/levels/block.hpp>
#include <lanewise/runtime/device.hpp>

#include <string>
#include <utility>
#include <variant>

namespace lanewise::inline LANEWISE_ABI {

struct BlockOptions {
  /// How many threads hold the tiles: a multiple of 32, up to 1024. By default the library chooses.
  std::optional<int> threads{};
  /// Blocks in a cluster, up to 8, which the grid's axis 0 is a multiple of. A tile that all of
  /// them load is fetched once. Where the device has no such clusters, each block is its own.
  /// By default there are none, except for pairs that the kernel cannot notice.
  std::optional<int> cluster{};
};

/// A block kernel's parameter that has this type, whatever number it is given.
template <DType Type>
struct Scalar : Value {
  static constexpr DType type = Type;
  explicit Scalar(const Value& value) : Value(value) {}
};

/// As a block kernel's last parameter, it takes all the remaining arguments.
using BlockArguments = std::vector<std::variant<Value, GlobalTensor>>;

namespace detail {
using BlockArgument = std::variant<GlobalTensor, Value, std::int64_t, BlockArguments>;
struct BlockDefinition;

struct BlockParameter {
  enum class Kind : std::uint8_t { tensor, scalar, constant, rest };

  Kind kind;
  /// Of a Scalar.
  std::optional<DType> type{};
};

template <class T>
constexpr BlockParameter block_parameter() {
  using Kind = BlockParameter::Kind;
  static_assert(std::is_same_v<T, GlobalTensor> || std::is_base_of_v<Value, T> ||
                    std::is_integral_v<T> || std::is_same_v<T, BlockArguments>,
                "a block kernel's parameters are GlobalTensor, Value, Scalar, BlockArguments, or "
                "an integer or bool that "
                "is known while tracing");
  if constexpr (requires { T::type; }) return {Kind::scalar, T::type};
  if (std::is_same_v<T, GlobalTensor>) return {Kind::tensor};
  if (std::is_same_v<T, BlockArguments>) return {Kind::rest};
  return {std::is_same_v<T, Value> ? Kind::scalar : Kind::constant};
}

template <class T>
T block_argument(const BlockArgument& argument) {
  if constexpr (std::is_integral_v<T>) {
    const std::int64_t given = std::get<std::int64_t>(argument);
    if (static_cast<std::int64_t>(static_cast<T>(given)) != given || (given < 0 && T(-1) > 0))
      fail(ErrorKind::argument, "the constant ", given, " does not fit its parameter's type");
    return static_cast<T>(given);
  } else if constexpr (std::is_base_of_v<Value, T>) {
    return T(std::get<Value>(argument));
  } else {
    return std::get<T>(argument);
  }
}
}  // namespace detail

/// A kernel written at the block level. Each parameter of the body is one of:
///
///   GlobalTensor      from a view of any type, rank, strides and alignment
///   Value             from a number: f32 or i32
///   Scalar<type>      from a number, as that type: Scalar<u64> for a seed
///   an integer, bool  known while tracing, so it can size a tile
///   BlockArguments    last, from any number of views and numbers
///
/// It is traced and compiled for each combination of those properties and constants that it meets,
/// and kept for each object and its copies. Tracing runs the body several times, and it must do the
/// same each time.
class LANEWISE_API BlockKernel {
 public:
  template <class Body>
  BlockKernel(std::string name, Body body, const BlockOptions& options = {}, CallSite site = {})
      : definition_(define(std::move(name), std::function(std::move(body)), options, site)) {}

  void launch(const Stream& stream, Grid grid, const std::vector<LaunchArgument>& arguments) const;
  /// What a launch with these arguments would run; no memory is read. The result is launched with
  /// them too, less the constants.
  [[nodiscard]] Kernel kernel(Target target, const std::vector<LaunchArgument>& arguments) const;

 private:
  using Definition = std::shared_ptr<const detail::BlockDefinition>;
  using Arguments = std::vector<detail::BlockArgument>;

  template <class... Parameters>
  static Definition define(std::string name, std::function<void(Parameters...)> body,
                           const BlockOptions& options, CallSite site) {
    const auto unpack = [body = std::move(body)]([[maybe_unused]] const Arguments& given) {
      [&]<std::size_t... I>(std::index_sequence<I...>) {
        body(detail::block_argument<std::decay_t<Parameters>>(given[I])...);
      }(std::index_sequence_for<Parameters...>());
    };
    return define(std::move(name), {detail::block_parameter<std::decay_t<Parameters>>()...}, unpack,
                  options, site);
  }
  static Definition define(std::string name, std::vector<detail::BlockParameter> parameters,
                           std::function<void(const Arguments&)> body, const BlockOptions& options,
                           CallSite site);

  Definition definition_;
  detail::Lease lease_ = detail::Lease::open();
};

}  // namespace lanewise::inline LANEWISE_ABI
