#include "runtime/backend.hpp"
#include "runtime/driver.hpp"
#include "runtime/explain.hpp"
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
    std::vector<std::weak_ptr<const void>> leases{};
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

  std::vector<Entry> take_abandoned() {
    const auto is_wanted = [](const Entry& entry) {
      return std::ranges::none_of(entry.leases, [](const auto& lease) { return lease.expired(); });
    };
    std::vector<Entry> abandoned;
    for (auto& [identity, entries] : functions) {
      const auto first = std::partition(entries.begin(), entries.end(), is_wanted);
      std::move(first, entries.end(), std::back_inserter(abandoned));
      entries.erase(first, entries.end());
    }
    return abandoned;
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

void detail::Backend::set_limits(const DeviceLimits& given) {
  if (std::min({given.multiprocessors, given.cluster_blocks, given.shared_bytes}) < 1) {
    fail(ErrorKind::argument, name, " needs positive multiprocessors, cluster_blocks and ",
         "shared_bytes, not ", given.multiprocessors, ", ", given.cluster_blocks, " and ",
         given.shared_bytes);
  }
  limits = {.multiprocessors = given.multiprocessors,
            .cluster_blocks = std::min(given.cluster_blocks, max_cluster_blocks(target)),
            .shared_bytes = std::min(given.shared_bytes, max_shared_bytes(target))};
}

void detail::require_room(const Kernel& kernel, const std::string& device,
                          const DeviceLimits& limits) {
  if (kernel.shared_bytes() > limits.shared_bytes) {
    fail(ErrorKind::device, "kernel '", kernel.name(), "' needs ", kernel.shared_bytes(),
         " bytes of shared memory but a block on ", device, " can have ", limits.shared_bytes,
         "; use smaller tiles or fewer stages");
  }
  if (kernel.cluster() > limits.cluster_blocks) {
    fail(ErrorKind::device, device, " cannot fit a cluster of ", kernel.cluster(),
         " blocks of kernel '", kernel.name(), "'; keep to device.limits().cluster_blocks");
  }
}

const Device& Device::of_gpu(detail::Backend& backend, const CompileOptions& options) {
  static std::multimap<const detail::Backend*, Device> opened;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  for (auto [at, end] = opened.equal_range(&backend); at != end; ++at) {
    if (at->second.state_->options == options) return at->second;
  }
  const Device device(std::make_shared<detail::DeviceState>(backend.shared_from_this(), options));
  return opened.emplace(&backend, device)->second;
}

Device Device::gpu(int ordinal, const CompileOptions& options) {
  return of_gpu(detail::open_gpu(ordinal).running(nullptr), options);
}

const Device& Device::running(void* stream) const {
  detail::Backend& backend = state_->backend->running(stream);
  return &backend == state_->backend.get() ? *this : of_gpu(backend, state_->options);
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
int Device::multiprocessors() const { return limits().multiprocessors; }
const DeviceLimits& Device::limits() const { return state_->backend->limits; }
bool Device::is_simulator() const { return state_->backend->is_simulator; }

Tunings& Device::tunings() const { return *state_->backend->tunings; }

Stream Device::stream() const { return wrap_stream(nullptr); }
Stream Device::create_stream() const {
  const Device& current = running(nullptr);
  return {current, current.state_->backend->create_stream()};
}
Stream Device::wrap_stream(void* handle) const {
  return {running(handle), std::shared_ptr<void>(std::shared_ptr<void>(), handle)};
}

void Device::synchronize() const { state_->backend->synchronize(std::nullopt); }

const Device& Stream::device() const {
  const bool is_default =
      handle() == nullptr || handle() == CU_STREAM_LEGACY || handle() == CU_STREAM_PER_THREAD;
  return is_default ? device_.running(handle()) : device_;
}
void Stream::synchronize() const { backend_of(device())->synchronize(handle()); }

Function Device::load(const Kernel& kernel) const {
  if (kernel.target() != target()) {
    detail::fail(ErrorKind::argument, "kernel '", kernel.name(), "' was traced for ",
                 kernel.target(), " but ", name(), " runs ", target(),
                 "; trace it with {.target = device.target()}");
  }
  detail::explain_if_asked(kernel, state_->options);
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
  std::vector<detail::DeviceState::Entry> abandoned = state_->take_abandoned();
  // Compiling takes long, so only those who want the same kernel wait for it. And destroying what
  // users' functions captured could do anything.
  lock.unlock();
  abandoned.clear();
  detail::DeviceState::Entry entry{nullptr, load(recipe.trace(recipe))};
  entry.config = recipe.copy(recipe.config, entry.leases);
  lock.lock();
  return state_->functions[recipe.identity].emplace_back(std::move(entry)).function;
}

const std::shared_ptr<detail::Backend>& backend_of(const Device& device) {
  return device.state_->backend;
}

}  // namespace lanewise::inline LANEWISE_ABI
