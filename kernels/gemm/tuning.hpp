#pragma once

// Choosing tiles and a schedule.

#include "gemm/tiles.hpp"
#include "support/tensor_cores.hpp"
#include "support/tuning_text.hpp"

#include <lanewise/kit/gemm/budget.hpp>
#include <lanewise/ops/gemm.hpp>

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

using namespace support;
using kit::tile_registers;

struct ScheduleRow {
  TensorCores cores;
  /// Its blocks each take several tiles, in a grid no larger than the device holds.
  bool is_persistent;
};

/// Both in GemmSchedule's order.
inline constexpr std::array<std::string_view, 5> schedule_names{
    "cooperative", "ping_pong", "split_k", "tensor_memory", "portable"};
inline constexpr std::array<ScheduleRow, schedule_names.size()> schedule_rows{{
    {.cores = TensorCores::wgmma, .is_persistent = true},
    {.cores = TensorCores::wgmma, .is_persistent = true},
    {.cores = TensorCores::wgmma, .is_persistent = false},
    {.cores = TensorCores::tcgen05, .is_persistent = false},
    {.cores = TensorCores::mma_sync, .is_persistent = false},
}};

constexpr const ScheduleRow& row_of(GemmSchedule schedule) {
  return schedule_rows.at(static_cast<std::size_t>(schedule));
}

/// How A [M,K] or each B [N,K] lies in memory.
struct MatrixAccess {
  /// The contiguous one.
  int axis = 1;
  /// What its lines start on multiples of: 16, 32 or 128 bytes.
  int alignment = 128;

  bool operator==(const MatrixAccess&) const = default;
};

/// What the choice depends on.
struct GemmShape {
  std::int64_t batches;
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  /// The matrices that B stands for: two for a gated product.
  int b_count = 1;
  MatrixAccess a{};
  MatrixAccess b{};
  /// What the epilogue reads for each element of the output, and besides that for each column.
  int bytes_per_element = 0;
  int bytes_per_column = 0;
  bool stores_by_tma = true;
  TensorCores cores = TensorCores::wgmma;
  /// The most that the device has.
  int cluster_blocks = 16;
  bool batch_invariant = false;
  /// There is room for the sums of splits.
  bool has_workspace = true;
  int operand_bits = 16;
  /// The part of `bytes_per_element` that could come through shared memory.
  int stageable_bytes = 0;
  bool has_further_outputs = false;
  /// With groups of rows, `m` counts them all. With groups along K, so does `k`.
  Method method{};
  /// The output's elements are a byte or less.
  bool has_narrow_output = false;
  /// They are integers, which a sum in f32 would round.
  bool is_exact = false;
  /// The columns that share one of the output's scales, if it has them.
  int quantized_block = 0;

  bool operator==(const GemmShape&) const = default;
};

inline constexpr int most_splits = 256;

inline InputStrips strips_of(const GemmTuning& tuning, const GemmShape& shape) {
  return {tuning, shape.b_count, {shape.a.axis, shape.b.axis}, shape.stageable_bytes};
}

/// What threads load of the epilogue's matrices, for each element.
inline int unstaged_bytes(const GemmTuning& tuning, const GemmShape& shape) {
  if (shape.bytes_per_element == 0 || tuning.splits > 1) return 0;
  return shape.bytes_per_element - (strips_of(tuning, shape).steps > 0 ? shape.stageable_bytes : 0);
}

/// Whether those fit beside the accumulators.
inline bool holds_matrices(const GemmTuning& tuning, const GemmShape& shape) {
  return accumulator_registers(tuning) * (4 + unstaged_bytes(tuning, shape)) / 4 <= tile_registers;
}

/// The most tiles that groups of rows can make.
inline std::int64_t most_row_tiles(const GemmTuning& tuning, const GemmShape& shape) {
  return std::min(shape.m / tuning.tile_m + shape.batches, shape.m);
}

/// Why the tuning's kernel cannot follow the shape's method, or "" if it can.
std::string_view conflict_with_method(const GemmTuning& tuning, const GemmShape& shape);
/// Whether it also has the registers, and is not known to be slow.
bool suits_method(const GemmTuning& tuning, const GemmShape& shape);
/// On Hopper: tunings that only some methods have a use for.
std::span<const GemmTuning> tunings_for_method(const Method& method);

/// The blocks that it takes to give each tile its own, or with `split_k` its own cluster.
std::int64_t block_count(const GemmTuning& tuning, const GemmShape& shape);

/// Whether the library would consider it.
bool suits(const GemmTuning& tuning, const GemmShape& shape);

GemmTuning choose_tuning(const GemmShape& shape, int multiprocessors);
/// All that `choose_tuning` weighs for this problem, from the likely fastest.
std::vector<GemmTuning> candidate_tunings(const GemmShape& shape, int multiprocessors);
/// Between them these have every kernel that it could pick, whatever M, N, K and the batch.
std::vector<GemmTuning> tunings_for_any_extents(const GemmShape& shape);

void check_tuning(const Checks& checks, const GemmTuning& tuning, const GemmShape& shape,
                  Target target);

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm

namespace lanewise::inline LANEWISE_ABI::support {

inline void list_fields(TuningFields& fields, GemmTuning& tuning) {
  fields.choice(kernels::gemm::schedule_names, tuning.schedule);
  fields.number(" tile=", tuning.tile_m);
  fields.number("x", tuning.tile_n);
  fields.number(" cluster=", tuning.cluster);
  fields.number(" axis=", tuning.cluster_axis);
  fields.flag(" swapped", tuning.swapped);
  bool splits = tuning.splits != 1;
  fields.flag(" splits=", splits);
  if (splits) fields.number("", tuning.splits);
}

}  // namespace lanewise::inline LANEWISE_ABI::support
