#include "support/kernel_test.hpp"

#include <cstdio>
#include <cstdlib>
#include <iostream>

namespace lanewise::test {
namespace {

class Debugging : public KernelTest {};
INSTANTIATE_TEST_SUITE_P(On, Debugging, DeviceTest::backends(), DeviceTest::name);

TEST_P(Debugging, PrintKeepsItsTextAsText) {
  testing::internal::CaptureStdout();
  run({.threads = 2}, 1, {}, [](const Tensors&) {
    const Value i = thread::index();
    when(i == 1, [&] {
      print("100%s \"{}\" \\n {} {} {} é", {-i, i.to(bf16) / 4, i == 1, constant(u64, ~0ULL)});
    });
  });
  EXPECT_EQ(std::fflush(stdout), 0);
  EXPECT_EQ(testing::internal::GetCapturedStdout(),
            "100%s \"-1\" \\n 0.25 1 18446744073709551615 é\n");
}

// A failed assertion ruins a GPU's context, so it gets a process of its own.
TEST_P(Debugging, FailedAssertionNamesLineAndMessage) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto check_below = [&](int limit) {
    run({.threads = 4}, 1, {},
        [&](const Tensors&) { device_assert(thread::index() < limit, "too \"far\" %s"); });
  };
  const auto report = [&] {
    try {
      check_below(3);
    } catch (const Error& error) {
      std::cerr << error.what();
      std::_Exit(3);
    }
  };
  check_below(4);
  EXPECT_EXIT(report(), testing::ExitedWithCode(3), "debug_test.cpp:[0-9]+.*too \"far\" %s");
}

}  // namespace
}  // namespace lanewise::test
