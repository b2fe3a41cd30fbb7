#pragma once

#include "gemm/correction.hpp"
#include "gemm/tuning.hpp"

#include <span>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

/// Times are in microseconds, and all are positive. Those that grow with a tile are for one of
/// 128 x 256, and those of loads for 256 rows.
struct CostConstants {
  // One step.
  double tensor_core_step;
  /// The clock falls as more of the GPU works, less so on zeros, and more for what it loads.
  double slowdown_when_all_busy;
  double power_of_zeros;
  double power_of_loads;
  /// Narrower products wait for their first operand.
  double narrowest_full_rate;
  double least_step;
  double receiving_step;
  double cache_step;
  double receiving_when_all_busy;
  /// From a stage's release until it is full again; and more as memory gets busy.
  double load_latency;
  double latency_when_streaming;
  /// The operand that is not multicast comes sooner when many neighbouring blocks ask for it.
  double lone_operand_delay;

  // What a row costs beyond an aligned one, to the block that receives it and to the cache.
  double narrow_panel;
  double received_straddling_lines;
  double cached_straddling_lines;
  double cached_straddling_sectors;
  /// What the cache serves of a multicast row.
  double multicast_share;
  /// And of a row that many neighbours ask for.
  double neighbours_share;
  double neighbouring_clusters_share;
  /// At an edge, in rows: a row of zeros in every step, or only in the first; and another slab.
  double received_outside;
  double cleared_row;
  double further_copy;
  /// A step past the end of K.
  double outside_k;

  // Between tiles.
  double between_any_tiles;
  double between_other_tiles;
  double between_held_tiles;
  double between_stored_tiles;
  double gating;
  double unaligned_stores;
  double unaligned_swapped_stores;
  double staged_matrix;
  double staged_swapped_matrix;
  double staged_strip;
  double early_matrix;
  double late_matrix;
  double late_vector_ping_pong;
  double late_vector;

  // Memory.
  double per_megabyte;
  double memory_slowdown_when_idle;
  /// What one block takes over a megabyte that no other has asked for.
  double memory_for_each_block;

  // The start and the end.
  double split_start;
  double split_further_round;
  double shared_further_round;
  double ping_pong_start;
  double cooperative_start;
  /// A block that finds room starts while the previous kernel still runs.
  double start_when_busy;
  double start_when_sharing;
  double start_past_half;
  double first_step;
  double last_epilogue;
  double last_sums;
  double direct_stores;
  double split_epilogue;
  double cluster_sum;
  double combining;
  double combining_each_split;
  double combining_per_megabyte;
};

/// A tuning that the library may choose. With `splits` over 1, it takes as many as fill the device.
struct Candidate {
  GemmTuning tuning;
  /// What its steps, and its start and end, really take over what the model gives.
  double step_correction = 1;
  double start_correction = 1;
};

/// For Hopper's kernels on an H100, with operands of one width. `./dev fit` makes it.
struct CostFit {
  int operand_bits;
  CostConstants constants;
  std::span<const Candidate> candidates;
  std::span<const CorrectionTree> trees;
};

const CostFit& fit_for(int operand_bits);

/// The candidate's tuning for this shape; none if it has splits and the shape has no use for them.
std::optional<GemmTuning> tuning_for(const Candidate& candidate, const GemmShape& shape,
                                     int multiprocessors);

/// Roughly. Only the order that it puts candidates in matters.
double estimated_microseconds(const CostConstants& constants, const Candidate& candidate,
                              const GemmShape& shape, int multiprocessors);

/// These two are for Hopper's tunings. The second corrects the estimate, and takes longer.
Features features_of(const CostConstants& constants, const Candidate& candidate,
                     const GemmShape& shape, int multiprocessors);
double corrected_microseconds(const CostFit& fit, const Candidate& candidate,
                              const GemmShape& shape, int multiprocessors);

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
