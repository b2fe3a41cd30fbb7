#include "timings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <sstream>
#include <stdexcept>

namespace lanewise::bench {

kernels::gemm::GemmShape Problem::shape() const {
  const auto access = [&](bool transposed, std::int64_t rows) {
    const std::int64_t bytes = std::gcd(2 * (transposed ? rows : k), 128);
    return kernels::gemm::MatrixAccess{transposed ? 0 : 1,
                                       bytes == 64 ? 32 : static_cast<int>(bytes)};
  };
  return {.batches = batches,
          .m = m,
          .n = n,
          .k = k,
          .b_count = gated ? 2 : 1,
          .a = access(transposes_a, m),
          .b = access(transposes_w, n),
          .bytes_per_element = adds_c ? 2 : 0,
          .bytes_per_column = adds_bias ? 2 : 0,
          .stores_by_tma = n % 8 == 0,
          .stageable_bytes = adds_c ? 2 : 0};
}

std::string to_text(const Timings& timings) {
  const Problem& p = timings.problem;
  std::string text =
      fmt::format("problem {} {} {} {} {:d} {:d} {:d} {:d} {:d}\n", p.batches, p.m, p.n, p.k,
                  p.gated, p.transposes_a, p.transposes_w, p.adds_bias, p.adds_c);
  for (const auto& [t, microseconds] : timings.trials) {
    text += fmt::format("{} {} {} {} {} {:d} {} {:.4g}\n", t.tile_m, t.tile_n,
                        static_cast<int>(t.schedule), t.cluster, t.cluster_axis, t.swapped,
                        t.splits, microseconds);
  }
  return text;
}

void read_timings(std::istream& text, std::vector<Timings>& all) {
  Timings* current = nullptr;
  for (std::string line; std::getline(text, line);) {
    if (line.starts_with('#')) continue;
    std::istringstream fields(line);
    if (line.starts_with("problem")) {
      Problem p{};
      std::string word;
      fields >> word >> p.batches >> p.m >> p.n >> p.k >> p.gated >> p.transposes_a >>
          p.transposes_w >> p.adds_bias >> p.adds_c;
      const auto found = std::ranges::find(all, p, &Timings::problem);
      current = found != all.end() ? &*found : &all.emplace_back(Timings{p, {}});
    } else if (current != nullptr) {
      auto& [t, microseconds] = current->trials.emplace_back();
      int schedule = 0;
      fields >> t.tile_m >> t.tile_n >> schedule >> t.cluster >> t.cluster_axis >> t.swapped >>
          t.splits >> microseconds;
      t.schedule = static_cast<GemmSchedule>(schedule);
    }
    if (current == nullptr || !fields)
      throw std::runtime_error("cannot read the line '" + line + "'");
  }
}

}  // namespace lanewise::bench
