#include "runtime/files.hpp"
#include "runtime/toolkit.hpp"
#include "support/device_test.hpp"
#include "support/tool.hpp"

#include <lanewise/lanewise.hpp>
#include <lanewise/runtime/ahead_of_time.hpp>

namespace lanewise::test {
namespace {

namespace fs = std::filesystem;

class Exported : public DeviceTest {};
INSTANTIATE_TEST_SUITE_P(On, Exported, DeviceTest::gpus(), DeviceTest::name);

/// Builds `main` with every C file in the folder, and runs it.
Outcome run_c(const fs::path& folder, const std::string& main, const std::string& libraries = "") {
  EXPECT_TRUE(detail::write_file(folder / "main.c", main));
  std::string paths;
  for (const fs::path& root : detail::toolkit_roots())
    paths +=
        detail::text(" -isystem ", root.string(), "/include", " -L", root.string(), "/lib64/stubs");
  return shell(detail::text("cd ", folder.string(),
                            " && cc -std=c11 -pedantic -Wall -Wextra -Werror *.c", paths, libraries,
                            " && ./a.out"));
}

/// Its names would end a comment or a string, were they not tamed.
Kernel scaling() {
  return trace("scale */ \"", {.threads = 64}, [](Arguments& args) {
    const GlobalTensor row = args.tensor("int\n", f32, 2, {.vector = 4})[block::index()];
    const Value factor = args.scalar("*/", f32);
    const Value offset = args.scalar("offset", i8);
    store(row, load(row, TileLayout::coalesced({256}, 64, 4)) * factor + offset.to(f32));
  });
}

constexpr const char* mock_driver = R"(
#include <cuda.h>
#include <stdio.h>
#include <string.h>
#pragma GCC diagnostic ignored "-Wunused-parameter"
CUresult cuModuleLoadData(CUmodule* module, const void* image) { return memcmp(image, "\177ELF", 4) != 0; }
CUresult cuModuleUnload(CUmodule module) { return 0; }
CUresult cuModuleGetFunction(CUfunction* f, CUmodule m, const char* name) { *f = (CUfunction)f; return 0; }
CUresult cuFuncSetAttribute(CUfunction f, CUfunction_attribute a, int value) { return 0; }
CUresult cuCtxGetDevice(CUdevice* device) { return 0; }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute a, CUdevice d) { *value = 10; return 0; }
CUresult cuOccupancyMaxActiveClusters(int* n, CUfunction f, const CUlaunchConfig* c) { *n = 3; return 0; }
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* n, CUfunction f, int t, size_t s) { *n = 2; return 0; }
CUresult cuLaunchKernelEx(const CUlaunchConfig* c, CUfunction f, void** parameters, void** extra) {
  printf("launch %u blocks of %u at %llu\n", c->gridDimX, c->blockDimX, *(CUdeviceptr*)parameters[0]);
  return 0;
})";

TEST(Export, TheLauncherChecksItsArgumentsAndThenLaunches) {
  const detail::TemporaryFolder folder;
  export_kernel(scaling(), folder.path(), "scale", {.note = "*/ ?\?/\n#error"});
  EXPECT_EQ(detail::read_file(folder.path() / "scale.cubin"), compile(scaling()).cubin);
  const Outcome outcome = run_c(folder.path(), std::string(mock_driver) + R"(
#include "scale.h"
int main(void) {
  const lanewise_exported_tensor views[] = {
      {4096, {3, 8}, {8, 1}}, {4100, {3, 8}, {8, 1}}, {4096, {3, 6}, {8, 1}}, {4096, {-3, 8}, {8, 1}}, {0, {3, 8}, {8, 1}}};
  scale_kernel kernel;
  if (scale_load(&kernel) || kernel.resident_blocks != 20) return 1;
  for (int i = 0; i < 6; ++i) {
    const char* problem;
    if (scale_launch(&kernel, 0, 3, 1, 1, i < 5 ? views + i : 0, 2.0f, -1, &problem)) puts(problem);
  }
  return scale_unload(&kernel);
})");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.output,
            "launch 3 blocks of 64 at 4096\n"
            "argument 'int_' must have stride 1 along axis 1, and its address and other strides in "
            "multiples of 4 elements\n"
            "argument 'int_' must have a multiple of 4 elements along axis 1\n"
            "argument 'int_' must have extents from 0 to below 2^31\n"
            "argument 'int_' must start at a multiple of its element's 4 bytes, other than 0\n"
            "argument 'int_' is null\n");
}

TEST(Export, OnlyAnEarlierExportIsReplaced) {
  const detail::TemporaryFolder folder;
  export_kernel(scaling(), folder.path(), "again");
  export_kernel(scaling(), folder.path(), "again");
  for (const std::string ending : {"h", "c", "cubin"}) {
    const fs::path mine = folder.path() / detail::text(ending, '.', ending);
    ASSERT_TRUE(detail::write_file(mine, "mine"));
    EXPECT_TRUE(fails(ErrorKind::argument, {mine, "not from an export"},
                      [&] { export_kernel(scaling(), folder.path(), ending); }));
    EXPECT_EQ(detail::read_file(mine), "mine");
  }
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), fs::directory_iterator()), 6);
  for (const char* name : {"", "1st", "../up", "a b"})
    EXPECT_TRUE(fails(ErrorKind::argument, {"C identifier"},
                      [&] { export_kernel(scaling(), folder.path(), name); }));
}

TEST(Export, EveryLibraryKernelGivesCThatCompiles) {
  const detail::TemporaryFolder folder;
  for (const std::string op :
       {"softmax --width 3000000", "gemm", "gemm_swiglu --target sm_100a", "attention --causal"}) {
    const Outcome outcome =
        shell(detail::text("$LANEWISE export ", op, " -o ", folder.path().string()));
    ASSERT_EQ(outcome.status, 0) << outcome.output;
  }
  EXPECT_TRUE(contains(*detail::read_file(folder.path() / "gemm.h"),
                       {"arg1: b, with shape [1, 4096, 4096]"}));
  const Outcome outcome = run_c(folder.path(), R"(
#include "attention.h"
#include "gemm.h"
#include "gemm_swiglu.h"
#include "softmax_step1.h"
#include "softmax_step2.h"
int main(void) { return 0; })",
                                " -ffunction-sections -Wl,--gc-sections");
  EXPECT_EQ(outcome.status, 0) << outcome.output;
}

TEST_P(Exported, AProgramInCRunsThemWithOnlyTheDriver) {
  const detail::TemporaryFolder folder;
  const Route route = GetParam() == Backend::llvm ? Route::llvm : Route::nvrtc;
  export_kernel(scaling(), folder.path(), "scale", {.compile = {.route = route}});
  ASSERT_EQ(shell(detail::text("$LANEWISE export gemm --route ", to_string(route), " -o ",
                               folder.path().string()))
                .status,
            0);
  const Outcome outcome = run_c(folder.path(), R"(
#include "gemm.h"
#include "scale.h"
#include <stdio.h>
#include <string.h>
#define TRY(call) if (call) return printf("%s: %s\n", #call, problem ? problem : "")
enum { m = 1000, n = 520, k = 256 };
static uint16_t a[m][k], w[n][k], out[m][n];
static uint16_t bf16(float value) { uint32_t bits; memcpy(&bits, &value, 4); return bits >> 16; }

int main(void) {
  const char* problem = 0;
  float row[4] = {1, 2, 3, 4};
  CUcontext context;
  lanewise_exported_tensor t[] = {{0, {1, m, k}, {0, k, 1}}, {0, {1, n, k}, {0, k, 1}}, {0, {1, m, n}, {0, n, 1}}, {0, {1, 4}, {4, 1}}};
  void* host[] = {a, w, out, row};
  const size_t bytes[] = {sizeof a, sizeof w, sizeof out, sizeof row};
  for (int i = 0; i < m * k; ++i) a[i / k][i % k] = bf16(i / k % 7);
  for (int i = 0; i < n * k; ++i) w[i / k][i % k] = bf16(i / k % 5);
  TRY(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
  for (int i = 0; i < 4; ++i) TRY(cuMemAlloc(&t[i].data, bytes[i]) || cuMemcpyHtoD(t[i].data, host[i], bytes[i]));
  gemm_kernel gemm;
  scale_kernel scale;
  TRY(gemm_load(&gemm) || scale_load(&scale));
  TRY(gemm_launch(&gemm, 0, gemm.resident_blocks, 1, 1, t, t + 1, t + 2, &problem));
  TRY(scale_launch(&scale, 0, 1, 1, 1, t + 3, 2, -9, &problem));
  for (int i = 2; i < 4; ++i) TRY(cuMemcpyDtoH(host[i], t[i].data, bytes[i]));
  int right = 0;
  for (int i = 0; i < m * n; ++i) right += out[i / n][i % n] == bf16(k * (i / n % 7) * (i % n % 5));
  printf("%d %g %g\n", right, row[0], row[3]);
  return gemm_unload(&gemm) || scale_unload(&scale);
})",
                                " -lcuda");
  EXPECT_EQ(outcome.output, "520000 -7 -1\n");
  EXPECT_EQ(outcome.status, 0);
}

}  // namespace
}  // namespace lanewise::test
