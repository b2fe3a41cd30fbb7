#pragma once

#include <lanewise/detail/lease.hpp>
#include <lanewise/kernel.hpp>
#include <lanewise/runtime/compile.hpp>
#include <lanewise/runtime/function.hpp>
#include <lanewise/runtime/simulator.hpp>
#include <lanewise/target.hpp>

#include <concepts>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {

class Profiler;
class Stream;
class Tunings;
struct PrecompileOptions;

namespace detail {

class Backend;
class Recorder;
struct DeviceState;

/// A tracing function and its configuration, with their types erased.
struct Recipe {
  void (*identity)();
  const void* config;
  Kernel (*trace)(const Recipe&);
  bool (*equal)(const void*, const void*);
  /// The copy gives up its leases, which are added to the list.
  std::shared_ptr<const void> (*copy)(const void*, std::vector<std::weak_ptr<const void>>&);
};

}  // namespace detail

/// What one device has. A small GPU, a MIG instance or a green context has less than its target.
struct DeviceLimits {
  int multiprocessors;
  /// The largest cluster that is sure to fit.
  int cluster_blocks;
  /// For one block.
  int shared_bytes;

  bool operator==(const DeviceLimits&) const = default;
};

/// A GPU or a simulator of one. Cheap to copy, and safe to use from many threads.
class LANEWISE_API Device {
 public:
  /// Opens the driver on first use, and shares the GPU's primary context with the CUDA runtime.
  /// While a green context is current, it gives that part of the GPU.
  static Device gpu(int ordinal = 0, const CompileOptions& options = {});
  /// Runs kernels on the CPU. Nothing ever falls back to it on its own.
  static Device simulator(Target target, const SimulatorOptions& options = {});
  /// Compiles whatever is loaded on it into a folder, and runs nothing; see ahead_of_time.hpp.
  static Device precompiler(Target target, const PrecompileOptions& options);
  /// Zero if there is no driver.
  static int gpu_count();

  [[nodiscard]] const std::string& name() const;
  [[nodiscard]] Target target() const;
  [[nodiscard]] int multiprocessors() const;
  [[nodiscard]] const DeviceLimits& limits() const;
  [[nodiscard]] bool is_simulator() const;
  /// It starts with those of the file that LANEWISE_TUNING_FILE names.
  [[nodiscard]] Tunings& tunings() const;

  /// CUDA's default stream.
  [[nodiscard]] Stream stream() const;
  /// A new stream that does not wait for the default one.
  [[nodiscard]] Stream create_stream() const;
  /// A `cudaStream_t` or `CUstream` that the caller owns.
  [[nodiscard]] Stream wrap_stream(void* handle) const;
  /// Waits for all streams, and throws if a kernel failed.
  void synchronize() const;

  /// Compiles the kernel if need be, and loads it.
  [[nodiscard]] Function load(const Kernel& kernel) const;

  /// `load(make(config))`, done once for each distinct config and kept as long as the device.
  template <std::equality_comparable Config>
  [[nodiscard]] Function load(Kernel (*make)(const Config&), const Config& config) const {
    using Make = decltype(make);
    return load_once({
        .identity = reinterpret_cast<void (*)()>(make),
        .config = &config,
        .trace =
            [](const detail::Recipe& recipe) {
              return reinterpret_cast<Make>(recipe.identity)(
                  *static_cast<const Config*>(recipe.config));
            },
        .equal =
            [](const void* a, const void* b) {
              return *static_cast<const Config*>(a) == *static_cast<const Config*>(b);
            },
        .copy = [](const void* from,
                   [[maybe_unused]] std::vector<std::weak_ptr<const void>>& leases)
            -> std::shared_ptr<const void> {
          const auto kept = std::make_shared<Config>(*static_cast<const Config*>(from));
          if constexpr (requires { kept->leases()[0]->token; }) {
            for (detail::Lease* lease : kept->leases())
              leases.emplace_back(std::exchange(lease->token, nullptr));
          }
          return kept;
        },
    });
  }

  /// Whether they are copies, and so share their kernels.
  bool operator==(const Device&) const = default;

  friend const std::shared_ptr<detail::Backend>& backend_of(const Device& device);

 private:
  friend Stream;
  static const Device& of_gpu(detail::Backend& backend, const CompileOptions& options);
  /// The part of the GPU that runs this stream's work.
  [[nodiscard]] const Device& running(void* stream) const;
  explicit Device(std::shared_ptr<detail::DeviceState> state) : state_(std::move(state)) {}
  [[nodiscard]] Function load_once(const detail::Recipe& recipe) const;

  std::shared_ptr<detail::DeviceState> state_;
};

/// A queue of work on a device. On the simulator, work is done by the time its call returns.
class LANEWISE_API Stream {
 public:
  /// For a green context's stream, that part of the GPU. As in CUDA, the default stream is that of
  /// whichever context is current.
  [[nodiscard]] const Device& device() const;
  /// The `cudaStream_t`.
  [[nodiscard]] void* handle() const { return handle_.get(); }
  /// Waits for this stream's work, and throws if a kernel failed.
  void synchronize() const;

 private:
  friend Device;
  friend Function;
  friend Profiler;
  Stream(Device device, std::shared_ptr<void> handle)
      : device_(std::move(device)), handle_(std::move(handle)) {}

  Device device_;
  std::shared_ptr<void> handle_;
  std::shared_ptr<detail::Recorder> recorder_;
};

}  // namespace lanewise::inline LANEWISE_ABI
