#include "runtime/backend.hpp"
#include "runtime/driver.hpp"
#include "runtime/files.hpp"

#include <lanewise/error.hpp>

#include <map>
#include <mutex>
#include <shared_mutex>

namespace lanewise {

struct detail::DeviceState {
  struct Entry {
    void (*identity)();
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
    for (const Entry& entry : functions) {
      if (entry.identity == recipe.identity && recipe.equal(entry.config.get(), recipe.config)) {
        return &entry.function;
      }
    }
    return nullptr;
  }

  std::shared_ptr<Backend> backend;
  CompileOptions options;
  std::shared_mutex mutex;
  std::vector<Entry> functions;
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
  // Compiling takes long, so it holds no lock; if two threads race, the first result is kept.
  Function function = load(recipe.trace(recipe));
  const std::scoped_lock lock(state_->mutex);
  if (const Function* found = state_->find(recipe)) return *found;
  state_->functions.push_back({recipe.identity, recipe.copy(recipe.config), function});
  return function;
}

const std::shared_ptr<detail::Backend>& backend_of(const Device& device) {
  return device.state_->backend;
}

}  // namespace lanewise
