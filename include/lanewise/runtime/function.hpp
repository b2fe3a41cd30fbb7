#pragma once

#include <lanewise/kernel.hpp>
#include <lanewise/runtime/compile.hpp>
#include <lanewise/runtime/tensor_view.hpp>

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <utility>
#include <variant>

namespace lanewise::inline LANEWISE_ABI {

class Device;
class Stream;

namespace detail {
class LoadedKernel;
}

/// In blocks. `x` must be a multiple of the kernel's cluster size. An empty grid does nothing.
struct Grid {
  Grid(std::int64_t blocks_x, std::int64_t blocks_y = 1, std::int64_t blocks_z = 1)
      : x(blocks_x), y(blocks_y), z(blocks_z) {}
  std::int64_t x;
  std::int64_t y;
  std::int64_t z;
};

/// A tensor view, or a number that must fit the argument's declared type.
class LaunchArgument {
 public:
  using Content = std::variant<TensorView, std::int64_t, std::uint64_t, double>;

  LaunchArgument(const TensorView& view) : content_(view) {}
  LaunchArgument(std::signed_integral auto number) : content_(std::int64_t{number}) {}
  LaunchArgument(std::unsigned_integral auto number) : content_(std::uint64_t{number}) {}
  LaunchArgument(std::floating_point auto number) : content_(static_cast<double>(number)) {}

  [[nodiscard]] const Content& content() const { return content_; }

 private:
  Content content_;
};

/// A kernel loaded on a device. Cheap to copy, and safe to launch from many threads.
class LANEWISE_API Function {
 public:
  /// Checks the arguments against what the kernel declared, and queues it on the stream.
  void launch(const Stream& stream, Grid grid, std::span<const LaunchArgument> arguments) const;
  void launch(const Stream& stream, Grid grid,
              std::initializer_list<LaunchArgument> arguments = {}) const {
    launch(stream, grid, std::span(arguments.begin(), arguments.end()));
  }

  [[nodiscard]] const Kernel& kernel() const;
  /// How many of its blocks the device runs at once: the grid of a persistent kernel.
  [[nodiscard]] std::int64_t resident_blocks() const;

 private:
  friend Device;
  explicit Function(std::shared_ptr<const detail::LoadedKernel> loaded)
      : loaded_(std::move(loaded)) {}

  std::shared_ptr<const detail::LoadedKernel> loaded_;
};

}  // namespace lanewise::inline LANEWISE_ABI
