#include "runtime/gpu.hpp"
#include "runtime/gpu_timing.hpp"

#include <lanewise/error.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <mutex>

namespace lanewise::inline LANEWISE_ABI::detail {
namespace {

/// What every GPU with clusters and that many multiprocessors can run.
constexpr int portable_cluster_blocks = 8;

/// A cluster lies within one of at most 8 groups of multiprocessors, which come in pairs. So past
/// 8 x 14 of them, some group has 16.
int cluster_blocks_among(int multiprocessors) {
  return multiprocessors > 8 * 14 ? 16 : std::min(portable_cluster_blocks, multiprocessors);
}

/// Lives as long as the process, so the deleters that it hands out may refer to it.
class Gpu final : public GpuBackend {
 public:
  explicit Gpu(int ordinal) : ordinal_(ordinal) {
    if (ordinal < 0 || ordinal >= Device::gpu_count()) {
      fail(ErrorKind::device, "there is no GPU ", ordinal, "; this process sees ",
           Device::gpu_count(), ", so check the number and CUDA_VISIBLE_DEVICES");
    }
    constexpr std::string_view doing = "being opened";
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
    const int multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    set_limits({multiprocessors, cluster_blocks_among(multiprocessors),
                attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)});
    driver_.check(driver_.retain_context(&context, device), doing);
    primary_ = context;
  }

  Gpu(Gpu& of, CUgreenCtx green, CUcontext as_context)
      : ordinal_(of.ordinal_), primary_(of.primary_) {
    CUdevResource part{};
    driver_.check(driver_.green_context_resource(green, &part, CU_DEV_RESOURCE_TYPE_SM),
                  "describing a green context");
    const auto multiprocessors = static_cast<int>(part.sm.smCount);
    const int together = std::max(1, static_cast<int>(part.sm.smCoscheduledAlignment));
    whole = &of;
    device = of.device;
    context = as_context;
    // Tunings are stored under the name, and the whole GPU's would not suit.
    name = text(multiprocessors, " multiprocessors of ", of.name);
    target = of.target;
    set_limits({multiprocessors, std::min({together, multiprocessors, portable_cluster_blocks}),
                of.limits.shared_bytes});
  }

  Backend& running(void* stream) override {
    CUcontext current = nullptr;
    if (stream == nullptr && driver_.current_context(&current) == CUDA_SUCCESS &&
        (current == nullptr || current == primary_))
      return *whole;
    CUgreenCtx green = nullptr;
    if (driver_.green_context_of(static_cast<CUstream>(stream), &green) != CUDA_SUCCESS ||
        green == nullptr)
      return *whole;
    return static_cast<Gpu*>(whole)->part_for(green);
  }

  std::shared_ptr<void> allocate(std::size_t bytes, const Stream* stream) override {
    const InContext in_context(driver_, stream == nullptr ? primary_ : context);
    const std::string doing = text("allocating ", bytes, " bytes");
    CUdeviceptr memory = 0;
    if (stream == nullptr) {
      driver_.check(driver_.allocate(&memory, bytes), doing);
      return owned(std::bit_cast<void*>(memory), primary_, [=, this] { driver_.free(memory); });
    }
    driver_.check(driver_.allocate_async(&memory, bytes, static_cast<Gpu*>(whole)->pool(),
                                         static_cast<CUstream>(stream->handle())),
                  doing);
    return owned(std::bit_cast<void*>(memory), context, [memory, this, alive = *stream] {
      driver_.free_async(memory, static_cast<CUstream>(alive.handle()));
    });
  }

  void upload(void* to, std::span<const std::byte> from) override {
    const InContext in_context(driver_, primary_);
    synchronize(std::nullopt);
    driver_.check(driver_.upload(std::bit_cast<CUdeviceptr>(to), from.data(), from.size()),
                  "copying to it");
    // A copy from pageable memory can return before its last bytes land.
    synchronize(std::nullopt);
  }

  void download(std::span<std::byte> to, const void* from) override {
    const InContext in_context(driver_, primary_);
    synchronize(std::nullopt);
    driver_.check(driver_.download(to.data(), std::bit_cast<CUdeviceptr>(from), to.size()),
                  "copying from it");
  }

  double time(void* stream, const std::function<void()>& queue) override {
    const InContext in_context(driver_, context);
    return time_as_graph(driver_, static_cast<CUstream>(stream), queue);
  }

  std::shared_ptr<void> create_stream() override {
    const InContext in_context(driver_, context);
    CUstream stream = nullptr;
    driver_.check(driver_.create_stream(&stream, CU_STREAM_NON_BLOCKING), "creating a stream");
    return owned(stream, primary_, [=, this] { driver_.destroy_stream(stream); });
  }

  void synchronize(std::optional<void*> stream) override {
    // Waiting for the primary context waits for the green ones too.
    const InContext in_context(driver_, stream ? context : primary_);
    driver_.check(stream ? driver_.synchronize_stream(static_cast<CUstream>(*stream))
                         : driver_.synchronize_context(),
                  "finishing its work");
  }

  std::shared_ptr<const LoadedKernel> load(const Kernel& kernel,
                                           const CompileOptions& options) override {
    return load_on_gpu(*this, kernel, options);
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
    const InContext in_context(driver_, context);
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    driver_.capture_status(static_cast<CUstream>(stream), &capture);
    if (capture == CU_STREAM_CAPTURE_STATUS_NONE || address == 0) return std::nullopt;
    return {{.begin = 0, .end = UINTPTR_MAX}};
  }

 private:
  Gpu& part_for(CUgreenCtx green) {
    constexpr std::string_view doing = "finding a green context";
    // Not the handle, which a later one could have too.
    unsigned long long id = 0;
    driver_.check(driver_.green_context_id(green, &id), doing);
    const std::scoped_lock lock(mutex_);
    if (!parts_.contains(id)) {
      CUcontext as_context = nullptr;
      CUdevice owner = 0;
      driver_.check(driver_.as_context(&as_context, green), doing);
      driver_.check(driver_.device_of(&owner, as_context), doing);
      if (owner != device) return *this;
      parts_.emplace(id, std::make_shared<Gpu>(*this, green, as_context));
    }
    return *parts_.at(id);
  }

  /// The device's default pool would give its memory back at each synchronisation.
  CUmemoryPool pool() {
    const std::scoped_lock lock(mutex_);
    if (pool_ != nullptr) return pool_;
    constexpr std::string_view doing = "making a pool for workspace";
    const OutsideCapture outside_capture(driver_);
    CUmemPoolProps properties{};  // NOLINT(bugprone-invalid-enum-default-initialization)
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = ordinal_};
    driver_.check(driver_.create_pool(&pool_, &properties), doing);
    cuuint64_t kept = cuuint64_t{256} << 20;
    driver_.check(driver_.set_pool_attribute(pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept),
                  doing);
    return pool_;
  }

  /// Another GPU's memory is, once peer access is on.
  [[nodiscard]] bool is_mapped_here(std::uintptr_t address) const {
    const InContext in_context(driver_, primary_);
    CUpointer_attribute which = CU_POINTER_ATTRIBUTE_DEVICE_POINTER;
    CUdeviceptr mapped = 0;
    void* answer = &mapped;
    return driver_.pointer_attributes(1, &which, &answer, address) == CUDA_SUCCESS && mapped != 0;
  }

  template <class Release>
  std::shared_ptr<void> owned(void* resource, CUcontext in, const Release& release) {
    return {resource, [this, in, release](void* /*resource*/) {
              const InContext in_context(driver_, in);
              release();
            }};
  }

  const Driver& driver_ = Driver::open();
  int ordinal_;
  CUcontext primary_ = nullptr;
  // These are the whole GPU's.
  std::mutex mutex_;
  std::map<unsigned long long, std::shared_ptr<Gpu>> parts_;
  CUmemoryPool pool_ = nullptr;
};

}  // namespace

Backend& open_gpu(int ordinal) {
  static std::map<int, std::shared_ptr<Gpu>> opened;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (!opened.contains(ordinal)) opened.emplace(ordinal, std::make_shared<Gpu>(ordinal));
  return *opened.at(ordinal);
}

}  // namespace lanewise::inline LANEWISE_ABI::detail
