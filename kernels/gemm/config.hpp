#pragma once

#include "gemm/tiles.hpp"

#include <lanewise/kernel.hpp>
#include <lanewise/ops/gemm_epilogue.hpp>

#include <array>
#include <cstdint>
#include <optional>

namespace lanewise::inline LANEWISE_ABI {
class BlockKernel;
}  // namespace lanewise::inline LANEWISE_ABI

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

/// What the kernel knows of one input of its epilogue.
struct InputKind {
  DType dtype = f32;
  bool is_tensor = false;
  bool varies_by_row = false;
  bool varies_by_column = false;
  /// Its columns are contiguous, in aligned pairs.
  bool pairs = false;
  /// It is the first matrix that TMA can read.
  bool stageable = false;

  bool operator==(const InputKind&) const = default;
};

/// What it knows of an output after the first.
struct OutputKind {
  DType dtype = f32;
  bool pairs = false;
  /// It is [B,M,pieces], and gets each piece's sum of each row.
  bool is_summed = false;
  /// It has the first output's type, and TMA can store both.
  bool is_like_first = false;

  bool operator==(const OutputKind&) const = default;
};

/// The output has a scale for each block of each row.
struct Quantizing {
  DType scale_dtype;
  int block;

  bool operator==(const Quantizing&) const = default;
};

struct GemmConfig {
  static constexpr int most_user_inputs = 8;
  static constexpr int most_further_outputs = 3;

  DType dtype;
  DType out_dtype;
  GemmTuning tuning;
  Target target = Target::sm_90a;
  /// The contiguous axis of A [M,K] and of each B [N,K].
  int a_axis = 1;
  int b_axis = 1;
  /// Where threads copy the operands: some extent along those axes is no multiple of 16 bytes.
  bool ragged = false;
  /// TMA could; a kernel that does not use it then stores pairs.
  bool stores_by_tma = true;
  /// The product is zero, and A and B are not read.
  bool empty_sum = false;
  /// The kernel's rows are the caller's columns.
  bool transposed = false;
  /// With a gate there are two Bs.
  std::optional<GateActivation> gate{};
  /// So there are here, and the user's epilogue joins their products.
  bool dual = false;
  /// Every tile adds along K in the same order.
  bool batch_invariant = false;
  /// B's rows are those of three tensors in turn, and no tile spans two. Only for `split_k`.
  bool joined = false;
  /// The first tile's Bs fill the stages while the previous kernel ends. Only for Hopper's.
  bool loads_b_early = false;

  /// If it is not A's.
  std::optional<DType> b_dtype{};
  Method method{};

  /// The epilogue's steps, in order. They take the inputs: the factors; alpha; beta and C; the
  /// bias; the rest. The factors are of A, of each B, and of all.
  std::array<bool, 4> factors{};
  bool scales = false;
  bool adds_c = false;
  bool adds_bias = false;
  std::optional<GemmEpilogue> user{};
  int input_count = 0;
  std::array<InputKind, 8 + most_user_inputs> inputs{};
  int further_count = 0;
  std::array<OutputKind, most_further_outputs> further{};
  std::optional<Quantizing> quantizing{};

  [[nodiscard]] std::int64_t tile_k() const {
    return method.packing ? kit::WeightPacking::unit_columns : kit::stage_k(dtype);
  }
  /// Of the elements along K that share a scale in the tensor cores.
  [[nodiscard]] int micro_block() const { return method.micro_scale == e4m3 ? 16 : 32; }
  [[nodiscard]] int b_count() const { return gate || dual ? 2 : 1; }
  /// Of the output, in one tile.
  [[nodiscard]] std::int64_t columns() const { return tuning.tile_n / b_count(); }
  /// Of the input that is `stageable`.
  [[nodiscard]] InputStrips strips() const {
    const auto* const input = std::ranges::find_if(inputs, &InputKind::stageable);
    return {
        tuning, b_count(), {a_axis, b_axis}, input != inputs.end() ? byte_width(input->dtype) : 0};
  }
  [[nodiscard]] bool is_staged(const InputKind& input) const {
    return input.stageable && strips().steps > 0;
  }
  /// Calls `use` with the config of the kernel that multiplies. With splits there is a second
  /// kernel, and each gets only what it depends on.
  auto for_product(const auto& use) const {
    if (tuning.splits == 1) return use(*this);
    GemmConfig sums{dtype, f32, tuning, target, a_axis, b_axis};
    sums.b_dtype = b_dtype;
    sums.method = method;
    sums.loads_b_early = loads_b_early;
    // The kernel finds the count from its output.
    sums.tuning.splits = 2;
    return use(sums);
  }
  [[nodiscard]] GemmConfig for_combining() const {
    GemmConfig combining = *this;
    combining.tuning = {};
    combining.a_axis = combining.b_axis = 1;
    combining.method = {};
    combining.loads_b_early = false;
    return combining;
  }
  [[nodiscard]] GemmConfig for_quantizing() const {
    GemmConfig own{f32, out_dtype, {tuning.tile_m, scale_block, GemmSchedule::portable, 1}, target};
    own.stores_by_tma = stores_by_tma;
    own.method.grouping = method.groups_rows() ? Grouping::rows : Grouping::none;
    own.quantizing = quantizing;
    return own;
  }
  /// Lets a device free the kernel once the epilogue has gone.
  auto leases() {
    return user ? std::vector{&lease_of(*user)} : std::vector<decltype(&lease_of(*user))>();
  }
  bool operator==(const GemmConfig&) const = default;
};

// Each takes A [B,M,K], each B [B,N,K], the output [B,M,N], the epilogue's inputs, where a
// tensor is [B,M,N], its further outputs, and the output's scales. With S splits of K, the output
// is [B*S,M,N]. Then come whichever the method has of: the groups' table, the rows to gather, and
// the scales of A and each B. Packed weights are u64s [B,N/16,units along K * their length].

/// For any grid up to the device's capacity.
Kernel sm90_kernel(const GemmConfig& config);
// These take a cluster for each tile.
Kernel sm90_split_k_kernel(const GemmConfig& config);
Kernel sm100_kernel(const GemmConfig& config);
Kernel sm80_kernel(const GemmConfig& config);

/// Takes f32 sums [B,S,M,N] in place of A and B, and a block for each of its own tiles.
Kernel combine_kernel(const GemmConfig& config);

// How many columns each piece has that those kernels' epilogues get.
std::int64_t sm90_piece_columns(const GemmConfig& config);
std::int64_t sm90_split_k_piece_columns(const GemmConfig& config);
std::int64_t sm100_piece_columns(const GemmConfig& config);
std::int64_t sm80_piece_columns(const GemmConfig& config);
/// A swapped tile's warps each have this many of a piece's columns, and add them up on their own.
inline constexpr std::int64_t swapped_summed_columns = 16;
/// How many columns go into each partial sum of a row.
std::int64_t summed_columns(const GemmConfig& config);

struct RowSumsConfig {
  Target target;
  DType dtype;

  bool operator==(const RowSumsConfig&) const = default;
};

inline constexpr int row_sums_threads = 128;
/// Takes the pieces' sums [B,M,pieces] and the output [B,M,1], with a thread for each row.
Kernel row_sums_kernel(const RowSumsConfig& config);

inline constexpr int repack_threads = 256;
/// For each of three matrices it takes the view as u16, its copy with the padding of its rows, and
/// a number of blocks that gives a thread to each 16 bytes of that, under 2^31 of them.
Kernel repack_kernel(const Target& target);

/// The same for one operand whose elements have another width, which may lie across the rows of its
/// copy. It takes the view [B,R,K], the copy, and a block for each tile of 64 by 128.
const BlockKernel& transposing_copy();
inline constexpr std::array<std::int64_t, 2> transposed_tile{64, 128};

struct GroupTableConfig {
  Target target;
  /// If not, each group gets one entry.
  bool cuts_tiles;

  bool operator==(const GroupTableConfig&) const = default;
};

/// An entry has a group, its first row and its end. The first also has the number of entries that
/// are used. The rest have no rows.
inline constexpr int group_table_columns = 4;
/// Takes the offsets, the number of rows, those of a tile, and the table. One block.
Kernel group_table_kernel(const GroupTableConfig& config);

/// For an output that the product's own kernel cannot quantise. It takes that in f32, the output,
/// its scales, and any table of groups, with a block for each of the product's tiles of rows and
/// each 128 columns.
Kernel quantizing_kernel(const GemmConfig& config);

inline constexpr int scale_chunk_threads = 128;
struct ScaleChunksConfig {
  Target target;
  int sources;

  bool operator==(const ScaleChunksConfig&) const = default;
};
/// Takes the scales of A or of each B as u8 [B,R,count], and their chunks for Blackwell's tensor
/// cores as u32 [B,tiles,chunks * 128], with a block for each chunk.
Kernel scale_chunks_kernel(const ScaleChunksConfig& config);

struct ScheduleKernel {
  Kernel (*trace)(const GemmConfig&);
  std::int64_t (*piece_columns)(const GemmConfig&);
};

inline ScheduleKernel kernel_of(GemmSchedule schedule) {
  // In GemmSchedule's order.
  constexpr auto kernels = std::to_array<ScheduleKernel>({
      {sm90_kernel, sm90_piece_columns},
      {sm90_kernel, sm90_piece_columns},
      {sm90_split_k_kernel, sm90_split_k_piece_columns},
      {sm100_kernel, sm100_piece_columns},
      {sm80_kernel, sm80_piece_columns},
  });
  return kernels.at(static_cast<std::size_t>(schedule));
}

inline Kernel gemm_kernel(const GemmConfig& config) {
  return kernel_of(config.tuning.schedule).trace(config);
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
