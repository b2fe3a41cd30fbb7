#include "layout/cute_on_host.hpp"
#include "layout/random_layouts.hpp"

#include <lanewise/dsl/sm90/wgmma.hpp>

#include <gtest/gtest.h>

#include <cute/tensor.hpp>

#include <cute/atom/mma_traits_sm80.hpp>
#include <cute/atom/mma_traits_sm90_gmma.hpp>

namespace lanewise::test {
namespace {

template <class Tuple>
IntTuple tuple_of(const Tuple& tuple) {
  if constexpr (cute::is_tuple<Tuple>::value) {
    std::vector<IntTuple> modes;
    cute::for_each(tuple, [&](const auto& mode) { modes.push_back(tuple_of(mode)); });
    return IntTuple(modes);
  } else {
    return static_cast<std::int64_t>(tuple);
  }
}

template <class CuteLayout>
Layout ours(const CuteLayout& layout) {
  return {tuple_of(layout.shape()), tuple_of(layout.stride())};
}

/// Evaluated by CuTe.
template <class CuteLayout>
std::vector<std::int64_t> cute_offsets(const CuteLayout& layout) {
  std::vector<std::int64_t> result(static_cast<std::size_t>(cute::size(layout)));
  for (std::size_t i = 0; i < result.size(); ++i) result[i] = layout(static_cast<int>(i));
  return result;
}

template <int... Values>
using Ints = cute::tuple<cute::Int<Values>...>;

/// CuTe simplifies and inverts only layouts known at compile time.
template <class A>
void expect_same_unary(const A& a) {
  SCOPED_TRACE(to_string(ours(a)));
  EXPECT_EQ(to_string(coalesce(ours(a))), to_string(ours(cute::coalesce(a))));
  EXPECT_EQ(to_string(complement(ours(a), 960)),
            to_string(ours(cute::complement(a, cute::Int<960>()))));
  EXPECT_EQ(offsets(right_inverse(ours(a))), cute_offsets(cute::right_inverse(a)));
  for (const std::int64_t offset : offsets(ours(a))) {
    ASSERT_EQ(left_inverse(ours(a))(offset), cute::left_inverse(a)(static_cast<int>(offset)));
  }
}

template <class A, class B>
void expect_same_binary(const A& a, const B& b) {
  SCOPED_TRACE(to_string(ours(a)) + " and " + to_string(ours(b)));
  EXPECT_EQ(to_string(composition(ours(a), ours(b))), to_string(ours(cute::composition(a, b))));
  EXPECT_EQ(to_string(logical_divide(ours(a), ours(b))),
            to_string(ours(cute::logical_divide(a, b))));
  EXPECT_EQ(to_string(logical_product(ours(a), ours(b))),
            to_string(ours(cute::logical_product(a, b))));
}

TEST(CuteOracle, UnaryOperations) {
  expect_same_unary(cute::Layout<cute::_4, cute::_2>());
  expect_same_unary(cute::Layout<Ints<4, 6>, Ints<6, 1>>());
  expect_same_unary(cute::Layout<Ints<2, 2>, Ints<1, 6>>());
  expect_same_unary(cute::Layout<Ints<2, 1, 6>, Ints<1, 7, 2>>());
  expect_same_unary(cute::Layout<Ints<3, 4, 5>, Ints<8, 1, 48>>());
  expect_same_unary(
      cute::Layout<cute::tuple<Ints<2, 4>, cute::_3>, cute::tuple<Ints<12, 1>, cute::_4>>());
}

TEST(CuteOracle, BinaryOperations) {
  expect_same_binary(cute::Layout<Ints<4, 6>, Ints<6, 1>>(), cute::Layout<cute::_4, cute::_2>());
  expect_same_binary(cute::Layout<Ints<4, 2, 3>, Ints<2, 1, 8>>(),
                     cute::Layout<cute::_4, cute::_2>());
  expect_same_binary(cute::Layout<Ints<6, 2>, Ints<2, 1>>(),
                     cute::Layout<Ints<4, 3>, Ints<3, 1>>());
  expect_same_binary(cute::Layout<Ints<16, 176>, Ints<176, 1>>(),
                     cute::Layout<Ints<8, 11>, Ints<1, 16>>());
}

TEST(CuteOracle, OperationsByMode) {
  const cute::Layout<Ints<2, 5>, Ints<5, 1>> tile;
  const cute::Layout<Ints<3, 4>, Ints<1, 3>> pattern;
  EXPECT_EQ(offsets(blocked_product(ours(tile), ours(pattern))),
            cute_offsets(cute::blocked_product(tile, pattern)));
  EXPECT_EQ(offsets(raked_product(ours(tile), ours(pattern))),
            cute_offsets(cute::raked_product(tile, pattern)));
  const cute::Layout<Ints<12, 32, 2>, Ints<64, 1, 32>> whole;
  const auto tiler =
      cute::make_tile(cute::Layout<cute::_3, cute::_4>(), cute::Layout<cute::_8, cute::_1>());
  EXPECT_EQ(to_string(zipped_divide(ours(whole), {{3, 4}, {8, 1}})),
            to_string(ours(cute::zipped_divide(whole, tiler))));
  const auto [kept, offset] = cute::slice_and_offset(cute::make_coord(cute::_, 5, cute::_), whole);
  EXPECT_EQ(to_string(slice(ours(whole), {all, 5, all}).layout), to_string(ours(kept)));
  EXPECT_EQ(slice(ours(whole), {all, 5, all}).offset, offset);
}

TEST(CuteOracle, RandomLayoutsEvaluateAndComposeAlike) {
  RandomLayouts random;
  const auto power = [&] { return 1 << random.between(0, 3); };
  const auto stride = [&] { return static_cast<int>(random.between(0, 40)); };
  for (int round = 0; round < 500; ++round) {
    const auto a =
        cute::make_layout(cute::make_shape(power(), cute::make_shape(power(), 3 * power())),
                          cute::make_stride(stride(), cute::make_stride(stride(), stride())));
    const auto b = cute::make_layout(power(), power());
    ASSERT_EQ(offsets(ours(a)), cute_offsets(a));
    ASSERT_EQ(ours(a).cosize(), cute::cosize(a));
    ASSERT_EQ(offsets(composition(ours(a), ours(b))), cute_offsets(cute::composition(a, b)))
        << to_string(ours(a)) << " o " << to_string(ours(b));
  }
}

TEST(CuteOracle, Swizzles) {
  for (int offset = 0; offset < 4096; ++offset) {
    ASSERT_EQ(Swizzle::for_row_bytes(128)(offset), (cute::Swizzle<3, 4, 3>()(offset)));
    ASSERT_EQ(Swizzle::for_row_bytes(32)(offset), (cute::Swizzle<1, 4, 3>()(offset)));
    ASSERT_EQ(Swizzle(2, 1, 5)(offset), (cute::Swizzle<2, 1, 5>()(offset)));
  }
}

TEST(CuteOracle, TensorCoreFragments) {
  using Sync = cute::MMA_Traits<cute::SM80_16x8x16_F32F16F16F32_TN>;
  EXPECT_EQ(offsets(warp::mma_layout({16, 16}).thread_value()), cute_offsets(Sync::ALayout()));
  EXPECT_EQ(offsets(warp::mma_b_layout({8, 16}).thread_value()), cute_offsets(Sync::BLayout()));
  EXPECT_EQ(offsets(warp::mma_layout({16, 8}).thread_value()), cute_offsets(Sync::CLayout()));
  EXPECT_EQ(offsets(warpgroup::mma_layout({64, 176}).thread_value()),
            cute_offsets(cute::GMMA::CLayout_64xN<176>()));
  EXPECT_EQ(offsets(warpgroup::mma_layout({64, 16}).thread_value()),
            cute_offsets(cute::GMMA::ALayout_64x16()));
}

}  // namespace
}  // namespace lanewise::test
