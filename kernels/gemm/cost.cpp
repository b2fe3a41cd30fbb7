// A step along K takes as long as the slowest of the tensor cores, the block's own loads, the L2
// cache, and the latency that the pipeline can hide.

#include "gemm/cost.hpp"

#include "gemm/cost_16_bit.hpp"

#include <lanewise/layout/int_tuple.hpp>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {
namespace {

using enum GemmSchedule;

constexpr std::int64_t unit_area = std::int64_t{128} * 256;
constexpr double unit_rows = 256;

std::int64_t k_steps(const GemmShape& shape) {
  return ceil_div(shape.k * shape.operand_bits, 8 * kit::stage_k_bytes);
}

/// Large clusters do not tile an H100's groups of multiprocessors.
std::int64_t usable_blocks(int multiprocessors, int cluster) {
  constexpr std::array on_an_h100{132, 132, 117, 120, 110, 102, 105, 112};
  const int usable =
      multiprocessors * on_an_h100.at(static_cast<std::size_t>(cluster - 1)) / on_an_h100[0];
  return std::int64_t{std::max(usable / cluster, 1)} * cluster;
}

double ratio(std::int64_t a, std::int64_t b) {
  return static_cast<double>(a) / static_cast<double>(b);
}

/// Limits that are close to each other are not both hidden. It is their norm of order 2^Squarings.
template <int Squarings>
double soft_maximum(std::initializer_list<double> limits) {
  double sum = 0;
  for (double limit : limits) {
    for (int i = 0; i < Squarings; ++i) limit *= limit;
    sum += limit;
  }
  for (int i = 0; i < Squarings; ++i) sum = std::sqrt(sum);
  return sum;
}

/// A or B in one step, counted in aligned rows of 128 bytes.
struct Loads {
  Loads(const CostConstants& fit, const MatrixAccess& access, std::int64_t extent, int tile,
        int spread, int sharing)
      : tiles(ceil_div(extent, std::int64_t{tile} * spread) * spread),
        rows_inside(ratio(extent, tiles)),
        rows_outside(ratio(std::min<std::int64_t>(tiles * tile - extent, tile), 1)) {
    // Panels narrower than 128 bytes take more requests, and so do rows that straddle cache lines.
    const double narrow =
        access.axis == 0 ? 1 + fit.narrow_panel * (ratio(64, std::gcd(tile, 64)) - 1) : 1;
    const bool straddles = access.alignment < 128;
    const auto slabs = ceil_div(tile - static_cast<std::int64_t>(rows_outside), slab_rows);
    const std::int64_t per_tallest = tallest_slab_rows / slab_rows;
    const std::int64_t copies =
        slabs / per_tallest + std::popcount(static_cast<unsigned>(slabs % per_tallest));
    const double trimmed = ratio(slabs * slab_rows, 1) + fit.further_copy * ratio(copies - 1, 1);
    const double rows = access.axis == 0 ? tile
                        : slabs * slab_rows > most_trimmed_rows(tile)
                            ? tile + fit.received_outside * rows_outside
                        : extent < tile ? trimmed
                                        : std::max<double>(tile, trimmed);
    received = rows * (1 + (straddles ? fit.received_straddling_lines / sharing : 0)) * narrow;
    from_cache = rows_inside *
                 (1 + (straddles ? fit.cached_straddling_lines : 0) +
                  (access.alignment < 32 ? fit.cached_straddling_sectors : 0)) *
                 narrow * (sharing > 1 ? fit.multicast_share : 1);
  }

  std::int64_t tiles;
  double rows_inside;
  /// Of the last tile.
  double rows_outside;
  double received;
  double from_cache;
};

/// One of Hopper's tunings on one shape.
class Estimate {
 public:
  Estimate(const CostConstants& fit, const GemmTuning& tuning, const GemmShape& shape,
           int multiprocessors)
      : fit_(fit),
        tuning_(tuning),
        shape_(shape),
        splits_k_(tuning.schedule == split_k),
        along_m_(!splits_k_ && tuning.cluster_axis == 0 ? tuning.cluster : 1),
        along_n_(!splits_k_ && tuning.cluster_axis == 1 ? tuning.cluster : 1),
        a_(fit, shape.a, std::max<std::int64_t>(shape.m, 1), tuning.tile_m, along_m_, along_n_),
        b_(fit, shape.b, std::max<std::int64_t>(shape.n, 1) * shape.b_count, tuning.tile_n,
           along_n_, along_m_),
        multiprocessors_(multiprocessors),
        area_(ratio(std::int64_t{tuning.tile_m} * tuning.tile_n, unit_area)),
        area_inside_(a_.rows_inside * b_.rows_inside / unit_area),
        steps_(ratio(
            ceil_div(k_steps(shape), std::int64_t{splits_k_ ? tuning.cluster : 1} * tuning.splits),
            1)) {
    const std::int64_t blocks = std::max<std::int64_t>(block_count(tuning, shape), 1);
    rounds_ = ratio(ceil_div(blocks, usable_blocks(multiprocessors, tuning.cluster)), 1);
    busy_share_ = ratio(blocks, multiprocessors) / rounds_;
    const bool along_n = walks_along_n(tuning, b_.tiles < a_.tiles);
    neighbours_ =
        ratio(std::min<std::int64_t>(along_n ? b_.tiles : a_.tiles, band_tiles(tuning)), 1);
    // The blocks of a split's cluster are each other's neighbours, and share nothing.
    if (!splits_k_ || tuning.cluster == 1) {
      const double kept =
          tuning.cluster == 1 ? fit.neighbours_share : fit.neighbouring_clusters_share;
      (along_n ? a_ : b_).from_cache *= kept + (1 - kept) / neighbours_;
    }
    if (splits_k_) {
      const SplitBudget budget(tuning, shape.method, shape.b_count);
      stages_ = budget.stages;
      shares_multiprocessor_ = budget.takes_half;
    } else {
      const kit::GemmBudget budget =
          budget_of(tuning, shape.method, tuning.splits > 1 ? f32 : bf16, shape.b_count);
      stages_ = budget.stages;
      holds_ = budget.holds;
      steps_ = std::max<double>(steps_, budget.overlapped_steps);
    }
  }

  [[nodiscard]] double working(double step_correction) const {
    const double memory = reading_memory();
    const double flowing = step_while_flowing();
    const double streaming = std::min(memory / (rounds_ * std::max(steps_, 1.0) * flowing), 1.0);
    const double waiting =
        (fit_.load_latency + fit_.latency_when_streaming * streaming) / (stages_ - 1) / together();
    const double step = step_correction * soft_maximum<3>({flowing, waiting});
    return soft_maximum<2>({rounds_ * (steps_ * step + past_k() + each_tile()) +
                                (rounds_ - 1) * between_tiles(),
                            memory}) +
           clearing(step);
  }

  [[nodiscard]] double start_and_end() const {
    constexpr double busy_share_that_delays = 0.7;
    const bool is_past_half = busy_share_ * rounds_ > (shares_multiprocessor_ ? 1 : 0.5);
    const double delay = (shares_multiprocessor_ ? fit_.start_when_sharing : fit_.start_when_busy) *
                             std::min(busy_share_, busy_share_that_delays) +
                         (is_past_half ? fit_.start_past_half : 0) +
                         fit_.first_step * (a_.received + b_.received) / unit_rows;
    const double sums = ratio(shape_.batches * tuning_.splits * 4, 1'000'000) * ratio(shape_.m, 1) *
                        ratio(shape_.n, 1);
    const double combining = tuning_.splits == 1
                                 ? 0
                                 : fit_.combining + fit_.combining_each_split * tuning_.splits +
                                       fit_.combining_per_megabyte * sums;
    if (splits_k_) return delay + fit_.split_start + combining;
    return delay + combining +
           (tuning_.splits > 1 ? fit_.last_sums : fit_.last_epilogue) * area_ / shape_.b_count +
           (tuning_.schedule == ping_pong ? fit_.ping_pong_start : fit_.cooperative_start);
  }

  [[nodiscard]] double total(const Candidate& candidate) const {
    return candidate.start_correction * start_and_end() + working(candidate.step_correction);
  }

  [[nodiscard]] Features features(double total) const {
    const double per_step = rounds_ * steps_ / total;
    return floats(
        total, start_and_end() / total, reading_memory() / total, multiplying() * per_step,
        receiving(a_.received + b_.received) * per_step, serving() * per_step, per_step,
        rounds_ * (each_tile() + past_k()) / total, rounds_, steps_, stages_, busy_share_,
        neighbours_, together(), area_, area_inside_ / area_, a_.tiles, b_.tiles, a_.rows_outside,
        b_.rows_outside, tuning_.schedule, tuning_.tile_m, tuning_.tile_n, tuning_.swapped,
        tuning_.cluster, along_n_, tuning_.splits, shape_.a.axis, shape_.b.axis,
        std::min(shape_.a.alignment, shape_.b.alignment), shape_.b_count, shape_.bytes_per_element);
  }

 private:
  static Features floats(auto... values) { return std::array{static_cast<float>(values)...}; }

  /// The blocks that hide each other's waits.
  [[nodiscard]] double together() const {
    return shares_multiprocessor_ ? std::min(rounds_, 2.0) : 1;
  }

  [[nodiscard]] double receiving(double rows) const {
    constexpr double least_neighbours = 4;
    const double alone = along_m_ * along_n_ > 1
                             ? 1 + fit_.lone_operand_delay / std::max(neighbours_, least_neighbours)
                             : 1;
    return fit_.receiving_step * rows / unit_rows * alone *
           (1 + fit_.receiving_when_all_busy * busy_share_);
  }

  [[nodiscard]] double reading_memory() const {
    const double megabytes =
        ratio(shape_.batches, 1'000'000) *
        (ratio(shape_.m + shape_.n * shape_.b_count, 8) * ratio(shape_.k * shape_.operand_bits, 1) +
         ratio(shape_.m, 1) * ratio(shape_.n * (2 + shape_.bytes_per_element), 1));
    return fit_.per_megabyte * megabytes *
               (1 + fit_.memory_slowdown_when_idle * (1 - busy_share_)) +
           fit_.memory_for_each_block * megabytes / (busy_share_ * multiprocessors_);
  }

  /// What the products take longer for it. These are not fitted, but measured on a few shapes.
  [[nodiscard]] double promoting() const {
    if (!shape_.method.promotes) return 1;
    if (shape_.method.scaled_rows.at(tuning_.swapped ? 0 : 1) == 1) return 1.5;
    const double narrow =
        shape_.method.has_block_scales() && accumulator_registers(tuning_) <= 64 ? 1.1 : 1;
    return narrow * (tuning_.swapped || tuning_.tile_m > 128 ? 1.02 : 1);
  }

  [[nodiscard]] double multiplying() const {
    const double power = (area_inside_ + fit_.power_of_zeros * (area_ - area_inside_) +
                          fit_.power_of_loads * (a_.from_cache + b_.from_cache) / unit_rows) /
                         area_;
    const double width = soft_maximum<2>({ratio(mma_n(tuning_), 1), fit_.narrowest_full_rate});
    return fit_.tensor_core_step * promoting() * mma_m(tuning_) * width / unit_area *
           (1 + fit_.slowdown_when_all_busy * busy_share_ * power);
  }

  [[nodiscard]] double serving() const {
    return fit_.cache_step * (a_.from_cache + b_.from_cache) / unit_rows * busy_share_;
  }

  [[nodiscard]] double step_while_flowing() const {
    return soft_maximum<3>({multiplying(), receiving(a_.received + b_.received), serving(),
                            fit_.least_step / together()});
  }

  /// What the steps that fill the stages with an edge's zeros take longer.
  [[nodiscard]] double clearing(double step) const {
    const double edges = (a_.rows_outside > 0 && a_.tiles > 1 ? ratio(1, a_.tiles) : 0) +
                         (b_.rows_outside > 0 && b_.tiles > 1 ? ratio(1, b_.tiles) : 0);
    const double times = splits_k_ ? rounds_ : std::max(rounds_ * edges, 1.0);
    const double zeros = fit_.cleared_row * (a_.rows_outside + b_.rows_outside) / unit_rows;
    return std::min(times * stages_, rounds_ * steps_) * zeros * zeros / (zeros + step);
  }

  [[nodiscard]] double past_k() const {
    const double steps = ratio(shape_.k * shape_.operand_bits, 8 * kit::stage_k_bytes);
    const double outside =
        splits_k_ || tuning_.splits > 1 ? std::ceil(steps) - steps : steps_ - steps;
    return fit_.outside_k * outside * (a_.received + b_.received) / unit_rows;
  }

  [[nodiscard]] double each_tile() const {
    const double fullest =
        ratio(std::min<std::int64_t>(shape_.m, tuning_.tile_m) *
                  std::min<std::int64_t>(shape_.n * shape_.b_count, tuning_.tile_n),
              unit_area);
    const double outputs = (rounds_ > 1 ? area_inside_ : fullest) / shape_.b_count;
    if (splits_k_) {
      const double parts = tuning_.cluster;
      // Warps with no rows inside send nothing.
      const double sent =
          area_ *
          std::min(ratio(ceil_div(tuning_.swapped ? shape_.n : shape_.m, SplitBudget::warp_rows) *
                             SplitBudget::warp_rows,
                         mma_m(tuning_)),
                   1.0);
      const double stores =
          shape_.stores_by_tma ? fit_.direct_stores : fit_.unaligned_swapped_stores;
      const double inputs = shape_.bytes_per_element > 0 ? fit_.early_matrix : 0;
      return (stores + inputs) * outputs / parts +
             (fit_.split_epilogue * area_ + fit_.cluster_sum * sent * (parts - 1)) / parts;
    }
    if (tuning_.splits > 1) return 0;
    const double stores = tuning_.swapped ? fit_.unaligned_swapped_stores : fit_.unaligned_stores;
    return (shape_.stores_by_tma ? 0 : stores * outputs) + area_ * waiting_for_inputs();
  }

  [[nodiscard]] double staging() const {
    return (tuning_.swapped ? fit_.staged_swapped_matrix : fit_.staged_matrix) +
           fit_.staged_strip * strips_of(tuning_, shape_).count / area_;
  }

  /// Inputs that do not fit beside the accumulators are loaded only once the product is done.
  [[nodiscard]] double waiting_for_inputs() const {
    if (!holds_matrices(tuning_, shape_)) return fit_.late_matrix;
    const bool takes_turns = tuning_.schedule == ping_pong;
    const int unstaged = unstaged_bytes(tuning_, shape_);
    const double matrices = unstaged > 0 ? fit_.early_matrix * (tuning_.swapped ? 4 : 1)
                            : shape_.bytes_per_element > 0 ? staging()
                                                           : 0;
    const int for_vectors = tuning_.swapped ? 0 : shape_.bytes_per_column;
    const int eighths = 8 + 2 * unstaged + for_vectors;
    if (accumulator_registers(tuning_) * eighths / 8 <= tile_registers) return matrices;
    return matrices + (takes_turns ? fit_.late_vector_ping_pong : fit_.late_vector);
  }

  [[nodiscard]] double between_tiles() const {
    if (splits_k_)
      return shares_multiprocessor_ ? fit_.shared_further_round : fit_.split_further_round;
    if (tuning_.schedule == ping_pong)
      return fit_.between_any_tiles + area_ * fit_.between_other_tiles;
    return fit_.between_any_tiles +
           area_ * ((holds_ ? fit_.between_held_tiles : fit_.between_stored_tiles) +
                    (shape_.b_count == 2 ? fit_.gating : 0));
  }

  const CostConstants& fit_;
  const GemmTuning& tuning_;
  const GemmShape& shape_;
  bool splits_k_;
  /// The blocks of a cluster.
  int along_m_;
  int along_n_;
  Loads a_;
  Loads b_;
  int multiprocessors_;
  /// In unit tiles.
  double area_;
  double area_inside_;
  /// Of each block, for each tile.
  double steps_;
  double rounds_ = 0;
  double busy_share_ = 0;
  /// How many consecutive clusters ask for the same rows.
  double neighbours_ = 1;
  int stages_ = 0;
  bool shares_multiprocessor_ = false;
  bool holds_ = false;
};

/// For the other kernels, from the hardware's nominal rates and not from timings: in cycles, a step
/// is bound by the tensor cores or by what the block loads.
double nominal_microseconds(const GemmTuning& tuning, const GemmShape& shape, int multiprocessors) {
  // Of 16-bit operands, in a step.
  constexpr double step_k = 64;
  const double products_per_cycle = tuning.schedule == tensor_memory ? 4096 : 1024;
  constexpr double bytes_per_cycle = 40;
  constexpr double stored_per_cycle = 16;
  constexpr double megahertz = 1700;
  const double area = ratio(std::int64_t{tuning.tile_m} * tuning.tile_n, 1);
  const double step = soft_maximum<2>(
      {step_k * area / products_per_cycle,
       ratio(kit::stage_k_bytes * (tuning.tile_m + own_b_rows(tuning)), 1) / bytes_per_cycle});
  const std::int64_t rounds = ceil_div(block_count(tuning, shape), multiprocessors);
  const double steps = ratio(shape.k * shape.operand_bits, 8 * kit::stage_k_bytes);
  return (ratio(rounds, 1) * step * (1 + steps) + area / stored_per_cycle) / megahertz;
}

/// A batch that takes about as long as groups of random sizes, whose last tiles are half empty.
GemmShape as_equal_groups(const GemmTuning& tuning, GemmShape shape) {
  if (shape.method.grouping == Grouping::none) return shape;
  const std::int64_t groups = std::max<std::int64_t>(shape.batches, 1);
  const bool groups_rows = shape.method.groups_rows();
  shape.method.grouping = Grouping::none;
  if (!groups_rows) {
    shape.k = shape.k / groups + kit::stage_k(bf16) / 2;
    return shape;
  }
  const double tiles = ratio(shape.m, groups * tuning.tile_m) + 0.5;
  if (tiles <= 1) {
    shape.batches = std::min(groups, shape.m);
    shape.m = ceil_div(shape.m, groups);
    return shape;
  }
  // A pair of blocks takes any two tiles.
  const std::int64_t each = ceil_div(std::llround(tiles), 2) * 2;
  shape.batches = std::max(std::llround(tiles * ratio(groups, each)), 1LL);
  shape.m = each * tuning.tile_m;
  return shape;
}

/// What it takes to write the output in f32 and read it back, where a tile has no whole blocks.
double quantizing_later(const CostConstants& fit, const GemmTuning& tuning,
                        const GemmShape& shape) {
  if (shape.quantized_block == 0 ||
      (!tuning.swapped && tuning.splits == 1 && tuning.schedule != split_k &&
       tuning.tile_n / shape.b_count % shape.quantized_block == 0))
    return 0;
  const std::int64_t rows = shape.m * (shape.method.groups_rows() ? 1 : shape.batches);
  return fit.combining +
         fit.per_megabyte * ratio(rows, 1'000'000) * ratio(bytes_of(f32, 2 * shape.n), 1);
}

/// With packed weights, a step is bound by the tensor cores or by unpacking. These figures are not
/// fitted, but measured on a few shapes.
double unpacking_microseconds(const GemmTuning& tuning, const GemmShape& shape,
                              int multiprocessors) {
  // For 128 rows of weights.
  constexpr double unpacking = 0.33;
  constexpr double multiplying_each_row = 0.0047;
  constexpr double joining = 1;
  constexpr double joining_each_row = 0.02;
  constexpr double combining = 3;
  const bool splits = tuning.schedule == split_k;
  const std::int64_t parts = std::int64_t{splits ? tuning.cluster : 1} * tuning.splits;
  const double steps =
      ratio(ceil_div(ceil_div(shape.k, kit::WeightPacking::unit_columns), parts), 1);
  const double rounds = ratio(
      ceil_div(block_count(tuning, shape), usable_blocks(multiprocessors, tuning.cluster)), 1);
  const double together =
      splits && SplitBudget(tuning, shape.method, 1).takes_half ? std::min(rounds, 2.0) : 1;
  // A warpgroup alone cannot hide its own waits, and blocks that share A load less of it.
  const double share = tuning.tile_n == 64
                           ? 1.1 / together
                           : ratio(tuning.tile_n, 128) * (tuning.cluster_axis == 1 ? 0.98 : 1);
  const double step = share * soft_maximum<1>({unpacking, multiplying_each_row * tuning.tile_m});
  const double ending = (splits ? 1 : 0.5) / together +
                        (parts > 1 ? joining + joining_each_row * tuning.tile_m : 0) / together;
  return rounds * (steps * step + ending) + (tuning.splits > 1 ? combining : 0);
}

}  // namespace

const CostFit& fit_for(int /*operand_bits*/) {
  // A step has as many bytes of any type, and the tensor cores take as long over it.
  static constexpr CostFit fit{16, constants_16_bit, candidates_16_bit, trees_16_bit};
  return fit;
}

std::optional<GemmTuning> tuning_for(const Candidate& candidate, const GemmShape& shape,
                                     int multiprocessors) {
  GemmTuning tuning = candidate.tuning;
  if (tuning.splits == 1) return tuning;
  constexpr int least_steps = 4;
  tuning.splits = 1;
  const std::int64_t splits =
      std::min({usable_blocks(multiprocessors, tuning.cluster) /
                    std::max<std::int64_t>(block_count(tuning, shape), 1),
                k_steps(shape) / least_steps / (tuning.schedule == split_k ? tuning.cluster : 1),
                std::int64_t{most_splits}});
  if (splits < 2 || !shape.has_workspace) return std::nullopt;
  tuning.splits = static_cast<int>(splits);
  return tuning;
}

double estimated_microseconds(const CostConstants& constants, const Candidate& candidate,
                              const GemmShape& shape, int multiprocessors) {
  if (shape.cores != TensorCores::wgmma)
    return nominal_microseconds(candidate.tuning, shape, multiprocessors);
  const GemmTuning& tuning = candidate.tuning;
  if (shape.method.packing) return unpacking_microseconds(tuning, shape, multiprocessors);
  const GemmShape even = as_equal_groups(tuning, shape);
  return Estimate(constants, tuning, even, multiprocessors).total(candidate) +
         quantizing_later(constants, tuning, shape);
}

Features features_of(const CostConstants& constants, const Candidate& candidate,
                     const GemmShape& shape, int multiprocessors) {
  const Estimate estimate(constants, candidate.tuning, shape, multiprocessors);
  return estimate.features(estimate.total(candidate));
}

double corrected_microseconds(const CostFit& fit, const Candidate& candidate,
                              const GemmShape& shape, int multiprocessors) {
  const Estimate estimate(fit.constants, candidate.tuning, shape, multiprocessors);
  const double total = estimate.total(candidate);
  return total * correction(fit.trees, estimate.features(total));
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
