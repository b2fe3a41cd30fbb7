#include "hopper_gemm.hpp"
#include "support/kernel_test.hpp"
#include "support/reference.hpp"

namespace lanewise::test {
namespace {

class GemmKit : public DeviceTest {};
INSTANTIATE_TEST_SUITE_P(On, GemmKit, DeviceTest::backends(), DeviceTest::name);

TEST_P(GemmKit, TheLessonsKernelTakesAnyShapeAndGrid) {
  const Function function = device().load(examples::hopper_gemm());
  // Fewer steps than are overlapped, one ragged tile, and many tiles for each block.
  for (const auto& [m, n, k] :
       {std::array<std::int64_t, 3>{1, 8, 8}, {130, 264, 328}, {600, 520, 72}}) {
    const GuardedTensor a(device(), bf16, {m, k}, {}, normal(m * k, bf16, 1));
    const GuardedTensor w(device(), bf16, {n, k}, {}, normal(n * k, bf16, 2));
    const GuardedTensor out(device(), bf16, {m, n});
    function.launch(stream(), m < 200 ? function.resident_blocks() : 2, {a, w, out});
    EXPECT_TRUE(close(out.read(),
                      reference_product(a.read(), w.read(), static_cast<std::size_t>(m),
                                        static_cast<std::size_t>(n)),
                      bf16, 1.01));
  }
}

TEST(GemmKitRules, TheLessonsKernelAssemblesCleanly) {
  const CompiledKernel compiled = compile(examples::hopper_gemm());
  EXPECT_EQ(compiled.spill_bytes, 0);
  EXPECT_TRUE(compiled.advisories.empty());
}

TEST(GemmKitRules, MisuseIsRefusedWithTheUsersLine) {
  EXPECT_TRUE(fails(ErrorKind::argument, {"cannot be 96 by 256", "m is 128 or 256"},
                    [] { kit::GemmBudget({.m = 96, .n = 256, .out_dtype = bf16}); }));
  const auto write = [](DType type, const Shape& shape, int stored_steps) {
    trace("misuse", {.threads = 256}, [&](Arguments& args) {
      kit::GemmOutput output(kit::GemmBudget({.m = 128, .n = 256, .out_dtype = bf16}),
                             args.tensor("out", type, 2));
      for (int step = 0; step < stored_steps; ++step) output.store_held(step);
      const Value zero = constant(i32, 0);
      output.write(Tile::full(warpgroup::mma_layout(shape), f32, 0), {zero, zero, zero});
    });
  };
  write(bf16, {64, 256}, 4);
  EXPECT_TRUE(fails(ErrorKind::trace, {"gemm_kit_test.cpp", "a held tile would be lost"},
                    [&] { write(bf16, {64, 256}, 3); }));
  EXPECT_TRUE(fails(ErrorKind::trace, {"wrong layout"}, [&] { write(bf16, {64, 128}, 4); }));
  EXPECT_TRUE(
      fails(ErrorKind::trace, {"the budget is for bf16"}, [&] { write(f32, {64, 256}, 4); }));
}

}  // namespace
}  // namespace lanewise::test
