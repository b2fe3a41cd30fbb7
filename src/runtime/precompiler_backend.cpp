// A device that compiles what is loaded on it, and runs nothing.

#include "runtime/backend.hpp"
#include "runtime/precompile.hpp"

#include <lanewise/error.hpp>
#include <lanewise/runtime/ahead_of_time.hpp>

#include <algorithm>
#include <atomic>
#include <bit>

namespace lanewise::inline LANEWISE_ABI::detail {
namespace {

class IdleKernel final : public LoadedKernel {
 public:
  IdleKernel(std::shared_ptr<Backend> on, const Kernel& loaded, const PrecompileOptions& options)
      : LoadedKernel(std::move(on), loaded), options_(options) {
    resident_blocks =
        std::int64_t{std::max(1, options.multiprocessors / kernel.cluster())} * kernel.cluster();
  }

  void launch(Backend& /*on*/, void* /*stream*/, Grid grid,
              std::span<const LaunchArgument> arguments, BoundArguments& /*bound*/) const override {
    if (options_.on_launch) options_.on_launch(kernel, grid, arguments);
  }

 private:
  const PrecompileOptions& options_;
};

class Precompiler final : public Backend {
 public:
  Precompiler(Target compiled_for, PrecompileOptions options) : options_(std::move(options)) {
    name = text("the ", compiled_for, " precompiler");
    target = compiled_for;
    set_limits({options_.multiprocessors, options_.cluster_blocks, options_.shared_bytes});
  }

  /// Addresses that differ, with nothing behind them.
  std::shared_ptr<void> allocate(std::size_t bytes, const Stream* /*stream*/) override {
    if (bytes >> 48 != 0) fail(ErrorKind::device, "cannot allocate ", bytes, " bytes on ", name);
    return {std::shared_ptr<void>(),
            std::bit_cast<void*>(next_.fetch_add(bytes / 256 * 256 + 256))};
  }

  void upload(void* /*to*/, std::span<const std::byte> /*from*/) override {}
  void download(std::span<std::byte> /*to*/, const void* /*from*/) override {
    fail(ErrorKind::device, name, " runs nothing, so there is nothing to read");
  }
  double time(void* /*stream*/, const std::function<void()>& /*queue*/) override {
    fail(ErrorKind::device, name, " runs nothing, so there is nothing to time");
  }

  std::shared_ptr<void> create_stream() override { return nullptr; }
  void synchronize(std::optional<void*> /*stream*/) override {}

  std::shared_ptr<const LoadedKernel> load(const Kernel& kernel,
                                           const CompileOptions& options) override {
    if (!options_.folder.empty()) precompile(kernel, options, options_.folder);
    return std::make_shared<IdleKernel>(shared_from_this(), kernel, options_);
  }

  std::optional<TensorView::AddressRange> allocation_at(std::uintptr_t /*address*/,
                                                        void* /*stream*/) override {
    return {{.begin = 0, .end = UINTPTR_MAX}};
  }

 private:
  PrecompileOptions options_;
  std::atomic<std::uintptr_t> next_ = std::uintptr_t{1} << 48;
};

}  // namespace

std::shared_ptr<Backend> open_precompiler(Target target, const PrecompileOptions& options) {
  if (options.multiprocessors < 1)
    fail(ErrorKind::argument, "a GPU cannot have ", options.multiprocessors, " multiprocessors");
  return std::make_shared<Precompiler>(target, options);
}

}  // namespace lanewise::inline LANEWISE_ABI::detail
