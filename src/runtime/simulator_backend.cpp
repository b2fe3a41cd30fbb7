#include "runtime/backend.hpp"
#include "sim/program.hpp"

#include <lanewise/error.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstring>
#include <map>
#include <mutex>
#include <new>

namespace lanewise::inline LANEWISE_ABI::detail {
namespace {

class SimulatedKernel final : public LoadedKernel {
 public:
  SimulatedKernel(std::shared_ptr<Backend> on, const Kernel& loaded, SimulatorOptions options)
      : LoadedKernel(std::move(on), loaded),
        program_(module_of(kernel)),
        options_(std::move(options)) {
    resident_blocks =
        std::int64_t{std::max(1, options_.multiprocessors / kernel.cluster())} * kernel.cluster();
    if (!options_.print) options_.print = [](std::string_view line) { fmt::print("{}", line); };
  }

  void launch(Backend& /*on*/, void* /*stream*/, Grid grid,
              std::span<const LaunchArgument> arguments, BoundArguments& bound) const override {
    std::vector<sim::MemoryRange> memory;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (const auto* view = std::get_if<TensorView>(&arguments[i].content())) {
        memory.push_back(
            {program_.module().arguments[i].name, view->addresses().begin, view->addresses().end});
      }
    }
    sim::run(program_, {.grid = {grid.x, grid.y, grid.z},
                        .parameters = bound.parameters,
                        .tensor_maps = bound.tensor_maps,
                        .memory = memory,
                        .resident_clusters = resident_blocks / kernel.cluster(),
                        .options = &options_});
  }

 private:
  sim::Program program_;
  SimulatorOptions options_;
};

class Simulator final : public Backend {
 public:
  Simulator(Target simulated, const SimulatorOptions& options) : options_(options) {
    name = text("the ", simulated, " simulator");
    target = simulated;
    set_limits({options.multiprocessors, options.cluster_blocks, options.shared_bytes});
    is_simulator = true;
  }

  std::shared_ptr<void> allocate(std::size_t bytes, const Stream* /*stream*/) override {
    static constexpr std::align_val_t alignment{256};
    void* memory = bytes >> 48 == 0 ? operator new(bytes, alignment, std::nothrow) : nullptr;
    if (memory == nullptr) fail(ErrorKind::device, "cannot allocate ", bytes, " bytes on ", name);
    // All ones is a NaN in every float type, so reading what nobody wrote shows.
    std::memset(memory, 0xff, bytes);
    const auto begin = std::bit_cast<std::uintptr_t>(memory);
    const std::scoped_lock lock(mutex_);
    allocations_[begin + bytes] = begin;
    return {memory, [this, alive = shared_from_this(), end = begin + bytes](void* freed) {
              const std::scoped_lock freeing(mutex_);
              allocations_.erase(end);
              operator delete(freed, alignment);
            }};
  }

  void upload(void* to, std::span<const std::byte> from) override {
    std::memcpy(to, from.data(), from.size());
  }
  void download(std::span<std::byte> to, const void* from) override {
    std::memcpy(to.data(), from, to.size());
  }
  double time(void* /*stream*/, const std::function<void()>& queue) override {
    const auto start = std::chrono::steady_clock::now();
    queue();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  std::shared_ptr<void> create_stream() override { return nullptr; }
  void synchronize(std::optional<void*> /*stream*/) override {}

  std::shared_ptr<const LoadedKernel> load(const Kernel& kernel,
                                           const CompileOptions& /*options*/) override {
    require_room(kernel, name,
                 {limits.multiprocessors, options_.cluster_blocks, limits.shared_bytes});
    return std::make_shared<SimulatedKernel>(shared_from_this(), kernel, options_);
  }

  std::optional<TensorView::AddressRange> allocation_at(std::uintptr_t address,
                                                        void* /*stream*/) override {
    if (options_.host_memory && address != 0) return {{.begin = 0, .end = UINTPTR_MAX}};
    const std::scoped_lock lock(mutex_);
    const auto found = allocations_.upper_bound(address);
    if (found == allocations_.end() || address < found->second) return std::nullopt;
    return {{.begin = found->second, .end = found->first}};
  }

 private:
  SimulatorOptions options_;
  std::mutex mutex_;
  std::map<std::uintptr_t, std::uintptr_t> allocations_;  ///< From each one's end to its beginning.
};

}  // namespace

std::shared_ptr<Backend> open_simulator(Target target, const SimulatorOptions& options) {
  if (options.multiprocessors < 1 || options.max_steps < 1) {
    fail(ErrorKind::argument, "a simulator needs positive multiprocessors and max_steps, not ",
         options.multiprocessors, " and ", options.max_steps);
  }
  return std::make_shared<Simulator>(target, options);
}

}  // namespace lanewise::inline LANEWISE_ABI::detail
