#pragma once

// What a GPU and the simulator each provide. All checking of arguments is above this line.

#include "sim/launch.hpp"

#include <lanewise/runtime/device.hpp>
#include <lanewise/runtime/tunings.hpp>

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::detail {

/// A launch's arguments as the kernel's parameters.
struct BoundArguments {
  std::vector<ir::Bits> parameters;
  std::vector<sim::BoundTensorMap> tensor_maps;
};

class Backend;

class LoadedKernel {
 public:
  LoadedKernel(std::shared_ptr<Backend> on, Kernel loaded)
      : backend(std::move(on)), kernel(std::move(loaded)) {}
  LoadedKernel(const LoadedKernel&) = delete;
  LoadedKernel& operator=(const LoadedKernel&) = delete;
  virtual ~LoadedKernel() = default;

  /// `on` is the backend that it was loaded on, or another part of the same GPU.
  virtual void launch(Backend& on, void* stream, Grid grid,
                      std::span<const LaunchArgument> arguments, BoundArguments& bound) const = 0;

  std::shared_ptr<Backend> backend;
  Kernel kernel;
  std::int64_t resident_blocks = 0;
};

class Backend : public std::enable_shared_from_this<Backend> {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  /// With a stream, allocating and freeing both happen in its order.
  virtual std::shared_ptr<void> allocate(std::size_t bytes, const Stream* stream) = 0;
  virtual void upload(void* to, std::span<const std::byte> from) = 0;
  virtual void download(std::span<std::byte> to, const void* from) = 0;
  /// Seconds that the device takes over what `queue` puts on the stream, apart from launching it.
  virtual double time(void* stream, const std::function<void()>& queue) = 0;

  virtual std::shared_ptr<void> create_stream() = 0;
  /// With no stream, all of them.
  virtual void synchronize(std::optional<void*> stream) = 0;
  virtual std::shared_ptr<const LoadedKernel> load(const Kernel& kernel,
                                                   const CompileOptions& options) = 0;
  /// The allocation that holds `address`, if work on this stream can reach one there.
  virtual std::optional<TensorView::AddressRange> allocation_at(std::uintptr_t address,
                                                                void* stream) = 0;
  /// The part of a GPU that runs this stream's work, or the whole of it.
  virtual Backend& running(void* /*stream*/) { return *this; }

  /// Gives it no more than its target has.
  void set_limits(const DeviceLimits& given);

  std::string name;
  Target target = Target::sm_90a;
  DeviceLimits limits{};
  /// Itself, unless it is part of a GPU.
  Backend* whole = this;
  bool is_simulator = false;
  std::optional<Tunings> tunings;
};

/// Throws unless a device with these limits could run the kernel.
void require_room(const Kernel& kernel, const std::string& device, const DeviceLimits& limits);

/// The same one each time, for as long as the process lives.
Backend& open_gpu(int ordinal);
std::shared_ptr<Backend> open_simulator(Target target, const SimulatorOptions& options);
std::shared_ptr<Backend> open_precompiler(Target target, const PrecompileOptions& options);

}  // namespace lanewise::inline LANEWISE_ABI::detail
