#include "runtime/wait_watch.hpp"

#include <cstring>
#include <list>
#include <mutex>
#include <new>

namespace lanewise::inline LANEWISE_ABI::detail {
namespace {

struct Watches {
  std::mutex mutex;
  std::list<WaitWatch> all;
};

Watches& watches() {
  static auto* const kept = new Watches();
  return *kept;
}

}  // namespace

WaitWatch::WaitWatch(const Kernel& kernel, int limit_ms) : kernel_(kernel) {
  constexpr std::size_t page = 4096;
  ir::Module watched = module_of(kernel);
  sites_ = lower::add_watchdog(watched, limit_ms);
  const std::size_t bytes = (sites_.size() * sizeof(lower::WaitRecord) / page + 1) * page;
  records_ = static_cast<lower::WaitRecord*>(operator new(bytes, std::align_val_t{page}));
  std::memset(records_, 0, bytes);
  const Driver& driver = Driver::open();
  driver.check(driver.register_host(records_, bytes, CU_MEMHOSTREGISTER_DEVICEMAP),
               "mapping host memory");
  driver.check(driver.host_device_pointer(&device_address_, records_, 0), "mapping host memory");
}

const WaitWatch& WaitWatch::start(const Kernel& kernel, int limit_ms) {
  WaitWatch watch(kernel, limit_ms);
  const std::scoped_lock lock(watches().mutex);
  return watches().all.emplace_back(std::move(watch));
}

std::string WaitWatch::timeouts() {
  const std::scoped_lock lock(watches().mutex);
  std::string all;
  for (const WaitWatch& watch : watches().all) {
    all += lower::describe_timeouts(module_of(watch.kernel_), watch.sites_,
                                    {watch.records_, watch.sites_.size()});
  }
  return all;
}

}  // namespace lanewise::inline LANEWISE_ABI::detail
