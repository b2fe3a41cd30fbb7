// A step along K takes as long as the slowest of the tensor cores, the block's own loads and
// the L2 cache. The constants are a least-squares fit to timings of about 230 shapes, most of them
// random, in all four transposes.

#include "gemm/cost.hpp"

#include <lanewise/layout/int_tuple.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {
namespace {

using enum GemmSchedule;

/// Times are in microseconds. Those that grow with a tile are for one of 128 x 256.
namespace fit {

/// It holds for operands this wide.
constexpr DType operands = bf16;
constexpr std::int64_t unit_area = std::int64_t{128} * 256;
/// The rows of A and B together that the times of loads are for.
constexpr double unit_rows = 256;

// One step.
constexpr double tensor_core_step = 0.374;
/// The clock falls as more of the GPU works.
constexpr double slowdown_when_all_busy = 0.74;
constexpr double receiving_step = 0.333;
constexpr double cache_step = 0.386;
constexpr double step_sharpness = 8;
/// The operand that is not multicast comes sooner when many neighbouring blocks ask for it.
constexpr double lone_operand_delay = 0.5;
constexpr double least_neighbours = 4;

// What a row costs beyond an aligned one, to the block that receives it and to the cache.
constexpr double narrow_panel = 0.34;
constexpr double received_straddling_lines = 0.36;
constexpr double received_outside = 0.18;
constexpr double cached_straddling_lines = 0.34;
constexpr double cached_straddling_sectors = 0.68;
/// What the cache serves of a multicast row.
constexpr double multicast_share = 0.39;

constexpr double between_other_tiles = 0.99;
constexpr double between_held_tiles = 1.585;
constexpr double between_stored_tiles = 2.41;
constexpr double gating = 0.96;
constexpr double late_matrix = 6;
constexpr double late_vector_ping_pong = 0.5;
constexpr double late_vector = 2;

constexpr double per_megabyte = 0.307;
constexpr double memory_slowdown_when_idle = 0.2;
constexpr double memory_sharpness = 4;

constexpr double split_start = 0.87;
constexpr double split_further_round = 2;
constexpr double ping_pong_start = 1.39;
constexpr double cooperative_start = 1.53;
/// A grid that leaves multiprocessors free starts while the previous kernel still runs.
constexpr double start_when_busy = 2.08;
constexpr double busy_share_that_delays = 0.7;
constexpr double split_epilogue = 7.97;
constexpr double last_epilogue = 1.54;

}  // namespace fit

constexpr std::int64_t step_k = kit::stage_k(fit::operands);

/// Large clusters do not tile an H100's groups of multiprocessors.
int usable_multiprocessors(int multiprocessors, int cluster) {
  constexpr int h100 = 132;
  constexpr int in_clusters_of_4 = 120;
  constexpr int in_clusters_of_8 = 112;
  if (cluster <= 2) return multiprocessors;
  return multiprocessors * (cluster <= 4 ? in_clusters_of_4 : in_clusters_of_8) / h100;
}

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
    const double narrow =
        access.axis == 0 ? 1 + fit::narrow_panel * (ratio(64, std::gcd(tile, 64)) - 1) : 1;
    const bool straddles = access.alignment < 128;
    const auto rows_outside =
        access.axis == 0 ? 0 : std::min<std::int64_t>(tiles * tile - extent, tile);
    received = tile * (1 + (straddles ? fit::received_straddling_lines / sharing : 0)) * narrow +
               fit::received_outside * static_cast<double>(rows_outside) / rounds;
    from_cache = rows_inside *
                 (1 + (straddles ? fit::cached_straddling_lines : 0) +
                  (access.alignment < 32 ? fit::cached_straddling_sectors : 0)) *
                 narrow * (sharing > 1 ? fit::multicast_share : 1);
  }

  double rows_inside;
  double received;
  double from_cache;
};

double between_tiles(const GemmTuning& tuning, const GemmShape& shape) {
  if (tuning.schedule != cooperative) return fit::between_other_tiles;
  const int accumulator = accumulator_registers(tuning);
  const bool holds = accumulator + accumulator / 2 / shape.b_count <= tile_registers;
  return (holds ? fit::between_held_tiles : fit::between_stored_tiles) +
         (shape.b_count == 2 ? fit::gating : 0);
}

/// Inputs that do not fit beside the accumulators are loaded only once the product is done.
double waiting_for_inputs(const GemmTuning& tuning, const GemmShape& shape) {
  if (!holds_matrices(tuning, shape)) return fit::late_matrix;
  const int eighths = 8 + 2 * shape.bytes_per_element + shape.bytes_per_column;
  if (accumulator_registers(tuning) * eighths / 8 <= tile_registers) return 0;
  return tuning.schedule == ping_pong ? fit::late_vector_ping_pong : fit::late_vector;
}

/// For the other kernels, from the hardware's nominal rates and not from timings: in cycles, a step
/// is bound by the tensor cores or by what the block loads.
double nominal_microseconds(const GemmTuning& tuning, const GemmShape& shape, int multiprocessors) {
  const double products_per_cycle = tuning.schedule == tensor_memory ? 4096 : 1024;
  constexpr double bytes_per_cycle = 40;
  constexpr double stored_per_cycle = 16;
  constexpr double megahertz = 1700;
  const double area = ratio(std::int64_t{tuning.tile_m} * tuning.tile_n, 1);
  const double step = soft_maximum(
      {step_k * area / products_per_cycle,
       ratio(kit::stage_k_bytes * (tuning.tile_m + own_b_rows(tuning)), 1) / bytes_per_cycle},
      4);
  const std::int64_t rounds = ceil_div(block_count(tuning, shape), multiprocessors);
  return (ratio(rounds, 1) * step * (1 + ratio(shape.k, step_k)) + area / stored_per_cycle) /
         megahertz;
}

}  // namespace

double estimated_microseconds(const Candidate& candidate, const GemmShape& shape,
                              int multiprocessors) {
  const GemmTuning& tuning = candidate.tuning;
  if (shape.cores != TensorCores::wgmma)
    return candidate.correction * nominal_microseconds(tuning, shape, multiprocessors);
  const bool splits = tuning.schedule == split_k;
  const int along_m = !splits && tuning.cluster_axis == 0 ? tuning.cluster : 1;
  const int along_n = !splits && tuning.cluster_axis == 1 ? tuning.cluster : 1;
  const int usable = usable_multiprocessors(multiprocessors, tuning.cluster);
  const std::int64_t blocks = std::max<std::int64_t>(block_count(tuning, shape), 1);
  const auto rounds = static_cast<double>(
      ceil_div(blocks, std::int64_t{std::max(usable / tuning.cluster, 1)} * tuning.cluster));
  const double busy_share = ratio(blocks, multiprocessors) / rounds;
  const double area = ratio(std::int64_t{tuning.tile_m} * tuning.tile_n, fit::unit_area);

  const std::int64_t m = std::max<std::int64_t>(shape.m, 1);
  const std::int64_t n = std::max<std::int64_t>(shape.n, 1) * shape.b_count;
  const Loads a(shape.a, m, tuning.tile_m, along_m, along_n, rounds);
  const Loads b(shape.b, n, tuning.tile_n, along_n, along_m, rounds);
  const double band = std::min(ratio(ceil_div(m, std::int64_t{tuning.tile_m} * along_m), 1),
                               ratio(band_rows / along_m, tuning.tile_m));
  const double neighbours = along_m > 1 ? multiprocessors / 2.0 / band : band;
  const double alone = along_m * along_n > 1 ? 1 + fit::lone_operand_delay /
                                                       std::max(neighbours, fit::least_neighbours)
                                             : 1;
  const double multiplying =
      fit::tensor_core_step * area * (1 + fit::slowdown_when_all_busy * busy_share);
  const double receiving = fit::receiving_step * (a.received + b.received) / fit::unit_rows * alone;
  const double serving =
      fit::cache_step * (a.from_cache + b.from_cache) / fit::unit_rows * busy_share;
  const double step =
      candidate.correction * soft_maximum({multiplying, receiving, serving}, fit::step_sharpness);

  const auto steps = static_cast<double>(ceil_div(shape.k, step_k * (splits ? tuning.cluster : 1)));
  const double megabytes = 1e-6 * byte_width(fit::operands) * ratio(shape.batches, 1) *
                           (ratio(m + n, 1) * ratio(shape.k, 1) + ratio(m, 1) * ratio(shape.n, 1));
  const double working = soft_maximum(
      {rounds * steps * step + (rounds - 1) * area * between_tiles(tuning, shape),
       fit::per_megabyte * megabytes * (1 + fit::memory_slowdown_when_idle * (1 - busy_share))},
      fit::memory_sharpness);

  const double start = (splits ? fit::split_start + fit::split_further_round * (rounds - 1)
                        : tuning.schedule == ping_pong ? fit::ping_pong_start
                                                       : fit::cooperative_start) +
                       fit::start_when_busy * std::min(busy_share, fit::busy_share_that_delays);
  const double last_epilogue =
      area / shape.b_count *
      (splits ? fit::split_epilogue * a.rows_inside / tuning.tile_m : fit::last_epilogue);
  return start + working + last_epilogue + rounds * area * waiting_for_inputs(tuning, shape);
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
