#pragma once

// Choosing tiles and a schedule.

#include "common/stored_tuning.hpp"
#include "common/tensor_cores.hpp"

#include <lanewise/ops/gemm.hpp>

#include <cstdint>
#include <span>
#include <vector>

namespace lanewise::kernels {

/// Tiles are walked in bands of this many rows, so that a round of them is roughly square.
inline constexpr int band_rows = 2048;

/// What a multiplying thread has for its sums, a finished tile, and the epilogue's inputs.
inline constexpr int tile_registers = 192;

/// How A [M,K] or each B [N,K] lies in memory.
struct MatrixAccess {
  /// The contiguous one.
  int axis = 1;
  /// What its lines start on multiples of: 16, 32 or 128 bytes.
  int alignment = 128;

  bool operator==(const MatrixAccess&) const = default;
};

/// What the choice depends on.
struct GemmProblem {
  std::int64_t batches;
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  int weights = 1;
  MatrixAccess a{};
  MatrixAccess b{};
  /// What the epilogue reads for each element of the output, and besides that for each column.
  int bytes_per_element = 0;
  int bytes_per_column = 0;
  bool stores_by_tma = true;
  TensorCores cores = TensorCores::wgmma;

  bool operator==(const GemmProblem&) const = default;
};

constexpr TensorCores cores_of(GemmSchedule schedule) {
  if (schedule == GemmSchedule::portable) return TensorCores::mma_sync;
  return schedule == GemmSchedule::tensor_memory ? TensorCores::tcgen05 : TensorCores::wgmma;
}

inline bool is_pair(const GemmTuning& tuning) {
  return tuning.schedule == GemmSchedule::tensor_memory && tuning.cluster == 2;
}

/// What one block holds of the Bs' tile.
inline int own_b_rows(const GemmTuning& tuning) {
  return tuning.tile_n / (is_pair(tuning) ? 2 : 1);
}

inline int sum_registers(const GemmTuning& tuning) {
  return tuning.tile_m * tuning.tile_n / (tuning.schedule == GemmSchedule::ping_pong ? 128 : 256);
}

/// Whether the epilogue's matrices fit beside the sums.
inline bool holds_matrices(const GemmTuning& tuning, const GemmProblem& problem) {
  return sum_registers(tuning) * (4 + problem.bytes_per_element) / 4 <= tile_registers;
}

/// The blocks that it takes to give each tile its own, or with `split_k` its own cluster.
std::int64_t block_count(const GemmTuning& tuning, const GemmProblem& problem);

GemmTuning choose_tuning(const GemmProblem& problem, int multiprocessors);
/// All that `choose_tuning` weighs for this problem, from the likely fastest.
std::vector<GemmTuning> candidate_tunings(const GemmProblem& problem, int multiprocessors);

void check_tuning(const Checks& checks, const GemmTuning& tuning, const GemmProblem& problem,
                  Target target);
GemmTuning read_gemm_tuning(WinnerReader reader);

}  // namespace lanewise::kernels
