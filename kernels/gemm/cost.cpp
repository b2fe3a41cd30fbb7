// A step of 64 along K takes as long as the slowest of the tensor cores, the block's own loads and
// the L2 cache. The constants are a least-squares fit to timings of about 230 shapes, most of them
// random, in all four transposes.

#include "gemm/cost.hpp"

#include <lanewise/layout/int_tuple.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lanewise::kernels {
namespace {

using enum GemmSchedule;

double ratio(std::int64_t a, std::int64_t b) {
  return static_cast<double>(a) / static_cast<double>(b);
}

/// Limits that are close to each other are not both hidden.
double soft_maximum(std::initializer_list<double> limits, double sharpness) {
  double sum = 0;
  for (const double limit : limits) sum += std::pow(limit, sharpness);
  return std::pow(sum, 1 / sharpness);
}

/// A or B in one step, counted in aligned rows of 128 bytes.
struct Loads {
  Loads(const MatrixAccess& access, std::int64_t extent, int tile, int spread, int sharing,
        double rounds) {
    const std::int64_t tiles = ceil_div(extent, std::int64_t{tile} * spread) * spread;
    rows_inside = ratio(extent, tiles);
    // Panels narrower than 128 bytes take more requests, and so do rows that straddle cache lines.
    const double narrow = access.axis == 0 ? 1 + 0.34 * (ratio(64, std::gcd(tile, 64)) - 1) : 1;
    const bool straddles = access.alignment < 128;
    const auto rows_outside =
        access.axis == 0 ? 0 : std::min<std::int64_t>(tiles * tile - extent, tile);
    received = tile * (1 + (straddles ? 0.36 / sharing : 0)) * narrow +
               0.18 * static_cast<double>(rows_outside) / rounds;
    from_cache = rows_inside * (1 + (straddles ? 0.34 : 0) + (access.alignment < 32 ? 0.68 : 0)) *
                 narrow * (sharing > 1 ? 0.39 : 1);
  }

  double rows_inside;
  double received;
  double from_cache;
};

// These two are for a tile of 128 x 256.

double between_tiles(const GemmTuning& tuning, const GemmProblem& problem) {
  if (tuning.schedule != cooperative) return 0.99;
  const int sums = sum_registers(tuning);
  const bool holds = sums + sums / 2 / problem.weights <= tile_registers;
  return (holds ? 1.585 : 2.41) + (problem.weights == 2 ? 0.96 : 0);
}

/// Inputs that do not fit beside the sums are loaded only once the product is done.
double waiting_for_inputs(const GemmTuning& tuning, const GemmProblem& problem) {
  if (!holds_matrices(tuning, problem)) return 6;
  const int eighths = 8 + 2 * problem.bytes_per_element + problem.bytes_per_column;
  if (sum_registers(tuning) * eighths / 8 <= tile_registers) return 0;
  return tuning.schedule == ping_pong ? 0.5 : 2;
}

/// For the other kernels, from the hardware's nominal rates and not from timings: in cycles, a step
/// is bound by the tensor cores or by what the block loads.
double nominal_microseconds(const GemmTuning& tuning, const GemmProblem& problem,
                            int multiprocessors) {
  const double products_per_cycle = tuning.schedule == tensor_memory ? 4096 : 1024;
  constexpr double bytes_per_cycle = 40;
  const double area = ratio(std::int64_t{tuning.tile_m} * tuning.tile_n, 1);
  const double step = soft_maximum({64 * area / products_per_cycle,
                                    128 * (tuning.tile_m + own_b_rows(tuning)) / bytes_per_cycle},
                                   4);
  const std::int64_t rounds = ceil_div(block_count(tuning, problem), multiprocessors);
  return (ratio(rounds, 1) * step * (1 + ratio(problem.k, 64)) + area / 16) / 1700;
}

}  // namespace

double estimated_microseconds(const Candidate& candidate, const GemmProblem& problem,
                              int multiprocessors) {
  const GemmTuning& tuning = candidate.tuning;
  if (problem.cores != TensorCores::wgmma)
    return candidate.correction * nominal_microseconds(tuning, problem, multiprocessors);
  const bool splits = tuning.schedule == split_k;
  const int along_m = !splits && tuning.cluster_axis == 0 ? tuning.cluster : 1;
  const int along_n = !splits && tuning.cluster_axis == 1 ? tuning.cluster : 1;
  // Large clusters do not tile the GPU's groups of multiprocessors.
  const int usable = multiprocessors *
                     (tuning.cluster <= 2   ? 33
                      : tuning.cluster <= 4 ? 30
                                            : 28) /
                     33;
  const std::int64_t blocks = std::max<std::int64_t>(block_count(tuning, problem), 1);
  const auto rounds = static_cast<double>(
      ceil_div(blocks, std::int64_t{std::max(usable / tuning.cluster, 1)} * tuning.cluster));
  const double busy_share = ratio(blocks, multiprocessors) / rounds;
  const double area = ratio(std::int64_t{tuning.tile_m} * tuning.tile_n, std::int64_t{128} * 256);

  const std::int64_t m = std::max<std::int64_t>(problem.m, 1);
  const std::int64_t n = std::max<std::int64_t>(problem.n, 1) * problem.weights;
  const Loads a(problem.a, m, tuning.tile_m, along_m, along_n, rounds);
  const Loads b(problem.b, n, tuning.tile_n, along_n, along_m, rounds);
  // The operand that is not multicast comes sooner when many neighbouring blocks ask for it.
  const double band = std::min(ratio(ceil_div(m, std::int64_t{tuning.tile_m} * along_m), 1),
                               ratio(band_rows / along_m, tuning.tile_m));
  const double neighbours = along_m > 1 ? multiprocessors / 2.0 / band : band;
  const double alone = along_m * along_n > 1 ? 1 + 0.5 / std::max(neighbours, 4.0) : 1;
  // The clock falls as more of the GPU works.
  const double step = candidate.correction *
                      soft_maximum({0.374 * area * (1 + 0.74 * busy_share),
                                    0.333 * (a.received + b.received) / 256 * alone,
                                    0.386 * (a.from_cache + b.from_cache) / 256 * busy_share},
                                   8);

  const auto steps =
      static_cast<double>(ceil_div(problem.k, std::int64_t{64} * (splits ? tuning.cluster : 1)));
  const double megabytes =
      2e-6 * ratio(problem.batches, 1) *
      (ratio(m + n, 1) * ratio(problem.k, 1) + ratio(m, 1) * ratio(problem.n, 1));
  const double working =
      soft_maximum({rounds * steps * step + (rounds - 1) * area * between_tiles(tuning, problem),
                    0.307 * megabytes * (1 + 0.2 * (1 - busy_share))},
                   4);

  // A grid that leaves multiprocessors free starts while the previous kernel still runs.
  const double start = (splits                         ? 0.87 + 2 * (rounds - 1)
                        : tuning.schedule == ping_pong ? 1.39
                                                       : 1.53) +
                       2.08 * std::min(busy_share, 0.7);
  const double last_epilogue =
      area / problem.weights * (splits ? 7.97 * a.rows_inside / tuning.tile_m : 1.54);
  return start + working + last_epilogue + rounds * area * waiting_for_inputs(tuning, problem);
}

}  // namespace lanewise::kernels
