#include "runtime/backend.hpp"
#include "runtime/driver.hpp"
#include "runtime/files.hpp"

#include <lanewise/error.hpp>
#include <lanewise/runtime/ahead_of_time.hpp>

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <shared_mutex>
#include <thread>
#include <unordered_map>

namespace lanewise::inline LANEWISE_ABI {

struct detail::DeviceState {
  struct Entry {
    std::shared_ptr<const void> config;
    Function function;
  };

  DeviceState(std::shared_ptr<Backend> on, const CompileOptions& compile_options)
      : backend(std::move(on)), options(compile_options) {
    if (backend->tunings) return;
    backend->tunings.emplace(backend->name);
    if (const auto path = environment("LANEWISE_TUNING_FILE")) backend->tunings->load(*path);
  }

  [[nodiscard]] const Function* find(const Recipe& recipe) const {
    const auto entries = functions.find(recipe.identity);
    if (entries == functions.end()) return nullptr;
    for (const Entry& entry : entries->second) {
      if (recipe.equal(entry.config.get(), recipe.config)) return &entry.function;
    }
    return nullptr;
  }

  [[nodiscard]] bool loads_elsewhere(const Recipe& recipe) const {
    return std::ranges::any_of(loading, [&](const auto& other) {
      return other.second != std::this_thread::get_id() &&
             other.first->identity == recipe.identity &&
             recipe.equal(other.first->config, recipe.config);
    });
  }

  std::shared_ptr<Backend> backend;
  CompileOptions options;
  std::shared_mutex mutex;
  /// By tracing function, so that a call looks only among its own op's kernels.
  std::unordered_map<void (*)(), std::vector<Entry>> functions;
  std::map<const Recipe*, std::thread::id> loading;
  std::condition_variable_any load_ended;
};

Device Device::gpu(int ordinal, const CompileOptions& options) {
  // Never destroyed: at exit the driver may already be gone.
  static auto* const opened = new std::map<int, std::vector<Device>>();
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  std::vector<Device>& devices = (*opened)[ordinal];
  for (const Device& device : devices) {
    if (device.state_->options == options) return device;
  }
  auto backend = devices.empty() ? detail::open_gpu(ordinal) : devices[0].state_->backend;
  devices.push_back(Device(std::make_shared<detail::DeviceState>(std::move(backend), options)));
  return devices.back();
}

Device Device::simulator(Target target, const SimulatorOptions& options) {
  return Device(std::make_shared<detail::DeviceState>(detail::open_simulator(target, options),
                                                      CompileOptions()));
}

Device Device::precompiler(Target target, const PrecompileOptions& options) {
  return Device(std::make_shared<detail::DeviceState>(detail::open_precompiler(target, options),
                                                      options.compile));
}

int Device::gpu_count() {
  int count = 0;
  const detail::Driver* driver = detail::Driver::try_open();
  return driver != nullptr && driver->device_count(&count) == CUDA_SUCCESS ? count : 0;
}

const std::string& Device::name() const { return state_->backend->name; }
Target Device::target() const { return state_->backend->target; }
int Device::multiprocessors() const { return state_->backend->multiprocessors; }
bool Device::is_simulator() const { return state_->backend->is_simulator; }

Tunings& Device::tunings() const { return *state_->backend->tunings; }

Stream Device::stream() const { return wrap_stream(nullptr); }
Stream Device::create_stream() const { return {*this, state_->backend->create_stream()}; }
Stream Device::wrap_stream(void* handle) const {
  return {*this, std::shared_ptr<void>(std::shared_ptr<void>(), handle)};
}

void Device::synchronize() const { state_->backend->synchronize(std::nullopt); }
void Stream::synchronize() const { backend_of(device_)->synchronize(handle()); }

Function Device::load(const Kernel& kernel) const {
  if (kernel.target() != target()) {
    detail::fail(ErrorKind::argument, "kernel '", kernel.name(), "' was traced for ",
                 kernel.target(), " but ", name(), " runs ", target(),
                 "; trace it with {.target = device.target()}");
  }
  return Function(state_->backend->load(kernel, state_->options));
}

Function Device::load_once(const detail::Recipe& recipe) const {
  {
    const std::shared_lock lock(state_->mutex);
    if (const Function* found = state_->find(recipe)) return *found;
  }
  std::unique_lock lock(state_->mutex);
  state_->load_ended.wait(lock, [&] { return !state_->loads_elsewhere(recipe); });
  if (const Function* found = state_->find(recipe)) return *found;
  state_->loading[&recipe] = std::this_thread::get_id();
  const auto end = [&](const detail::Recipe* ended) {
    if (!lock.owns_lock()) lock.lock();
    state_->loading.erase(ended);
    state_->load_ended.notify_all();
  };
  const std::unique_ptr<const detail::Recipe, decltype(end)> ends_even_if_thrown(&recipe, end);
  // Compiling takes long, so only those who want the same kernel wait for it.
  lock.unlock();
  Function function = load(recipe.trace(recipe));
  lock.lock();
  state_->functions[recipe.identity].push_back({recipe.copy(recipe.config), function});
  return function;
}

const std::shared_ptr<detail::Backend>& backend_of(const Device& device) {
  return device.state_->backend;
}

}  // namespace lanewise::inline LANEWISE_ABI
