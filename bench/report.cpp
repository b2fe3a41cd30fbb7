#include "report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace lanewise::bench {

bool RatioTable::ReportContext(const Context& /*context*/) {
  fmt::print("{:<42}{:>16}   {}\n", "case", "lanewise",
             "peer, its rate, and lanewise's ratio to it");
  return true;
}

void RatioTable::ReportRuns(const std::vector<Run>& runs) {
  for (const Run& run : runs) {
    const std::string& name = run.run_name.function_name;
    if (!run.counters.contains("lanewise") || run.run_type != Run::RT_Iteration) continue;
    std::string line = fmt::format("{:<42}{:>8.0f} {:<7}", name, run.counters.at("lanewise").value,
                                   run.report_label);
    for (const auto& [counter, ratio] : run.counters) {
      if (!counter.starts_with(ratio_prefix)) continue;
      const std::string peer = counter.substr(ratio_prefix.size());
      line +=
          fmt::format("   {:<6} {:>4.0f} {:.3f}", peer, run.counters.at(peer).value, ratio.value);
      if (!name.starts_with("sustained/"))
        ratios_[name.substr(0, name.find('/')) + " to " + peer].push_back(ratio);
    }
    fmt::print("{}\n", line);
  }
  GetOutputStream().flush();
}

void RatioTable::Finalize() {
  fmt::print("\n");
  for (const auto& [pair, ratios] : ratios_) {
    double logs = 0;
    for (const double ratio : ratios) logs += std::log(ratio);
    fmt::print("{:<42}geometric mean {:.3f}, worst {:.3f}, over {} cases\n", pair,
               std::exp(logs / static_cast<double>(ratios.size())), std::ranges::min(ratios),
               ratios.size());
  }
}

}  // namespace lanewise::bench
