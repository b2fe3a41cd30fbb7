// Proves the simulator's checks on the library: each kernel must be clean over many seeds, and each
// change to one of its synchronising ops must be reported or be known to be harmless.
//
//   lanewise_mutate [--sample]

#include "mutation/mutants.hpp"
#include "mutation/subjects.hpp"
#include "support/parallel.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>
#include <mutex>

namespace lanewise::test {
namespace {

class Campaign {
 public:
  Campaign(std::uint64_t seeds, std::size_t every) : seeds_(seeds), every_(every) {}

  bool run() {
    const std::vector<Kernel> kernels = distinct_kernels();
    std::vector<std::function<void()>> jobs;
    std::size_t seen = 0;
    for (const Kernel& kernel : kernels) {
      for (std::uint64_t seed = 0; seed < seeds_; ++seed)
        jobs.emplace_back([&, seed] { try_original(kernel, seed); });
      for (const Mutation& mutation : mutations(kernel)) {
        if (seen++ % every_ == 0)
          jobs.emplace_back([&, mutation] { try_mutant(kernel, mutation); });
      }
    }
    support::run_in_parallel(jobs.size(), [&](std::size_t i) { jobs[i](); });

    for (const auto& [reason, count] : harmless_) fmt::print("{} survived: {}\n", count, reason);
    fmt::print("{} kernels, {} seeds each: {} false reports\n", kernels.size(), seeds_,
               false_reports_);
    fmt::print("{} of {} mutants reported ({:.1f}%); {} survivors unexplained\n", reported_, tried_,
               100.0 * reported_ / tried_, unexplained_);
    return false_reports_ == 0 && unexplained_ == 0 && 100 * reported_ >= 95 * tried_;
  }

 private:
  void try_original(const Kernel& kernel, std::uint64_t seed) {
    const auto report = simulate(kernel, seed);
    if (!report) return;
    const std::scoped_lock lock(mutex_);
    ++false_reports_;
    fmt::print("FALSE REPORT: {}\n", *report);
  }

  /// One seed only: the checks must not depend on a lucky order.
  void try_mutant(const Kernel& kernel, const Mutation& mutation) {
    const bool reported = simulate(mutated(kernel, mutation), 0).has_value();
    const std::scoped_lock lock(mutex_);
    ++tried_;
    if (reported) {
      ++reported_;
    } else if (const auto reason = why_harmless(kernel, mutation)) {
      ++harmless_[*reason];
    } else {
      ++unexplained_;
      std::string arguments;
      for (const auto& argument : detail::module_of(kernel).arguments)
        arguments += (arguments.empty() ? "" : ", ") + argument.name;
      fmt::print("SURVIVED in {}({}): {}\n", kernel.name(), arguments, to_string(mutation));
    }
  }

  std::uint64_t seeds_;
  std::size_t every_;
  std::mutex mutex_;
  std::map<std::string_view, int> harmless_;
  int tried_ = 0;
  int reported_ = 0;
  int unexplained_ = 0;
  int false_reports_ = 0;
};

}  // namespace
}  // namespace lanewise::test

int main(int argc, char** argv) {
  const bool sample = argc == 2 && std::string_view(argv[1]) == "--sample";
  if (argc > 1 && !sample) {
    fmt::print(stderr, "usage: lanewise_mutate [--sample]\n");
    return 2;
  }
  return lanewise::test::Campaign(sample ? 1 : 20, sample ? 11 : 1).run() ? 0 : 1;
}
