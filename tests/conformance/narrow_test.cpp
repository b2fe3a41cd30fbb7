// The narrow types' conversions and products. tests/ir/type_table_test.cpp holds the simulator's
// conversions to CUDA's host code, and these hold the GPU's to the simulator's.

#include "conformance/agreement.hpp"
#include "lower/ops/float_pairs.hpp"

namespace lanewise::test {
namespace {

class NarrowOps : public Agreement {};
INSTANTIATE_TEST_SUITE_P(Conformance, NarrowOps, DeviceTest::backends(), DeviceTest::name);

constexpr std::array small_floats{e4m3, e5m2, e8m0, e2m1};

/// It has the same top half, and rounds to any of those as they do.
Value representative(const Value& bits) {
  return (bits & 0xffff0000U) | ((bits & 0xffffU) != 0).to(u32);
}

TEST_P(NarrowOps, EveryClassOfFloatNarrowsAloneAndInPairs) {
  constexpr std::int64_t count = 1 << 17;
  std::vector<Tensor> tensors;
  tensors.reserve(small_floats.size());
  for (const DType type : small_floats)
    tensors.push_back({bit_width(type) == 4 ? u8 : type, {2, bytes_of(type, count)}});
  EXPECT_TRUE(agree({.threads = 1024}, tensors, [](const Tensors& t) {
    const TileLayout layout = TileLayout::coalesced({2048}, 1024, 2);
    for (const Value part : range(static_cast<int>(count / 2048))) {
      const Tile x = (Tile::coordinates(layout, 0) + part * 2048).map([](const Value& i) {
        return ((i >> 1 << 16) | (i & 1)).bitcast(f32);
      });
      for (std::size_t i = 0; i < small_floats.size(); ++i) {
        const Tile narrow = x.to(small_floats.at(i));
        const std::vector<Value>& pair = narrow.values();
        if (bit_width(narrow.dtype()) == 8) {
          store(t[i][0].tile({2048}, {part}), narrow);
          for (const int half : {0, 1})
            store(t[i](1, part * 2048 + 2 * thread::index() + half), pair.begin()[half]);
        } else {
          store(t[i](0, part * 1024 + thread::index()), detail::packed(pair)[0].to(u8));
          store(t[i](1, part * 1024 + thread::index()),
                pair[0].bitcast(u4).to(u8) | pair[1].bitcast(u4).to(u8) << 4);
        }
      }
    }
  }));
}

TEST_P(NarrowOps, EveryFloatNarrowsAsItsClassDoesAndAsTheArithmeticOfSm80) {
  if (device().is_simulator()) GTEST_SKIP() << "2^32 numbers are for a GPU";
  const Numbers wrong = per_thread({.threads = 1024}, 64, [] {
    const Value low = grid::thread_index().to(u32);
    Var count(0);
    for (const Value top : range(1 << 16)) {
      const Value bits = top.to(u32) << 16 | low;
      for (const DType type : small_floats) {
        const auto code = [&](const Value& x) {
          return x.bitcast(f32).to(type).bitcast(bit_width(type) == 4 ? u4 : u8).to(u32);
        };
        count += (code(bits) != code(representative(bits))).to(i32);
        if (is_fp8(type))
          count += (code(bits) != inline_ptx(detail::lower::narrow_by_arithmetic(type, "%0", "%1"),
                                             {u32}, {bits.bitcast(f32)})[0])
                       .to(i32);
      }
    }
    for (const DType type : {e4m3, e5m2}) {
      const Value pair =
          inline_ptx('{' + detail::lower::widen_by_arithmetic(type, "%0", "%1") + '}', {u32},
                     {low.to(u16)})[0];
      for (const int half : {0, 1}) {
        const Value own = (pair >> 16 * half).to(u16).bitcast(f16).to(f32);
        const Value expected = (low >> 8 * half).to(u8).bitcast(type).to(f32);
        count += (own.bitcast(u32) != expected.bitcast(u32)).to(i32);
      }
    }
    return count.get();
  });
  EXPECT_EQ(wrong, Numbers(wrong.size(), 0));
}

TEST_P(NarrowOps, EveryPatternWidens) {
  Words bytes(256);
  std::iota(bytes.begin(), bytes.end(), 0);
  for (const DType type : small_floats) {
    const std::int64_t count = elements_in(type, 256);
    EXPECT_TRUE(
        agree({.threads = 64},
              {{type, {count}, bytes}, {f32, {2, count}}, {f16, {2, count}}, {bf16, {2, count}}},
              [&](const Tensors& t) {
                for (const int row : {0, 1}) {
                  const Tile x = load(t[0], TileLayout::coalesced({count}, 64, row == 0 ? 1 : 4));
                  for (std::size_t i = 1; i < t.size(); ++i) store(t[i][row], x.to(t[i].dtype()));
                }
              }))
        << " for " << to_string(type);
  }
}

/// A [64,K] times B [64,K] over 128 bytes, loaded by TMA: by wgmma from shared memory and from
/// registers, and by mma.sync.
void multiply_narrow(const Tensors& t) {
  const Shape shape{64, elements_in(t[0].dtype(), 128)};
  const SharedTensor left("a", SharedLayout::swizzled(t[0].dtype(), shape));
  const SharedTensor right("b", SharedLayout::swizzled(t[1].dtype(), shape));
  const MBarrier full("full", 1);
  block::sync();
  when(thread::index() == 0, [&] {
    full.arrive_expecting(2 * left.layout().bytes());
    tma::load(left, t[0], full);
    tma::load(right, t[1], full);
  });
  full.wait(0);
  Accumulator from_shared({64, 64}, t[2].dtype());
  Accumulator from_registers({64, 64}, t[2].dtype());
  warpgroup::mma(from_shared, left, right);
  store(t[2][0], from_shared.wait());
  warpgroup::mma(from_registers, load(left, warpgroup::mma_a_layout(shape, left.dtype())), right);
  store(t[2][1], from_registers.wait());
  store(t[3].tile({16, 64}, {warp::index(), 0}),
        warp::mma(Tile::full(warp::mma_layout({16, 64}), t[3].dtype(), 0),
                  load(left.tile({16, shape[1]}, {warp::index(), 0}),
                       warp::mma_a_layout({16, shape[1]}, left.dtype())),
                  load(right, warp::mma_b_layout(shape, right.dtype()))));
}

TEST_P(NarrowOps, ProductsOfSmallIntegersAreExact) {
  for (const auto& [left, right] :
       {std::pair{i8, i8}, {u8, i8}, {i8, u8}, {e4m3, e5m2}, {e5m2, e4m3}, {tf32, tf32}}) {
    const std::int64_t depth = elements_in(left, 128);
    const auto operand = [&](DType type, std::uint64_t seed) {
      Words bits = awkward_bits(type, static_cast<std::size_t>(64 * depth), seed);
      for (std::uint64_t& each : bits)
        each =
            is_float(type) ? detail::ir::float_bits(type, static_cast<float>(each % 11) - 5) : each;
      return Tensor{type, {64, depth}, bits};
    };
    const DType sums = is_integer(left) ? i32 : f32;
    EXPECT_TRUE(agree({},
                      {operand(left, 1), operand(right, 2), {sums, {2, 64, 64}}, {sums, {64, 64}}},
                      multiply_narrow))
        << " for " << to_string(left) << " by " << to_string(right);
  }
}

TEST_P(NarrowOps, HoppersShortAccumulatorLosesTheSameBits) {
  for (const auto& [type, mean] : {std::pair{e4m3, 0.0}, {e4m3, 2.0}, {e5m2, 0.0}, {e5m2, 0.01}}) {
    const auto operand = [&, own = type, shift = mean](std::uint64_t seed) {
      Words bits;
      for (const double x : normal(64 * 128, f32, seed))
        bits.push_back(detail::ir::float_bits(own, static_cast<float>(x * x * x + shift)));
      return Tensor{own, {64, 128}, bits};
    };
    // mma.sync keeps more, in an order that is not documented.
    EXPECT_TRUE(agree({}, {operand(1), operand(2), {f32, {2, 64, 64}}, {f32, {64, 64}}},
                      [](const Tensors& t) {
                        multiply_narrow(t);
                        block::sync();
                        store(t[3], Tile::full(warpgroup::mma_layout({64, 64}), f32, 0));
                      }))
        << " for " << to_string(type) << " around " << mean;
  }
}

TEST_P(NarrowOps, TmaRoundsToTf32) {
  Words bits = awkward_bits(f32, 64 * 32, 1);
  // Ties.
  for (std::size_t i = 1024; i < bits.size(); ++i) bits[i] = (bits[i] & ~0x1fffULL) | 0x1000;
  EXPECT_TRUE(agree({}, {{tf32, {64, 32}, bits}, {f32, {64, 32}}}, [](const Tensors& t) {
    const SharedTensor tile("tile", SharedLayout::swizzled(tf32, {64, 32}));
    const MBarrier full("full", 1);
    block::sync();
    when(thread::index() == 0, [&] {
      full.arrive_expecting(tile.layout().bytes());
      tma::load(tile, t[0], full);
    });
    full.wait(0);
    store(t[1], load(tile, warpgroup::mma_layout({64, 32})).to(f32));
  }));
}

}  // namespace
}  // namespace lanewise::test
