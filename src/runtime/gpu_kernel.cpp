#include "runtime/explain.hpp"
#include "runtime/gpu.hpp"
#include "runtime/tensor_maps.hpp"
#include "runtime/wait_watch.hpp"

#include <lanewise/detail/per_thread.hpp>
#include <lanewise/error.hpp>

#include <mutex>

namespace lanewise::inline LANEWISE_ABI::detail {
namespace {

/// Code that nothing holds any longer. The last holder may let go during a capture, or in a
/// callback that cannot call the driver, so it is unloaded when something else is next loaded.
class RetiredCode {
 public:
  static void add(CUlibrary library) {
    const std::scoped_lock lock(mutex);
    libraries.push_back(library);
  }

  /// The driver waits for launches that still need it.
  static void unload(const Driver& driver) {
    std::unique_lock lock(mutex);
    const std::vector<CUlibrary> retired = std::exchange(libraries, {});
    lock.unlock();
    for (CUlibrary library : retired) driver.unload_library(library);
  }

 private:
  static inline std::mutex mutex;
  static inline std::vector<CUlibrary> libraries;
};

class GpuKernel final : public LoadedKernel {
 public:
  GpuKernel(GpuBackend& gpu, const Kernel& loaded, const CompileOptions& options)
      : LoadedKernel(gpu.shared_from_this(), loaded) {
    const CompiledKernel compiled = compile(kernel, options);
    // Waits that can time out are slow anyway.
    if (options.wait_limit_ms == 0) warn_if_slow(kernel, compiled);
    shared_bytes_ = compiled.shared_bytes;
    const InContext in_context(driver_, gpu.context);
    const OutsideCapture outside_capture(driver_);
    const std::string doing = text("loading kernel '", kernel.name(), '\'');
    if (options.wait_limit_ms > 0)
      wait_records_ = WaitWatch::start(kernel, options.wait_limit_ms).records_address();
    RetiredCode::unload(driver_);
    CUlibrary library = nullptr;
    driver_.check(driver_.load_library(&library, compiled.cubin.data(), nullptr, nullptr, 0,
                                       nullptr, nullptr, 0),
                  doing);
    library_.reset(library, RetiredCode::add);
    driver_.check(driver_.library_kernel(&in_any_context_, library, compiled.symbol.c_str()),
                  doing);
    const auto set = [&](CUfunction_attribute attribute, std::int64_t value) {
      driver_.check(driver_.set_kernel_attribute(attribute, static_cast<int>(value),
                                                 in_any_context_, gpu.device),
                    doing);
    };
    set(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes_);
    if (kernel.cluster() > 8) set(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
    driver_.check(driver_.kernel_function(&function_, in_any_context_), doing);
    resident_blocks = count_resident_blocks(doing);
    if (resident_blocks == 0) {
      fail(ErrorKind::device, backend->name, " cannot fit a cluster of ", kernel.cluster(),
           " blocks of kernel '", kernel.name(), "'; use a smaller cluster, or less shared memory");
    }
  }

  void launch(Backend& on, void* stream, Grid grid, std::span<const LaunchArgument> /*arguments*/,
              BoundArguments& bound) const override {
    const ir::Module& module = module_of(kernel);
    const InContext in_context(driver_, static_cast<GpuBackend&>(on).context);
    auto& maps = per_thread<std::vector<CUtensorMap>, GpuKernel>();
    auto& addresses = per_thread<std::vector<void*>, GpuKernel>();
    maps.resize(bound.tensor_maps.size());
    for (std::size_t i = 0; i < maps.size(); ++i)
      encode_tensor_map(driver_, bound.tensor_maps[i], maps[i]);
    addresses.clear();
    for (ir::Bits& value : bound.parameters) {
      const bool is_map =
          module.parameters[addresses.size()].kind == ir::Parameter::Kind::tensor_map;
      addresses.push_back(is_map ? static_cast<void*>(&maps[value]) : &value);
    }

    std::uint64_t wait_records = wait_records_;
    if (wait_records != 0) addresses.push_back(&wait_records);

    // A cooperative grid needs the whole GPU, so it cannot also start early.
    CUlaunchAttribute attribute{};
    if (module.cooperative) {
      attribute.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
      attribute.value.cooperative = 1;
    } else {
      attribute.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
      attribute.value.programmaticStreamSerializationAllowed = 1;
    }
    CUlaunchConfig config = configuration(grid);
    config.hStream = static_cast<CUstream>(stream);
    config.attrs = &attribute;
    config.numAttrs = module.cooperative || module.starts_early ? 1 : 0;
    lend_to_capture(config.hStream);
    CUfunction function =
        &on == backend.get() ? function_ : reinterpret_cast<CUfunction>(in_any_context_);
    if (const CUresult result = driver_.launch(&config, function, addresses.data(), nullptr)) {
      driver_.check(result, text("launching kernel '", kernel.name(), '\''));
    }
  }

 private:
  /// A graph holds the code for as long as it, or anything made from it, can run.
  void lend_to_capture(CUstream stream) const {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUgraph graph = nullptr;
    driver_.capture_info(stream, &status, nullptr, &graph, nullptr, nullptr, nullptr);
    if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return;
    using Held = std::shared_ptr<CUlib_st>;
    const auto release = [](void* held) { delete static_cast<Held*>(held); };
    constexpr std::string_view doing = "giving a kernel to a graph";
    CUuserObject object = nullptr;
    driver_.check(driver_.create_user_object(&object, new Held(library_), release, 1,
                                             CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
                  doing);
    driver_.check(driver_.give_to_graph(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE), doing);
  }

  [[nodiscard]] CUlaunchConfig configuration(Grid grid) const {
    CUlaunchConfig config{};
    config.gridDimX = static_cast<unsigned>(grid.x);
    config.gridDimY = static_cast<unsigned>(grid.y);
    config.gridDimZ = static_cast<unsigned>(grid.z);
    config.blockDimX = static_cast<unsigned>(kernel.threads());
    config.blockDimY = config.blockDimZ = 1;
    config.sharedMemBytes = static_cast<unsigned>(shared_bytes_);
    return config;
  }

  [[nodiscard]] std::int64_t count_resident_blocks(const std::string& doing) const {
    const CUlaunchConfig config = configuration(kernel.cluster());
    int count = 0;
    if (kernel.cluster() > 1) {
      const CUresult result = driver_.active_clusters(&count, function_, &config);
      if (result != CUDA_ERROR_INVALID_CLUSTER_SIZE) driver_.check(result, doing);
      return std::int64_t{count} * kernel.cluster();
    }
    driver_.check(driver_.blocks_per_multiprocessor(&count, function_, kernel.threads(),
                                                    config.sharedMemBytes),
                  doing);
    return std::int64_t{count} * backend->limits.multiprocessors;
  }

  const Driver& driver_ = Driver::open();
  std::shared_ptr<CUlib_st> library_;
  CUkernel in_any_context_ = nullptr;
  CUfunction function_ = nullptr;
  std::int64_t shared_bytes_ = 0;
  std::uint64_t wait_records_ = 0;
};

}  // namespace

std::shared_ptr<const LoadedKernel> load_on_gpu(GpuBackend& gpu, const Kernel& kernel,
                                                const CompileOptions& options) {
  // Larger clusters than are sure to fit often do, and the driver is the judge of that.
  require_room(kernel, gpu.name,
               {gpu.limits.multiprocessors, kernel.cluster(), gpu.limits.shared_bytes});
  return std::make_shared<GpuKernel>(gpu, kernel, options);
}

}  // namespace lanewise::inline LANEWISE_ABI::detail
