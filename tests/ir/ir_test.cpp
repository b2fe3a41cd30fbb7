#include "support/kernel_test.hpp"

#include <cmath>

namespace lanewise::test {
namespace {

using detail::ir::Opcode;

std::string ir_of(const std::function<void(const GlobalTensor&, const Value&)>& body) {
  return to_string(trace("k", {.threads = 32}, [&](Arguments& args) {
    const GlobalTensor x = args.tensor("x", i32, 1, {.extents = {8}});
    body(x, args.scalar("n", i32));
  }));
}

std::size_t count(const std::string& text, const std::string& word) {
  std::size_t found = 0;
  for (std::size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + 1))
    ++found;
  return found;
}

TEST(Ir, PrintsStructuredRegions) {
  EXPECT_EQ(ir_of([](const GlobalTensor& x, const Value& n) {
              for (const Value i : range(n)) when(i != 3, [&] { store(x(0), i); });
            }),
            R"(kernel "k" target=sm_90a threads=32 cluster=1 min_blocks_per_sm=1 {
  parameter 0: u64 = address of "x"
  parameter 1: i32 = "n"
  %0:u64 = parameter index=0
  %1:i32 = parameter index=1
  $2:i32 = variable 0
  loop {
    %3:i32 = read $2
    %4:boolean = lt %3, %1
    exit_unless %4
    %5:i32 = read $2
    %6:boolean = ne %5, 3
    if %6 {
      store %0, true, %5 space=global
    }
    %7:i32 = read $2
    %8:i32 = add %7, 1
    write $2, %8
  }
}
)");
}

TEST(Ir, FoldsSharesAndRemoves) {
  const std::string ir = ir_of([](const GlobalTensor& x, const Value& n) {
    Var unread(n / 7);
    when(n > 0, [&] { unread = n - 1; });
    store(x(0), (n * (constant(i32, 6) - 5) + 0) * n + n * n);
  });
  EXPECT_EQ(count(ir, "= mul"), 1) << ir;
  EXPECT_EQ(count(ir, "= add %"), 1) << ir;
  EXPECT_EQ(count(ir, "= sub") + count(ir, "= div") + count(ir, "variable") + count(ir, "if "), 0)
      << ir;
}

TEST(Ir, DoesNotShareAValueFromAClosedRegion) {
  const std::string ir = ir_of([](const GlobalTensor& x, const Value& n) {
    when(n > 0, [&] { store(x(0), n * n); });
    store(x(0), n * n);
  });
  EXPECT_EQ(count(ir, "= mul"), 2) << ir;
}

TEST(Ir, VerifierRejectsMalformedModules) {
  const auto rejected = [](const std::string& reason,
                           const std::function<void(detail::ir::Builder&)>& build) {
    detail::ir::Builder builder;
    build(builder);
    builder.module.body = builder.close_region();
    return fails(ErrorKind::internal, {reason}, [&] { detail::ir::Verifier::run(builder.module); });
  };
  EXPECT_TRUE(rejected("its types must be N N -> N", [](auto& b) {
    b.emit({.opcode = Opcode::add, .operands = {b.constant(i32, 1), b.constant(u32, 1)}}, {i32});
  }));
  EXPECT_TRUE(rejected("not defined here",
                       [](auto& b) { b.emit({.opcode = Opcode::neg, .operands = {0}}, {f32}); }));
  EXPECT_TRUE(rejected("attributes", [](auto& b) { b.emit({.opcode = Opcode::fence}); }));
  EXPECT_TRUE(rejected("directly inside a loop", [](auto& b) {
    b.emit({.opcode = Opcode::exit_unless, .operands = {b.constant(boolean, 1)}});
  }));
}

TEST(Ir, HalfTypesRoundTripAndRoundToEven) {
  using detail::ir::as_float;
  using detail::ir::float_bits;
  for (const DType type : {f16, bf16}) {
    for (detail::ir::Bits bits = 0; std::isfinite(as_float(type, bits + 1)); ++bits) {
      const float low = as_float(type, bits);
      const float middle = low + (as_float(type, bits + 1) - low) / 2;
      ASSERT_EQ(float_bits(type, -low), bits | 0x8000U);
      ASSERT_EQ(float_bits(type, middle), bits + bits % 2);
      ASSERT_EQ(float_bits(type, std::nextafter(middle, infinity)), bits + 1);
    }
  }
  EXPECT_EQ(as_float(f16, 1), 0x1p-24F);
  EXPECT_EQ(as_float(f16, float_bits(f16, 65519)), 65504);
  EXPECT_EQ(as_float(f16, float_bits(f16, 65520)), infinity);
}

}  // namespace
}  // namespace lanewise::test
