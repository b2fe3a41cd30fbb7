#include "layout/random_layouts.hpp"
#include "support/errors.hpp"

#include <set>

namespace lanewise::test {
namespace {

constexpr int rounds = 300;

std::size_t distinct_offsets(const Layout& layout) {
  const std::vector<std::int64_t> all_offsets = offsets(layout);
  return std::set(all_offsets.begin(), all_offsets.end()).size();
}

TEST(Layout, PrintsAndEvaluatesNestedCoordinates) {
  const Layout layout({4, {2, 3}}, {6, {1, 2}});
  EXPECT_EQ(to_string(layout), "(4,(2,3)):(6,(1,2))");
  EXPECT_EQ(layout.size(), 24);
  EXPECT_EQ(layout({3, {1, 2}}), 23);
  EXPECT_EQ(layout({3, 5}), 23);
  EXPECT_EQ(layout(23), 23);
  EXPECT_EQ(to_string(Layout::row_major({2, {3, 4}})), "(2,(3,4)):(12,(4,1))");
}

TEST(Layout, RefusesMalformedInput) {
  EXPECT_TRUE(fails(ErrorKind::layout, {"nest in the same way"}, [] { Layout({2, 3}, 1); }));
  EXPECT_TRUE(fails(ErrorKind::layout, {"positive extents"}, [] { Layout(0, 1); }));
  EXPECT_TRUE(
      fails(ErrorKind::layout, {"overflows"}, [] { Layout({1LL << 40, 1LL << 40}, {1, 1}); }));
}

TEST(LayoutAlgebra, CoalesceKeepsTheFunctionAndLeavesNothingToMerge) {
  RandomLayouts random;
  for (int round = 0; round < rounds; ++round) {
    const Layout layout = round % 2 == 0 ? random.any() : random.tiling();
    const Layout merged = coalesce(layout);
    ASSERT_EQ(offsets(merged), offsets(layout)) << to_string(layout);
    for (std::size_t i = 1; i < merged.leaves().size(); ++i) {
      const Layout::Leaf before = merged.leaves()[i - 1];
      ASSERT_NE(before.extent * before.stride, merged.leaves()[i].stride) << to_string(layout);
    }
  }
}

TEST(LayoutAlgebra, CompositionMeetsItsDefinitionOrRefuses) {
  RandomLayouts random;
  int composed = 0;
  for (int round = 0; round < 10 * rounds; ++round) {
    const Layout outer = random.any();
    const Layout inner = round % 2 == 0 ? random.any(2) : random.tiling(2, 3);
    try {
      const Layout result = composition(outer, inner);
      std::vector<std::int64_t> expected = offsets(inner);
      for (std::int64_t& offset : expected) offset = outer(offset);
      ASSERT_EQ(offsets(result), expected) << to_string(outer) << " o " << to_string(inner);
      ++composed;
    } catch (const Error& error) {
      ASSERT_TRUE(contains(error.what(), {"cannot compose"}));
    }
  }
  EXPECT_GT(composed, 4 * rounds);
}

TEST(LayoutAlgebra, CompositionRefusesWhatIsNoLayoutOfTheSameModes) {
  EXPECT_TRUE(fails(ErrorKind::layout, {"(4,6,8):(2,3,5)", "6:3"},
                    [] { composition({{4, 6, 8}, {2, 3, 5}}, {6, 3}); }));
  // Each mode composes alone, but their sum carries.
  EXPECT_TRUE(fails(ErrorKind::layout, {"cannot compose"},
                    [] { composition({{2, 2}, {1, 10}}, {{2, 2}, {1, 1}}); }));
}

TEST(LayoutAlgebra, ComplementIncreasesAndFillsTheGaps) {
  RandomLayouts random;
  for (int round = 0; round < rounds; ++round) {
    const Layout layout = random.tiling();
    const std::int64_t extent = random.between(1, 2 * layout.cosize());
    const Layout rest = complement(layout, extent);
    const Layout both = Layout::of_modes({layout, rest});
    ASSERT_TRUE(std::ranges::is_sorted(offsets(rest)));
    ASSERT_EQ(distinct_offsets(both), both.size()) << to_string(layout);
    ASSERT_EQ(both.cosize(), both.size());
    ASSERT_GE(both.size(), extent);
  }
  EXPECT_TRUE(fails(ErrorKind::layout, {"no complement"}, [] { complement({{2, 2}, {1, 1}}, 8); }));
}

TEST(LayoutAlgebra, DivisionReordersTheSameOffsetsTileByTile) {
  RandomLayouts random;
  for (int round = 0; round < rounds; ++round) {
    const Layout tile = random.tiling(2, 3);
    const std::int64_t span = Layout::of_modes({tile, complement(tile)}).size();
    const Layout layout({span, random.between(1, 3)}, {random.between(1, 5), 1000});
    const Layout divided = logical_divide(layout, tile);
    ASSERT_EQ(offsets(divided.mode(0)), offsets(composition(layout, tile)));
    ASSERT_TRUE(std::ranges::is_permutation(offsets(divided), offsets(layout)));
  }
  EXPECT_EQ(to_string(zipped_divide({{128, 176}, {176, 1}}, {{64, 1}, {16, 1}})),
            "((64,16),(2,11)):((176,1),(11264,16))");
}

TEST(LayoutAlgebra, ProductRepeatsATileWithoutOverlap) {
  RandomLayouts random;
  for (int round = 0; round < rounds; ++round) {
    const Layout tile = random.tiling(1, 3);
    const Layout pattern = random.tiling(2, 2);
    const Layout product = logical_product(tile, pattern);
    ASSERT_EQ(product.mode(0), tile);
    ASSERT_EQ(distinct_offsets(product), tile.size() * pattern.size());
    for (std::int64_t i = 0; i < pattern.size(); ++i)
      ASSERT_EQ(product({0, i}), pattern(i) * tile.size());
  }
}

TEST(LayoutAlgebra, InversesInvert) {
  RandomLayouts random;
  for (int round = 0; round < rounds; ++round) {
    const Layout any = random.any();
    const Layout right = right_inverse(any);
    for (std::int64_t i = 0; i < right.size(); ++i) ASSERT_EQ(any(right(i)), i) << to_string(any);
    const Layout bijection = random.tiling(1);
    ASSERT_EQ(right_inverse(bijection).size(), bijection.size());
    const Layout injection = random.tiling();
    const Layout left = left_inverse(injection);
    for (std::int64_t i = 0; i < injection.size(); ++i)
      ASSERT_EQ(left(injection(i)), i) << to_string(injection);
  }
  EXPECT_TRUE(
      fails(ErrorKind::layout, {"no left inverse"}, [] { left_inverse({{4, 2}, {1, 2}}); }));
}

TEST(LayoutAlgebra, SliceFixesSomeModes) {
  RandomLayouts random;
  for (int round = 0; round < rounds; ++round) {
    const Layout layout = Layout::of_modes({random.any(2), random.any(2)});
    const std::int64_t fixed = random.between(0, layout.mode(1).size() - 1);
    const LayoutSlice part = slice(layout, {all, fixed});
    for (std::int64_t i = 0; i < layout.mode(0).size(); ++i)
      ASSERT_EQ(part.offset + part.layout(i), layout({i, fixed}));
  }
  EXPECT_TRUE(fails(ErrorKind::layout, {"outside"}, [] { slice({{2, 3}, {1, 2}}, {all, 3}); }));
}

TEST(Swizzle, IsItsOwnInverseAndSpreadsAColumnOverTheBanks) {
  for (const int row_bytes : {16, 32, 64, 128}) {
    const Swizzle swizzle = Swizzle::for_row_bytes(row_bytes);
    std::set<std::int64_t> bank_groups;
    for (std::int64_t row = 0; row < 8; ++row)
      bank_groups.insert(swizzle(row * row_bytes) / 16 % 8);
    EXPECT_EQ(bank_groups.size(), 8);
    for (std::int64_t offset = 0; offset < 4096; ++offset)
      ASSERT_EQ(swizzle(swizzle(offset)), offset);
  }
}

TEST(TileLayout, GivesEachElementOneOwnerOrRefuses) {
  const TileLayout layout = TileLayout::coalesced({12, 48}, 24, 4);
  EXPECT_EQ(distinct_offsets(layout.thread_value()), 12 * 48);
  EXPECT_EQ(layout.thread_coordinate(1, 1), 4);
  EXPECT_EQ(layout.reduced(1).shape(), (Shape{12, 1}));
  EXPECT_TRUE(fails(ErrorKind::layout, {"round the shape up"},
                    [] { TileLayout::coalesced({1000}, 128, 4); }));
  EXPECT_TRUE(fails(ErrorKind::layout, {"exactly once"},
                    [] { TileLayout({8}, {{4, 0, 1}}, {{2, 0, 2}}); }));
  EXPECT_TRUE(fails(ErrorKind::layout, {"multiples of 48"}, [&] { (void)layout.sliced(1, 0, 4); }));
}

}  // namespace
}  // namespace lanewise::test
