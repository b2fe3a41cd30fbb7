#include "support/wanted_kernels.hpp"

#include "support/checks.hpp"
#include "support/parallel.hpp"

#include <mutex>
#include <utility>

namespace lanewise::inline LANEWISE_ABI {
namespace {

thread_local support::WantedKernels* collecting = nullptr;

class Collecting {
 public:
  explicit Collecting(support::WantedKernels& into) : outer_(std::exchange(collecting, &into)) {}
  Collecting(const Collecting&) = delete;
  Collecting& operator=(const Collecting&) = delete;
  ~Collecting() { collecting = outer_; }

 private:
  support::WantedKernels* outer_;
};

}  // namespace

support::WantedKernels* support::WantedKernels::current() { return collecting; }

std::size_t warm_up(const std::function<void()>& calls, const WarmUpOptions& options) {
  if (!calls) support::Checks("warm_up").refuse("it needs a function that makes the calls");
  support::WantedKernels wanted;
  {
    const Collecting scope(wanted);
    calls();
  }
  const std::size_t total = wanted.loads().size();
  std::size_t done = 0;
  std::mutex mutex;
  if (options.progress) options.progress(0, total);
  support::run_in_parallel(total, [&](std::size_t i) {
    wanted.loads()[i]();
    const std::scoped_lock lock(mutex);
    if (options.progress) options.progress(++done, total);
  });
  return total;
}

}  // namespace lanewise::inline LANEWISE_ABI
