// What the host pays: a warm call beside a bare driver launch, which needs a GPU, and a kernel's
// first use beside ptxas alone, which does not.

#include <lanewise/dsl/trace.hpp>
#include <lanewise/ops.hpp>

#include <cuda.h>
#include <dlfcn.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <new>

namespace {

using namespace lanewise;
namespace fs = std::filesystem;
using Action = std::function<void()>;

thread_local std::int64_t allocations = 0;

double seconds(const Action& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

Action bare_launch(const Stream& stream) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  const auto find = [&]<class Signature>(Signature* /*type*/, const char* name) {
    return reinterpret_cast<Signature*>(dlsym(driver, name));
  };
  const auto require = [](CUresult result) {
    if (result != CUDA_SUCCESS) throw std::runtime_error("the driver refused a bare launch");
  };
  const CompiledKernel empty = compile(trace("empty", {}, [](Arguments&) {}));
  CUcontext context = nullptr;
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  require(find(decltype (&cuDevicePrimaryCtxRetain)(), "cuDevicePrimaryCtxRetain")(&context, 0));
  require(find(decltype (&cuCtxSetCurrent)(), "cuCtxSetCurrent")(context));
  require(find(decltype (&cuModuleLoadData)(), "cuModuleLoadData")(&module, empty.cubin.data()));
  require(find(decltype (&cuModuleGetFunction)(), "cuModuleGetFunction")(&function, module,
                                                                         empty.symbol.c_str()));
  return [=, launch = find(decltype (&cuLaunchKernel)(), "cuLaunchKernel")] {
    require(launch(function, 1, 1, 1, 128, 1, 1, 0, static_cast<CUstream>(stream.handle()), nullptr,
                   nullptr));
  };
}

void time_warm_calls() {
  // Few enough that the driver's queue never fills, so that only the host is timed.
  constexpr int calls = 200;
  constexpr int rounds = 101;
  const Device device = Device::gpu();
  const Stream stream = device.create_stream();
  const DeviceTensor x(device, bf16, {128, 128});
  const DeviceTensor w(device, bf16, {128, 128});
  const DeviceTensor y(device, bf16, {128, 128});
  const TensorView b = w.transposed();
  const auto head = [](const TensorView& matrix) {
    return TensorView(matrix.data(), bf16, {1, 1, 128, 128});
  };
  const std::array heads{head(x), head(w), head(y)};
  const std::vector<std::pair<const char*, Action>> contenders{
      {"bare launch", bare_launch(stream)},
      {"softmax", [&] { softmax(x, y, stream); }},
      {"gemm", [&] { gemm(x, b, y, stream); }},
      {"gemm_swiglu", [&] { gemm_swiglu(x, w, w, y, stream); }},
      {"attention", [&] { attention(heads[0], heads[1], heads[1], heads[2], stream); }}};
  std::vector<std::vector<double>> times(contenders.size());
  std::vector<std::int64_t> allocated(contenders.size());
  for (std::size_t turn = 0; turn < rounds * contenders.size(); ++turn) {
    const std::size_t i = turn % contenders.size();
    contenders[i].second();
    stream.synchronize();
    times[i].push_back(seconds([&] {
      const std::int64_t before = allocations;
      for (int call = 0; call < calls; ++call) contenders[i].second();
      allocated[i] += allocations - before;
    }));
  }
  stream.synchronize();
  fmt::print("Warm calls on {}\n", device.name());
  for (std::size_t i = 0; i < contenders.size(); ++i) {
    fmt::print("  {:<12} {:5.2f} us  {:.2f} of bare  {} allocations\n", contenders[i].first,
               median(times[i]) / calls * 1e6, median(times[i]) / median(times[0]), allocated[i]);
  }
}

const std::map<std::string, std::function<Kernel()>>& kernels() {
  static const std::map<std::string, std::function<Kernel()>> all{
      {"softmax", [] { return catalog::softmax(Target::sm_90a, bf16, 4096); }},
      {"gemm", [] { return catalog::gemm(Target::sm_90a, bf16, 8192, 8192, 8192); }},
      {"gemm_swiglu", [] { return catalog::gemm_swiglu(Target::sm_90a, bf16, 8192, 8192, 8192); }},
      {"attention", [] { return catalog::attention(Target::sm_90a, bf16, 128); }}};
  return all;
}

void run(std::vector<std::string> command) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  pid_t child = 0;
  int status = 0;
  if (posix_spawnp(&child, words[0], nullptr, nullptr, words.data(), environ) != 0 ||
      waitpid(child, &status, 0) < 0 || status != 0) {
    throw std::runtime_error(command[0] + " failed");
  }
}

std::string find_ptxas() {
  const char* chosen = std::getenv("LANEWISE_CUDA_HOME");
  for (const char* root :
       {chosen != nullptr ? chosen : LANEWISE_BUILD_CUDA_HOME, "/usr/local/cuda"}) {
    if (fs::exists(fs::path(root) / "bin/ptxas")) return fs::path(root) / "bin/ptxas";
  }
  return "ptxas";
}

/// Tracing and compiling, each time as the first thing that a new process does.
void time_first_uses(const fs::path& folder) {
  constexpr int rounds = 5;
  setenv("LANEWISE_CACHE_DIR", (folder / "cache").c_str(), 1);
  fmt::print("First use, in a new process\n");
  for (const auto& [name, make] : kernels()) {
    std::ofstream(folder / "kernel.ptx") << to_ptx(make());
    const auto in_new_process = [&] {
      run({fs::read_symlink("/proc/self/exe"), "--first-use", name, folder / "seconds"});
      double taken = 0;
      std::ifstream(folder / "seconds") >> taken;
      return taken;
    };
    std::vector<double> alone;
    std::vector<double> cold;
    std::vector<double> from_disk;
    for (int round = 0; round < rounds; ++round) {
      alone.push_back(seconds([&] {
        run({find_ptxas(), "-arch=sm_90a", folder / "kernel.ptx", "-o", folder / "kernel.cubin"});
      }));
      fs::remove_all(folder / "cache");
      cold.push_back(in_new_process());
      from_disk.push_back(in_new_process());
    }
    fmt::print(
        "  {:<12} ptxas alone {:5.1f} ms  cold {:5.1f} ms ({:.2f} of ptxas)  from disk {:4.1f} ms "
        "(1/{:.0f} of cold)\n",
        name, median(alone) * 1e3, median(cold) * 1e3, median(cold) / median(alone),
        median(from_disk) * 1e3, median(cold) / median(from_disk));
  }
}

}  // namespace

void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(std::max<std::size_t>(bytes, 1))) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  std::free(memory);
}

int main(int argc, char** argv) {
  try {
    if (argc == 4 && std::string_view(argv[1]) == "--first-use") {
      const double taken = seconds([&] { compile(kernels().at(argv[2])()); });
      std::ofstream(argv[3]) << taken;
      return 0;
    }
    if (argc > 1) throw std::runtime_error("it takes no arguments");
    if (Device::gpu_count() > 0) time_warm_calls();
    std::fflush(stdout);
    std::string folder = fs::temp_directory_path() / "lanewise-bench-XXXXXX";
    if (mkdtemp(folder.data()) == nullptr) throw std::runtime_error("cannot make " + folder);
    time_first_uses(folder);
    fs::remove_all(folder);
    return 0;
  } catch (const std::exception& error) {
    std::fputs(("lanewise_bench_host: " + std::string(error.what()) + '\n').c_str(), stderr);
    return 1;
  }
}
