#include "support/kernel_test.hpp"

#include <lanewise/kit/search.hpp>
#include <lanewise/kit/work_queue.hpp>

#include <algorithm>
#include <cmath>

namespace lanewise::test {
namespace {

class SchedulingKit : public KernelTest {};
INSTANTIATE_TEST_SUITE_P(On, SchedulingKit, DeviceTest::backends(), DeviceTest::name);

TEST_P(SchedulingKit, EachItemReachesEveryThreadOfOneBlock) {
  for (const std::int64_t items : {2, 40}) {
    const DeviceTensor claimed(device(), i32, {1}, {0});
    const DeviceTensor visits(device(), i32, {items, 3},
                              sequence(3 * items, [](auto) { return 0; }));
    run({.threads = 96}, 3, {claimed, visits}, [](const Tensors& t) {
      const kit::WorkQueue queue("items", t[0](0), 2);
      block::sync();
      const auto visit = [&](const Value& item) { atomic::add(t[1](item, warp::index()), 1); };
      when(
          warp::index() == 0, [&] { queue.lead(t[1].extent(0), visit); },
          [&] { queue.follow(t[1].extent(0), visit); });
    });
    EXPECT_EQ(visits.read(), sequence(3 * items, [](auto) { return 32; }));
  }
}

TEST_P(SchedulingKit, ASearchFindsTheLastOfEqualEntries) {
  for (const std::int64_t count : {1, 32, 33, 1100}) {
    const DeviceTensor table(device(), i32, {count}, sequence(count, [](std::int64_t i) {
                               return std::floor(static_cast<double>(i) / 3);
                             }));
    const std::int64_t wanted = count / 3 + 2;
    const GuardedTensor found(device(), i32, {wanted});
    run({.threads = 32}, wanted, {table, found}, [](const Tensors& t) {
      const Value last =
          kit::last_passing(t[0].extent(0), [&](const Value& index, const Value& tried) {
            return load(t[0](index), tried) <= block::index();
          });
      when(thread::lane() == 31, [&] { store(t[1](block::index()), last); });
    });
    EXPECT_EQ(found.read(), sequence(wanted, [&](std::int64_t i) {
                return static_cast<double>(std::min(3 * i + 2, count - 1));
              }));
  }
}

}  // namespace
}  // namespace lanewise::test
