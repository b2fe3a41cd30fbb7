#include "runtime/files.hpp"
#include "support/device_test.hpp"
#include "support/tool.hpp"

#include <lanewise/lanewise.hpp>
#include <lanewise/runtime/ahead_of_time.hpp>

#include <cmath>
#include <random>
#include <set>

namespace lanewise::test {
namespace {

namespace fs = std::filesystem;
using Origin = CompiledKernel::Origin;

/// Sets a variable for a scope.
class Setting {
 public:
  Setting(const char* name, const std::string& value)
      : name_(name), before_(detail::environment(name).value_or("")) {
    setenv(name, value.c_str(), 1);
  }
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;
  ~Setting() { setenv(name_, before_.c_str(), 1); }

 private:
  const char* name_;
  std::string before_;
};

Kernel storing(int number) {
  return trace("stores", {}, [&](Arguments& args) { store(args.tensor("x", i32, 1)(0), number); });
}

TEST(Precompiled, AnEntryNeedsNoCompilerAndIsNeverTouched) {
  const detail::TemporaryFolder folder;
  (void)Device::precompiler(Target::sm_90a, {.folder = folder.path()}).load(storing(1));
  const fs::path entry = fs::directory_iterator(folder.path())->path();
  const auto written = fs::last_write_time(entry);
  const std::string cubin = compile(storing(1)).cubin;

  const Setting shipped("LANEWISE_PRECOMPILED_DIR", folder.path());
  {
    const Setting cache("LANEWISE_CACHE_DIR", folder.path());
    const Setting tiny("LANEWISE_CACHE_MB", "1");
    EXPECT_NE(compile(storing(2)).origin, Origin::precompiled);
  }
  const Setting no_toolkit("LANEWISE_CUDA_HOME", folder.path());
  const CompileStatistics before = compile_statistics();
  const CompiledKernel found = compile(storing(1));
  EXPECT_EQ(found.origin, Origin::precompiled);
  EXPECT_EQ(found.cubin, cubin);
  EXPECT_EQ(compile_statistics().requests, before.requests + 1);
  EXPECT_EQ(compile_statistics().compilations, before.compilations);
  EXPECT_EQ(fs::last_write_time(entry), written);
}

TEST(Precompiled, WhatCannotWorkIsRefused) {
  const detail::TemporaryFolder folder;
  ASSERT_TRUE(detail::write_file(folder.path() / "file", "mine"));
  const Device device = Device::precompiler(Target::sm_90a, {.folder = folder.path() / "file"});
  EXPECT_TRUE(
      fails(ErrorKind::argument, {"cannot write", "file"}, [&] { (void)device.load(storing(1)); }));
  EXPECT_TRUE(fails(ErrorKind::device, {"runs nothing"},
                    [&] { (void)DeviceTensor(device, f32, {1}).read(); }));
  EXPECT_EQ(detail::read_file(folder.path() / "file"), "mine");
  const Setting shipped("LANEWISE_PRECOMPILED_DIR", folder.path() / "missing");
  EXPECT_TRUE(
      fails(ErrorKind::argument, {"missing", "not a folder"}, [] { (void)compile(storing(1)); }));
  EXPECT_TRUE(contains(shell("$LANEWISE precompile gemm --dtype f32 -o x").output,
                       {"only softmax takes f32"}));
}

TEST(Precompiled, TheToolCoversCallsOfAnySize) {
  const detail::TemporaryFolder folder;
  const Outcome made = shell("$LANEWISE precompile -o " + folder.path().string());
  ASSERT_EQ(made.status, 0) << made.output;
  const Setting shipped("LANEWISE_PRECOMPILED_DIR", folder.path());

  std::set<const void*> seen;
  std::string call;
  const auto check = [&](const Kernel& kernel, Grid, std::span<const LaunchArgument>) {
    if (!seen.insert(&kernel.name()).second) return;
    EXPECT_EQ(compile(kernel).origin, Origin::precompiled) << call;
  };
  const Device device = Device::precompiler(Target::sm_90a, {.folder = "", .on_launch = check});
  std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed)
  const auto up_to = [&](double most) {
    return std::lround(std::pow(most, std::uniform_real_distribution()(random)));
  };
  const auto tensor = [&](const Dims& shape) { return DeviceTensor(device, bf16, shape); };
  for (int trial = 0; trial < 500; ++trial) {
    const std::int64_t m = up_to(30000), n = 8 * up_to(4000), k = 8 * up_to(4000),
                       width = up_to(3e6), batch = up_to(100);
    call = detail::text("m=", m, " n=", n, " k=", k, " width=", width, " batch=", batch,
                        " trial=", trial);
    softmax(tensor({batch, width}), tensor({batch, width}), device.stream());
    GemmOptions options;
    if (trial % 2 == 0) options.bias = tensor({n});
    gemm(tensor({m, k}), tensor({n, k}).transposed(), tensor({m, n}), device.stream(), options);
    gemm_swiglu(tensor({m, k}), tensor({n, k}), tensor({n, k}), tensor({m, n}), device.stream());
    AttentionOptions masks{.causal = trial % 2 == 0};
    if (trial % 3 == 0) masks.kv_lengths = DeviceTensor(device, i32, {batch});
    const std::int64_t length = up_to(1e5);
    const DeviceTensor offsets(device, i32, {batch + 1});
    if (trial % 5 < 2 && (masks.kv_lengths || trial % 5 == 0)) masks.query_offsets = offsets;
    if (masks.query_offsets && !masks.kv_lengths) masks.key_offsets = offsets;
    if (masks.kv_lengths && trial % 7 < 3)
      masks.page_table = DeviceTensor(device, i32, {batch, length});
    const DeviceTensor keys =
        tensor(masks.key_offsets ? Dims{length, 8, 128}
                                 : Dims{batch, 8, masks.page_table ? 16 : length, 128});
    const Dims queries = masks.query_offsets ? Dims{m, 32, 128} : Dims{batch, 32, m, 128};
    attention(tensor(queries), keys, keys, tensor(queries), device.stream(), masks);
  }
  EXPECT_GT(seen.size(), 50U);
}

}  // namespace
}  // namespace lanewise::test
