#pragma once

#include <benchmark/benchmark.h>

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace lanewise::bench {

/// A counter with this prefix is Lanewise's rate over the named peer's.
inline constexpr std::string_view ratio_prefix = "ratio_to_";

/// A table of rates and ratios, and then each kernel's geometric means.
class RatioTable : public benchmark::BenchmarkReporter {
 public:
  bool ReportContext(const Context& context) override;
  void ReportRuns(const std::vector<Run>& runs) override;
  void Finalize() override;

 private:
  std::map<std::string, std::vector<double>> ratios_;
};

}  // namespace lanewise::bench
