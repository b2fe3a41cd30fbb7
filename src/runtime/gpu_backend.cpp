#include "runtime/backend.hpp"
#include "runtime/driver.hpp"
#include "runtime/gpu_timing.hpp"
#include "runtime/tensor_maps.hpp"
#include "runtime/wait_watch.hpp"

#include <lanewise/error.hpp>

#include <algorithm>
#include <array>
#include <bit>

namespace lanewise::inline LANEWISE_ABI::detail {
namespace {

/// Makes a context current for a scope, whatever the calling thread had before.
class InContext {
 public:
  InContext(const Driver& driver, CUcontext context) : driver_(driver) {
    CUcontext current = nullptr;
    driver.current_context(&current);
    pushed_ = current != context && driver.push_context(context) == CUDA_SUCCESS;
  }
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext() {
    CUcontext popped = nullptr;
    if (pushed_) driver_.pop_context(&popped);
  }

 private:
  const Driver& driver_;
  bool pushed_ = false;
};

/// Allows calls that a graph capture on this thread would otherwise refuse, such as loading code.
class OutsideCapture {
 public:
  explicit OutsideCapture(const Driver& driver) : driver_(driver) {
    driver_.exchange_capture_mode(&mode_);
  }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;
  ~OutsideCapture() { driver_.exchange_capture_mode(&mode_); }

 private:
  const Driver& driver_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

class GpuKernel final : public LoadedKernel {
 public:
  GpuKernel(std::shared_ptr<Backend> on, const Kernel& loaded, const CompileOptions& options,
            CUcontext context)
      : LoadedKernel(std::move(on), loaded), context_(context) {
    const CompiledKernel compiled = compile(kernel, options);
    shared_bytes_ = compiled.shared_bytes;
    const InContext in_context(driver_, context_);
    const OutsideCapture outside_capture(driver_);
    const std::string doing = text("loading kernel '", kernel.name(), '\'');
    if (options.wait_limit_ms > 0)
      wait_records_ = WaitWatch::start(kernel, options.wait_limit_ms).records_address();
    CUmodule module = nullptr;
    driver_.check(driver_.load_module(&module, compiled.cubin.data()), doing);
    module_.reset(module, [&driver = driver_, context](CUmodule unloaded) {
      // Launches that are still queued need the code.
      const InContext unloading(driver, context);
      driver.synchronize_context();
      driver.unload_module(unloaded);
    });
    driver_.check(driver_.module_function(&function_, module, compiled.symbol.c_str()), doing);
    const auto set = [&](CUfunction_attribute attribute, std::int64_t value) {
      driver_.check(driver_.set_function_attribute(function_, attribute, static_cast<int>(value)),
                    doing);
    };
    set(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes_);
    if (kernel.cluster() > 8) set(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
    resident_blocks = count_resident_blocks(doing);
    if (resident_blocks == 0) {
      fail(ErrorKind::device, backend->name, " cannot fit a cluster of ", kernel.cluster(),
           " blocks of kernel '", kernel.name(), "'; use a smaller cluster, or less shared memory");
    }
  }

  void launch(void* stream, Grid grid, std::span<const LaunchArgument> /*arguments*/,
              BoundArguments& bound) const override {
    const ir::Module& module = module_of(kernel);
    const InContext in_context(driver_, context_);
    thread_local std::vector<CUtensorMap> maps;
    thread_local std::vector<void*> addresses;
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
    if (const CUresult result = driver_.launch(&config, function_, addresses.data(), nullptr)) {
      driver_.check(result, text("launching kernel '", kernel.name(), '\''));
    }
  }

 private:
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
      driver_.check(driver_.active_clusters(&count, function_, &config), doing);
      return std::int64_t{count} * kernel.cluster();
    }
    driver_.check(driver_.blocks_per_multiprocessor(&count, function_, kernel.threads(),
                                                    config.sharedMemBytes),
                  doing);
    return std::int64_t{count} * backend->multiprocessors;
  }

  const Driver& driver_ = Driver::open();
  CUcontext context_;
  std::shared_ptr<CUmod_st> module_;
  CUfunction function_ = nullptr;
  std::int64_t shared_bytes_ = 0;
  std::uint64_t wait_records_ = 0;
};

/// Lives as long as the process, so the deleters that it hands out may refer to it.
class Gpu final : public Backend {
 public:
  explicit Gpu(int ordinal) : ordinal_(ordinal) {
    if (ordinal < 0 || ordinal >= Device::gpu_count()) {
      fail(ErrorKind::device, "there is no GPU ", ordinal, "; this process sees ",
           Device::gpu_count(), ", so check the number and CUDA_VISIBLE_DEVICES");
    }
    constexpr std::string_view doing = "being opened";
    CUdevice device = 0;
    driver_.check(driver_.device(&device, ordinal), doing);
    const auto attribute = [&](CUdevice_attribute which) {
      int value = 0;
      driver_.check(driver_.device_attribute(&value, which, device), doing);
      return value;
    };
    std::array<char, 256> model{};
    driver_.check(driver_.device_name(model.data(), model.size() - 1, device), doing);
    name = model.data();
    target = target_for_gpu(name, attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                            attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
    multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    shared_limit_ = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    driver_.check(driver_.retain_context(&context_, device), doing);
  }

  std::shared_ptr<void> allocate(std::size_t bytes, const Stream* stream) override {
    const InContext in_context(driver_, context_);
    const std::string doing = text("allocating ", bytes, " bytes");
    CUdeviceptr memory = 0;
    if (stream == nullptr) {
      driver_.check(driver_.allocate(&memory, bytes), doing);
      return owned(std::bit_cast<void*>(memory), [=, this] { driver_.free(memory); });
    }
    driver_.check(driver_.allocate_async(&memory, bytes, static_cast<CUstream>(stream->handle())),
                  doing);
    return owned(std::bit_cast<void*>(memory), [memory, this, alive = *stream] {
      driver_.free_async(memory, static_cast<CUstream>(alive.handle()));
    });
  }

  void upload(void* to, std::span<const std::byte> from) override {
    const InContext in_context(driver_, context_);
    synchronize(std::nullopt);
    driver_.check(driver_.upload(std::bit_cast<CUdeviceptr>(to), from.data(), from.size()),
                  "copying to it");
    // A copy from pageable memory can return before its last bytes land.
    synchronize(std::nullopt);
  }

  void download(std::span<std::byte> to, const void* from) override {
    const InContext in_context(driver_, context_);
    synchronize(std::nullopt);
    driver_.check(driver_.download(to.data(), std::bit_cast<CUdeviceptr>(from), to.size()),
                  "copying from it");
  }

  double time(void* stream, const std::function<void()>& queue) override {
    const InContext in_context(driver_, context_);
    return time_as_graph(driver_, static_cast<CUstream>(stream), queue);
  }

  std::shared_ptr<void> create_stream() override {
    const InContext in_context(driver_, context_);
    CUstream stream = nullptr;
    driver_.check(driver_.create_stream(&stream, CU_STREAM_NON_BLOCKING), "creating a stream");
    return owned(stream, [=, this] { driver_.destroy_stream(stream); });
  }

  void synchronize(std::optional<void*> stream) override {
    const InContext in_context(driver_, context_);
    driver_.check(stream ? driver_.synchronize_stream(static_cast<CUstream>(*stream))
                         : driver_.synchronize_context(),
                  "finishing its work");
  }

  std::shared_ptr<const LoadedKernel> load(const Kernel& kernel,
                                           const CompileOptions& options) override {
    if (kernel.shared_bytes() > shared_limit_) {
      fail(ErrorKind::device, "kernel '", kernel.name(), "' needs ", kernel.shared_bytes(),
           " bytes of shared memory but a block on ", name, " can have ", shared_limit_,
           "; use smaller tiles or fewer stages");
    }
    return std::make_shared<GpuKernel>(shared_from_this(), kernel, options, context_);
  }

  std::optional<TensorView::AddressRange> allocation_at(std::uintptr_t address,
                                                        void* stream) override {
    std::array which{CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                     CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    CUdeviceptr begin = 0;
    std::size_t bytes = 0;
    int owner = ordinal_;
    std::array<void*, 3> answers{&begin, &bytes, &owner};
    driver_.pointer_attributes(which.size(), which.data(), answers.data(), address);
    if (bytes != 0 && owner != ordinal_ && !is_mapped_here(address)) return std::nullopt;
    if (bytes != 0) return {{.begin = begin, .end = begin + bytes}};
    // Memory that a graph allocates does not exist until the graph runs.
    const InContext in_context(driver_, context_);
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    driver_.capture_status(static_cast<CUstream>(stream), &capture);
    if (capture == CU_STREAM_CAPTURE_STATUS_NONE || address == 0) return std::nullopt;
    return {{.begin = 0, .end = UINTPTR_MAX}};
  }

 private:
  /// Another GPU's memory is, once peer access is on.
  [[nodiscard]] bool is_mapped_here(std::uintptr_t address) const {
    const InContext in_context(driver_, context_);
    CUpointer_attribute which = CU_POINTER_ATTRIBUTE_DEVICE_POINTER;
    CUdeviceptr mapped = 0;
    void* answer = &mapped;
    return driver_.pointer_attributes(1, &which, &answer, address) == CUDA_SUCCESS && mapped != 0;
  }

  template <class Release>
  std::shared_ptr<void> owned(void* resource, const Release& release) {
    return {resource, [this, release](void* /*resource*/) {
              const InContext in_context(driver_, context_);
              release();
            }};
  }

  const Driver& driver_ = Driver::open();
  int ordinal_;
  int shared_limit_ = 0;
  CUcontext context_ = nullptr;
};

}  // namespace

std::shared_ptr<Backend> open_gpu(int ordinal) { return std::make_shared<Gpu>(ordinal); }

}  // namespace lanewise::inline LANEWISE_ABI::detail
