#include "support/errors.hpp"

#include <lanewise/dsl.hpp>

namespace lanewise::test {
namespace {

Kernel nested(int depth) {
  return trace("nested", {}, [&](Arguments& args) {
    const GlobalTensor x = args.tensor("x", i32, 1);
    const std::function<void(int)> nest = [&](int left) {
      if (left == 0) return store(x(0), 1);
      when(load(x(left)) > 0, [&] { nest(left - 1); });
    };
    nest(depth);
  });
}

TEST(Limits, NestingIsRefusedPastAHundred) {
  EXPECT_TRUE(contains(to_string(nested(100)), {"store"}));
  EXPECT_TRUE(fails(ErrorKind::trace, {"limits_test.cpp", "more than 100 deep"},
                    [] { (void)nested(1 << 30); }));
}

TEST(Limits, AnEndlessHostLoopIsRefused) {
  EXPECT_TRUE(
      fails(ErrorKind::trace, {"limits_test.cpp", "more than 1000000 operations", "range()"}, [] {
        (void)trace("endless", {}, [](Arguments& args) {
          const Pointer first = args.tensor("x", i32, 1)(0);
          const Value value = thread::index();
          for (;;) store(first, value);
        });
      }));
}

}  // namespace
}  // namespace lanewise::test
