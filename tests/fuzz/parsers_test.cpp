#include "fuzz/parsers.hpp"

#include <gtest/gtest.h>

#include <array>
#include <random>

namespace lanewise::test {
namespace {

TEST(Parsers, MutatedTextIsReadFaithfullyOrRefused) {
  constexpr std::array words{"(",
                             ")",
                             ",",
                             ":",
                             "-",
                             "0",
                             "1",
                             "_",
                             "<",
                             "\"",
                             "\xff",
                             " ",
                             "2147483648",
                             "4611686018427387904",
                             "9223372036854775807",
                             "99999999999999999999"};
  const std::vector<std::string> samples = parser_samples();
  std::mt19937 random(8);  // NOLINT(bugprone-random-generator-seed)
  int accepted = 0;
  for (const std::string& sample : samples) {
    ASSERT_TRUE(parse_any(sample)) << sample;
    for (int trial = 0; trial < 600; ++trial) {
      std::string text = sample;
      for (auto edits = 1 + random() % 3; edits > 0; --edits) {
        const std::string& other = samples[random() % samples.size()];
        // One draw in each statement, since compilers evaluate arguments in different orders.
        const std::size_t length = random() % 12;
        const std::string piece = random() % 4 == 0 ? other.substr(random() % other.size(), length)
                                                    : words.at(random() % words.size());
        const std::size_t replaced = random() % 3;
        text.replace(1 + random() % text.size(), replaced, piece);
      }
      ASSERT_NO_THROW(accepted += parse_any(text) ? 1 : 0) << text;
    }
  }
  EXPECT_GT(accepted, 100);
}

}  // namespace
}  // namespace lanewise::test
