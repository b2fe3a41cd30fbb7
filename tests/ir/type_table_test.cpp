// The tables of element types and tensor-core instructions. CUDA's own host conversions are the
// oracle for float formats.

#include "support/errors.hpp"

#include <lanewise/dlpack.hpp>
#include <lanewise/dsl.hpp>
#include <lanewise/runtime.hpp>

#include <cuda_fp4.h>

#include <bit>
#include <cmath>

namespace lanewise::test {
namespace {

using detail::FloatFormat;

/// Every pattern decodes as the oracle's does. Every number, every tie between two, and the floats
/// on either side of each encode as the oracle's do.
template <class Oracle, class Storage>
void expect_format(const FloatFormat& format) {
  const unsigned patterns = 2U << (format.exponent_bits + format.mantissa_bits);
  const auto decoded = [](unsigned bits) {
    return static_cast<float>(std::bit_cast<Oracle>(static_cast<Storage>(bits)));
  };
  const auto expect_encoded = [&](float value) {
    ASSERT_EQ(detail::ir::encode(format, value), std::bit_cast<Storage>(Oracle(value))) << value;
  };
  for (unsigned bits = 0; bits < patterns; ++bits) {
    const float number = decoded(bits);
    const float own = detail::ir::decode(format, bits);
    ASSERT_EQ(std::isnan(own), std::isnan(number)) << bits;
    if (std::isnan(number)) continue;
    ASSERT_EQ(std::bit_cast<unsigned>(own), std::bit_cast<unsigned>(number)) << bits;
    // Taken from below, a step also reaches the tie that lies past the largest number.
    const float step = bits % (patterns / 2) == 0 ? 0 : number - decoded(bits - 1);
    for (const float value : {number, number - step / 2, number + step / 2, 4 * number}) {
      if (std::isnan(value)) continue;
      for (const float near :
           {value, std::nextafter(value, infinity), std::nextafter(value, -infinity)})
        expect_encoded(near);
    }
  }
  expect_encoded(NAN);
}

TEST(TypeTable, FloatFormatsRoundAsCudaDoes) {
  expect_format<__half, std::uint16_t>(detail::type_row(f16).format);
  expect_format<__nv_bfloat16, std::uint16_t>(detail::type_row(bf16).format);
  expect_format<__nv_fp8_e4m3, std::uint8_t>(detail::type_row(e4m3).format);
  expect_format<__nv_fp8_e5m2, std::uint8_t>(detail::type_row(e5m2).format);
  expect_format<__nv_fp4_e2m1, std::uint8_t>(detail::type_row(e2m1).format);
}

// Every float rounds to 8 bits or fewer as one of these does: each top half, with and without a
// rest.
TEST(TypeTable, EveryClassOfFloatNarrowsAsCudaDoes) {
  using detail::ir::float_bits;
  for (std::uint32_t i = 0; i < 1U << 17; ++i) {
    const auto x = std::bit_cast<float>(i >> 1 << 16 | (i & 1));
    if (std::isnan(x)) continue;
    ASSERT_EQ(float_bits(e4m3, x), __nv_cvt_float_to_fp8(x, __NV_SATFINITE, __NV_E4M3)) << x;
    ASSERT_EQ(float_bits(e5m2, x), __nv_cvt_float_to_fp8(x, __NV_SATFINITE, __NV_E5M2)) << x;
    ASSERT_EQ(float_bits(e2m1, x), __nv_cvt_float_to_fp4(x, __NV_E2M1, cudaRoundNearest)) << x;
    ASSERT_EQ(float_bits(e8m0, x), __nv_cvt_float_to_e8m0(x, __NV_SATFINITE, cudaRoundPosInf)) << x;
  }
  for (std::uint8_t bits = 0; bits < 255; ++bits)
    ASSERT_EQ(detail::ir::as_float(e8m0, bits),
              static_cast<float>(std::bit_cast<__nv_fp8_e8m0>(bits)));
}

TEST(TypeTable, NamesAndDlpackCodesLeadBackToTheirRows) {
  for (const detail::TypeRow& row : detail::type_table) {
    EXPECT_EQ(parse_dtype(to_string(row.type)), row.type);
    EXPECT_EQ(int{is_float(row.type)} + int{is_integer(row.type)} + int{row.type == boolean}, 1);
    if (row.type == boolean || row.type == tf32) continue;
    EXPECT_EQ(from_dlpack({static_cast<std::uint8_t>(row.dlpack_code),
                           static_cast<std::uint8_t>(row.bits), 1}),
              row.type);
  }
  EXPECT_EQ(from_dlpack({kDLBfloat, 16, 1}), bf16);
  EXPECT_EQ(from_dlpack({kDLFloat, 16, 1}), f16);
  EXPECT_EQ(from_dlpack({kDLInt, 8, 1}), i8);
  EXPECT_EQ(from_dlpack({kDLUInt, 64, 1}), u64);
  EXPECT_EQ(bytes_of(bf16, 3), 6);
  EXPECT_EQ(unit_roundoff(bf16), 0x1p-8);
  EXPECT_TRUE(fails(ErrorKind::argument, {"'fp8'", "bf16"}, [] { parse_dtype("fp8"); }));
}

TEST(MmaTable, OperandLayoutsFollowTheElementWidth) {
  EXPECT_EQ(warp::mma_a_layout({16, 16}, f16), warp::mma_layout({16, 16}));
  // The PTX ISA's figure for m16n8k32: element i of a lane is 4 * (lane % 4) + i % 4 + 16 * (i / 8)
  // along K, and 8 rows down for i from 4 to 7 and 12 to 15.
  const TileLayout bytes = warp::mma_a_layout({16, 32}, i8);
  for (int i = 0; i < 16; ++i) {
    EXPECT_EQ(bytes.value_coordinate(i, 0), i / 4 % 2 * 8);
    EXPECT_EQ(bytes.value_coordinate(i, 1), i % 4 + 16 * (i / 8));
  }
  EXPECT_EQ(bytes.thread_digits()[0], (TileLayout::Digit{4, 1, 4}));
}

TEST(Stamp, AKernelFromOtherHeadersIsRefusedEverywhere) {
  detail::ir::Module module = detail::module_of(trace("stale", {}, [](Arguments&) {}));
  ++module.stamp.value;
  const Kernel stale = detail::make_kernel(module);
  for (const std::function<void()>& use : std::vector<std::function<void()>>{
           [&] { (void)Device::simulator(Target::sm_90a).load(stale); }, [&] { compile(stale); },
           [&] { to_ptx(stale); }, [&] { to_cuda(stale); },
           [&] { export_kernel(stale, "/nowhere", "stale"); }})
    EXPECT_TRUE(fails(ErrorKind::argument, {"different headers", "recompile"}, use));
}

TEST(Stamp, CodeFromOtherHeadersCannotAddToATrace) {
  EXPECT_TRUE(fails(ErrorKind::argument, {"different headers"}, [] {
    trace("stale", {}, [](Arguments&) {
      ++detail::active_tracer->value;
      (void)thread::index();
    });
  }));
}

}  // namespace
}  // namespace lanewise::test
