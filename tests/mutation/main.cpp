// Proves the simulator's checks on the library: each kernel must be clean over many seeds, and each
// change to one of its synchronising ops must be reported or be known to be harmless.
//
//   lanewise_mutate [--sample] [TEXT]
//
// With TEXT, it takes only the kernels whose names hold that.

#include "mutation/harmless.hpp"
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

  bool run(std::string_view part_of_name) {
    std::vector<Subject> subjects = distinct_subjects();
    std::erase_if(subjects, [&](const Subject& subject) {
      return subject.kernel.name().find(part_of_name) == std::string::npos;
    });
    std::vector<std::function<void()>> jobs;
    std::size_t seen = 0;
    for (const Subject& subject : subjects) {
      for (std::uint64_t seed = 0; seed < seeds_; ++seed)
        jobs.emplace_back([&, seed] { try_original(subject, seed); });
      for (const Mutation& mutation : mutations(subject.kernel)) {
        if (seen++ % every_ == 0)
          jobs.emplace_back([&, mutation] { try_mutant(subject, mutation); });
      }
    }
    support::run_in_parallel(jobs.size(), [&](std::size_t i) { jobs[i](); });

    for (const auto& [reason, count] : harmless_) fmt::print("{} survived: {}\n", count, reason);
    fmt::print("{} kernels, {} seeds each: {} false reports\n", subjects.size(), seeds_,
               false_reports_);
    fmt::print("{} of {} mutants reported ({:.1f}%); {} survivors unexplained\n", reported_, tried_,
               100.0 * reported_ / tried_, unexplained_);
    return tried_ > 0 && false_reports_ == 0 && unexplained_ == 0 && 100 * reported_ >= 95 * tried_;
  }

 private:
  void try_original(const Subject& subject, std::uint64_t seed) {
    const auto report = subject.report(subject.kernel, seed);
    if (!report) return;
    const std::scoped_lock lock(mutex_);
    ++false_reports_;
    fmt::print("FALSE REPORT: {}\n", *report);
  }

  /// One seed only: the checks must not depend on a lucky order.
  void try_mutant(const Subject& subject, const Mutation& mutation) {
    const Kernel& kernel = subject.kernel;
    const bool reported = subject.report(mutated(kernel, mutation), 0).has_value();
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
      fmt::print("SURVIVED in {}({}) on {}: {}\n", kernel.name(), arguments,
                 to_string(kernel.target()), to_string(kernel, mutation));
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
  std::vector<std::string_view> words(argv + 1, argv + argc);
  const bool sample = std::erase(words, "--sample") > 0;
  if (words.size() > 1 || (!words.empty() && words[0].starts_with('-'))) {
    fmt::print(stderr, "usage: lanewise_mutate [--sample] [TEXT]\n");
    return 2;
  }
  return lanewise::test::Campaign(sample ? 1 : 20, sample ? 11 : 1)
                 .run(words.empty() ? "" : words[0])
             ? 0
             : 1;
}
