#include "assemble/sample.hpp"

#include <lanewise/ops/catalog.hpp>

#include <gtest/gtest.h>

namespace lanewise::test {
namespace {

TEST(CoveringSample, HasEveryFeatureAndThenFillsItsCount) {
  const std::vector<Features> kernels{{"a"}, {"a", "b"}, {"b"}, {"c"}, {"a"}, {"b"}};
  EXPECT_EQ(covering_sample(kernels, 0), (std::set<std::size_t>{1, 3}));
  EXPECT_EQ(covering_sample(kernels, 4), (std::set<std::size_t>{0, 1, 3, 4}));
  EXPECT_EQ(covering_sample(kernels, 100).size(), kernels.size());
}

TEST(CoveringSample, TellsTypesAndTargetsApartButNotRepeats) {
  const Features plain = features_of(catalog::softmax(Target::sm_90a, bf16, 1024));
  const std::vector<Features> kernels{plain, plain,
                                      features_of(catalog::softmax(Target::sm_90a, f16, 1024)),
                                      features_of(catalog::softmax(Target::sm_80, bf16, 1024))};
  EXPECT_EQ(covering_sample(kernels, 0), (std::set<std::size_t>{0, 2, 3}));
}

}  // namespace
}  // namespace lanewise::test
