#pragma once

#include <lanewise/kernel.hpp>
#include <lanewise/runtime/compile.hpp>
#include <lanewise/runtime/function.hpp>
#include <lanewise/runtime/simulator.hpp>
#include <lanewise/target.hpp>

#include <concepts>
#include <memory>
#include <string>
#include <utility>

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
  std::shared_ptr<const void> (*copy)(const void*);
};

}  // namespace detail

/// A GPU or a simulator of one. Cheap to copy, and safe to use from many threads.
class LANEWISE_API Device {
 public:
  /// Opens the driver on first use, and shares the GPU's primary context with the CUDA runtime.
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
        .copy = [](const void* from) -> std::shared_ptr<const void> {
          return std::make_shared<const Config>(*static_cast<const Config*>(from));
        },
    });
  }

  friend const std::shared_ptr<detail::Backend>& backend_of(const Device& device);

 private:
  explicit Device(std::shared_ptr<detail::DeviceState> state) : state_(std::move(state)) {}
  [[nodiscard]] Function load_once(const detail::Recipe& recipe) const;

  std::shared_ptr<detail::DeviceState> state_;
};

/// A queue of work on a device. On the simulator, work is done by the time its call returns.
class LANEWISE_API Stream {
 public:
  [[nodiscard]] const Device& device() const { return device_; }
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
