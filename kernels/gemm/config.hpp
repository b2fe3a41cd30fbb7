#pragma once

#include "gemm/tiles.hpp"

#include <lanewise/kernel.hpp>
#include <lanewise/ops/gemm_epilogue.hpp>

#include <array>
#include <cstdint>
#include <optional>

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
  /// For the portable kernel: some extent along those axes is no multiple of 16 bytes.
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

  /// The epilogue's steps, in order. They take the inputs: alpha; beta and C; the bias; the rest.
  bool scales = false;
  bool adds_c = false;
  bool adds_bias = false;
  std::optional<GemmEpilogue> user{};
  int input_count = 0;
  std::array<InputKind, 4 + most_user_inputs> inputs{};
  int further_count = 0;
  std::array<OutputKind, most_further_outputs> further{};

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
    // The kernel finds the count from its output.
    sums.tuning.splits = 2;
    return use(sums);
  }
  [[nodiscard]] GemmConfig for_combining() const {
    GemmConfig combining = *this;
    combining.tuning = {};
    combining.a_axis = combining.b_axis = 1;
    return combining;
  }
  /// Lets a device free the kernel once the epilogue has gone.
  auto leases() {
    return user ? std::vector{&lease_of(*user)} : std::vector<decltype(&lease_of(*user))>();
  }
  bool operator==(const GemmConfig&) const = default;
};

// Each takes A [B,M,K], each B [B,N,K], the output [B,M,N], the epilogue's inputs, where a
// tensor is [B,M,N], and its further outputs. With S splits of K, the output is [B*S,M,N].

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
