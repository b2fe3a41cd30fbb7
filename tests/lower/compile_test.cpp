#include "lower/spelling.hpp"
#include "sim/step.hpp"
#include "support/kernel_test.hpp"

#include <lanewise/ops.hpp>

namespace lanewise::test {
namespace {

TEST(OpTable, EveryOpIsLoweredAndSimulated) {
  for (const detail::ir::OpRow& row : detail::ir::op_table) {
    EXPECT_NE(detail::lower::spellings()[row.opcode], nullptr) << row.name;
    EXPECT_NE(detail::sim::handlers()[row.opcode], nullptr) << row.name;
  }
}

class Compile : public testing::TestWithParam<Route> {
 protected:
  void SetUp() override {
    if (!has_route(GetParam())) GTEST_SKIP() << "built without LLVM";
  }
};

INSTANTIATE_TEST_SUITE_P(Through, Compile, testing::Values(Route::llvm, Route::nvrtc),
                         [](const auto& route) { return to_string(route.param); });

TEST_P(Compile, GemmUsesHoppersFastPath) {
  const Kernel kernel = catalog::gemm(Target::sm_90a, bf16, 4096, 4096, 4096);
  EXPECT_TRUE(contains(
      to_ptx(kernel, {.route = GetParam()}),
      {".target sm_90a", "wgmma.mma_async", "multicast::cluster", "setmaxnreg", "stmatrix"}));
  const CompiledKernel compiled = compile(kernel, {.route = GetParam()});
  EXPECT_TRUE(compiled.cubin.starts_with("\177ELF"));
  EXPECT_EQ(compiled.registers, 168);
  EXPECT_EQ(compiled.spill_bytes, 0);
  EXPECT_EQ(compiled.shared_bytes, kernel.shared_bytes());
  EXPECT_TRUE(compiled.advisories.empty());
}

TEST_P(Compile, SoftmaxCompilesForEveryTarget) {
  for (const Target target : {Target::sm_80, Target::sm_100a, Target::sm_103a, Target::sm_120}) {
    EXPECT_GT(compile(catalog::softmax(target, f16, 65536), {.route = GetParam()}).registers, 0);
  }
}

TEST_P(Compile, NoPlainNegationReachesAnIntegerExtreme) {
  const Kernel kernel = trace("extreme", {.threads = 32}, [](Arguments& args) {
    const GlobalTensor x = args.tensor("x", i32, 1);
    const Value negated = -load(x(0));
    store(x(4), negated);
    store(x(5), max(max(negated, load(x(1)) * -1), max(load(x(2)), abs(load(x(3))))));
  });
  const std::string ptx = to_ptx(kernel, {.route = GetParam()});
  EXPECT_TRUE(contains(ptx, {"sub.cc.u32"}));
  EXPECT_FALSE(contains(ptx, {"neg.s32"}));
}

TEST_P(Compile, AWarpIsRejoinedOnceAfterALoopOfAtomics) {
  const auto rejoins = [](DType type) {
    const Kernel kernel = trace("rejoin", {.threads = 64}, [&](Arguments& args) {
      const GlobalTensor x = args.tensor("x", type, 1);
      when(thread::lane() < 5, [&] { atomic::min(x(0), 1); });
      block::sync();
      store(x(1), 0, thread::index() == 0);
      block::sync();
    });
    EXPECT_GT(compile(kernel, {.route = GetParam()}).registers, 0);
    const std::string ptx = to_ptx(kernel, {.route = GetParam()});
    const std::size_t first = ptx.find("bar.warp.sync");
    return first < ptx.find("bar.sync") && first == ptx.rfind("bar.warp.sync");
  };
  EXPECT_TRUE(rejoins(f32));
  EXPECT_FALSE(rejoins(i32));
}

TEST_P(Compile, AFactorInRegistersIsWrittenInEachPassOfItsLoop) {
  const auto is_renewed = [](bool is_invariant) {
    const Kernel kernel = trace("factor", {}, [&](Arguments& args) {
      const GlobalTensor x = args.tensor("x", bf16, 2, {.vector = 8});
      const SharedTensor b("b", SharedLayout::swizzled(bf16, {64, 64}));
      const auto factor = [&] { return load(x, warpgroup::mma_layout({64, 64})); };
      const Tile outside = factor();
      Accumulator sums({64, 64});
      for ([[maybe_unused]] const Value step : range(x.extent(0))) {
        warpgroup::mma(sums, is_invariant ? outside : factor(), b);
        warpgroup::wait(0);
      }
      store(args.tensor("out", f32, 2), sums.wait());
    });
    EXPECT_EQ(compile(kernel, {.route = GetParam()}).spill_bytes, 0);
    return to_ptx(kernel, {.route = GetParam()}).find(", 0, 0x3210;") != std::string::npos;
  };
  EXPECT_TRUE(is_renewed(true));
  EXPECT_FALSE(is_renewed(false));
}

/// Holds more values at once than `registers` can.
Kernel starved(int registers, int min_blocks_per_sm) {
  return trace(
      "starved", {.threads = 256, .min_blocks_per_sm = min_blocks_per_sm}, [&](Arguments& args) {
        const GlobalTensor x = args.tensor("x", f32, 1, {.vector = 4});
        const auto body = [&] {
          const Tile values = load(x, TileLayout::coalesced({16384}, 128, 4));
          store(x, values / reduce(values, 0, combine::sum));
        };
        block::specialize(
            {{.warps = 4, .registers = registers, .body = body}, {.warps = 4, .body = [] {}}});
      });
}

TEST_P(Compile, ReportsSpills) {
  EXPECT_GT(compile(starved(0, 4), {.route = GetParam()}).spill_bytes, 0);
}

TEST_P(Compile, AnAdvisoryIsAnErrorUnlessAllowed) {
  const Kernel kernel = trace("cramped", {.threads = 256}, [](Arguments& args) {
    const GlobalTensor out = args.tensor("out", f32, 2);
    const SharedTensor a("a", SharedLayout::swizzled(f16, {64, 64}));
    const auto body = [&] {
      Accumulator sums({64, 64});
      warpgroup::mma(sums, a, a);
      store(out, sums.wait());
    };
    block::specialize({{.warps = 4, .registers = 24, .body = body}, {.warps = 4, .body = [] {}}});
  });
  EXPECT_TRUE(fails(ErrorKind::compile, {"'cramped' would run slowly", "C75", "allow_advisories"},
                    [&] { compile(kernel, {.route = GetParam()}); }));
  EXPECT_FALSE(compile(kernel, {.route = GetParam(), .allow_advisories = true}).advisories.empty());
}

TEST_P(Compile, BadInlinePtxGivesTheAssemblersWords) {
  const Kernel kernel =
      trace("typo", {}, [](Arguments&) { inline_ptx("frobnicate.b32 %0;", {u32}, {}); });
  EXPECT_TRUE(fails(ErrorKind::compile, {"kernel 'typo'", "frobnicate"},
                    [&] { compile(kernel, {.route = GetParam()}); }));
}

}  // namespace
}  // namespace lanewise::test
