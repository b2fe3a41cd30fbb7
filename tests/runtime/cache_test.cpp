#include "runtime/cache.hpp"
#include "runtime/files.hpp"
#include "runtime/toolkit.hpp"
#include "support/kernel_test.hpp"
#include "support/tool.hpp"

#include <chrono>
#include <cstdlib>

namespace lanewise::test {
namespace {

namespace fs = std::filesystem;
using detail::Assembled;
using detail::DiskCache;
using Origin = CompiledKernel::Origin;

std::vector<fs::path> files_in(const fs::path& folder) {
  return {fs::directory_iterator(folder), fs::directory_iterator()};
}

Assembled entry(char filler) { return {.cubin = std::string(1000, filler) + '\0', .log = "log"}; }

TEST(Cache, KeyedOnCodeTargetAndRoute) {
  const detail::TemporaryFolder folder;
  const std::string before = detail::environment("LANEWISE_CACHE_DIR").value_or("");
  setenv("LANEWISE_CACHE_DIR", folder.path().c_str(), 1);
  const auto kernel = [&](int captured, Target target) {
    return trace(folder.path().filename(), {.target = target},
                 [&](Arguments& args) { store(args.tensor("x", i32, 1)(0), captured); });
  };
  const CompiledKernel first = compile(kernel(1, Target::sm_90a));
  EXPECT_EQ(first.origin, Origin::compiler);
  EXPECT_EQ(compile(kernel(1, Target::sm_90a)).origin, Origin::memory_cache);
  EXPECT_EQ(compile(kernel(1, Target::sm_90a)).registers, first.registers);
  EXPECT_NE(compile(kernel(2, Target::sm_90a)).cubin, first.cubin);
  EXPECT_NE(compile(kernel(1, Target::sm_80)).cubin, first.cubin);
  EXPECT_EQ(compile(kernel(3, Target::sm_90a), {.cache = false}).origin, Origin::compiler);
  EXPECT_EQ(files_in(folder.path()).size(), 3);
  EXPECT_EQ(compile(kernel(1, Target::sm_90a), {.route = Route::nvrtc}).origin,
            has_route(Route::llvm) ? Origin::compiler : Origin::memory_cache);
  setenv("LANEWISE_CACHE_DIR", before.c_str(), 1);
}

TEST(Cache, ADamagedOrMisplacedEntryIsAMiss) {
  const detail::TemporaryFolder folder;
  const DiskCache cache(folder.path(), 1 << 20);
  cache.add("key", entry('a'));
  EXPECT_EQ(cache.find("key"), entry('a'));
  const fs::path file = files_in(folder.path()).at(0);
  fs::copy_file(file, folder.path() / ("other" + file.extension().string()));
  EXPECT_FALSE(cache.find("other"));

  const std::string whole = detail::read_file(file).value_or("");
  for (std::size_t at = 0; at < whole.size(); at += 13) {
    std::string flipped = whole;
    flipped[at] ^= 1;
    for (const std::string& damaged : {whole.substr(0, at), flipped}) {
      ASSERT_TRUE(detail::write_file(file, damaged));
      ASSERT_FALSE(cache.find("key")) << at;
    }
  }
  cache.add("key", entry('b'));
  EXPECT_EQ(cache.find("key"), entry('b'));
}

TEST(Cache, EvictsTheLeastRecentlyUsedAndNothingElse) {
  const detail::TemporaryFolder folder;
  const DiskCache disk(folder.path(), 2500);
  detail::MemoryCache memory(2500);
  ASSERT_TRUE(detail::write_file(folder.path() / "notes.txt", std::string(9000, 'x')));
  const auto exercise = [&](auto& cache) {
    cache.add("a", entry('a'));
    cache.add("b", entry('b'));
    for (const fs::path& file : files_in(folder.path()))
      fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
    EXPECT_TRUE(cache.find("a"));
    cache.add("c", entry('c'));
    EXPECT_TRUE(cache.find("a") && cache.find("c"));
    EXPECT_FALSE(cache.find("b"));
  };
  exercise(disk);
  exercise(memory);
  EXPECT_TRUE(fs::exists(folder.path() / "notes.txt"));
}

TEST(Cache, SixteenProcessesShareOneFolder) {
  const detail::TemporaryFolder folder;
  const Outcome outcome = shell("cd " + folder.path().string() + R"(
    export LANEWISE_CACHE_DIR=cache
    for i in $(seq 16); do "$LANEWISE" emit softmax --width 64 --form cubin -o $i.cubin & done; wait
    ls -i cache > before
    "$LANEWISE" emit softmax --width 64 --form cubin -o warm.cubin
    ls -i cache | cmp - before || exit
    LANEWISE_CACHE_DIR=/proc/unwritable "$LANEWISE" emit softmax --width 64 --form cubin -o cold.cubin || exit
    for i in $(seq 16) warm; do cmp $i.cubin cold.cubin || exit; done)");
  EXPECT_EQ(outcome.status, 0) << outcome.output;
  EXPECT_EQ(files_in(folder.path() / "cache").size(), 1);
}

TEST(Cache, NothingIsKeptFromAFullDisk) {
  if (!has_route(Route::llvm)) GTEST_SKIP() << "NVRTC writes no files";
  const detail::TemporaryFolder folder;
  const std::string emit = "LANEWISE_CACHE_DIR=" + (folder.path() / "cache").string() +
                           " $LANEWISE emit softmax --form cubin -o /dev/null";
  EXPECT_TRUE(contains(shell("trap '' XFSZ; ulimit -f 0; " + emit).output, {"is the disk full?"}));

  // The real one also succeeds when its writes fail.
  fs::create_directory(folder.path() / "bin");
  detail::replace_file(folder.path() / "bin/ptxas",
                       "#!/bin/sh\n" + (detail::toolkit_roots()[0] / "bin/ptxas").string() +
                           " \"$@\"\n[ $# = 1 ] || truncate -s -100 \"$5\"\n");
  fs::permissions(folder.path() / "bin/ptxas", fs::perms::owner_all);
  EXPECT_TRUE(contains(shell("LANEWISE_CUDA_HOME=" + folder.path().string() + ' ' + emit).output,
                       {"wrote only part of", "TMPDIR"}));
  EXPECT_FALSE(fs::exists(folder.path() / "cache"));
}

}  // namespace
}  // namespace lanewise::test
