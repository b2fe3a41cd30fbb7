#pragma once

// How a persistent GEMM with two consumer warpgroups divides its shared memory and registers.

#include <lanewise/kit/tensor_cores.hpp>

#include <algorithm>
#include <cstdint>
#include <numeric>

namespace lanewise::inline LANEWISE_ABI::kit {

/// Along K a stage is one row of the widest swizzle.
inline constexpr std::int64_t stage_k_bytes = 128;
/// Deeper pipelines gain nothing.
inline constexpr std::int64_t most_stages = 12;

/// For `Role::registers`, with one producer warpgroup and two consumers.
inline constexpr int producer_registers = 40;
inline constexpr int consumer_registers = 232;
/// What a consumer has for its accumulators, a finished tile and the epilogue's inputs.
inline constexpr int tile_registers = 192;

constexpr std::int64_t stage_k(DType operands) { return stage_k_bytes * 8 / bit_width(operands); }

/// How many stages of A and B, with this many rows between them, fit beside `other_bytes`.
constexpr int stages_beside(Target target, std::int64_t other_bytes, std::int64_t rows) {
  const std::int64_t room = shared_bytes_for_tiles(target) - other_bytes;
  return static_cast<int>(std::min(room / (rows * stage_k_bytes), most_stages));
}

struct GemmTile {
  /// A block's. Each warpgroup has 64 or 128 of the rows.
  std::int64_t m;
  std::int64_t n;
  DType out_dtype;
  /// The warpgroups take alternate tiles, instead of half of each tile's rows.
  bool ping_pong = false;
  /// `n` is this many products side by side, which the epilogue joins into one.
  int products = 1;
  /// The epilogue has tensors to load between the first steps.
  bool loads_inputs = false;
};

class GemmBudget {
 public:
  /// A tile goes out in pieces this tall, so that the epilogue needs few registers.
  static constexpr std::int64_t piece_rows = 64;

  explicit GemmBudget(const GemmTile& given)
      : tile(checked(given)),
        rows(tile.ping_pong ? tile.m : tile.m / warpgroups),
        columns(tile.n / tile.products),
        piece_columns(std::gcd(columns, widest_piece_bytes / byte_width(tile.out_dtype))) {
    // Narrower pieces, if they make room for a stage that matters.
    const int with_wide = stages_beside_buffers();
    if (with_wide < ample_stages && bytes_of(tile.out_dtype, piece_columns) == widest_piece_bytes) {
      piece_columns /= 2;
      if (stages_beside_buffers() == with_wide) piece_columns *= 2;
    }
    stages = stages_beside_buffers();
    const std::int64_t left =
        shared_bytes_for_tiles(Target::sm_90a) - stages * (tile.m + tile.n) * stage_k_bytes;
    buffers = static_cast<int>(std::clamp(left / buffer_bytes(), least_buffers, most_buffers));

    const auto accumulators = static_cast<int>(rows * tile.n / threads_per_warpgroup);
    const std::int64_t result = bytes_of(tile.out_dtype, accumulators / tile.products) / 4;
    spare_registers = tile_registers - accumulators;
    holds = !tile.ping_pong && result <= spare_registers;
    if (holds || (tile.loads_inputs && spare_registers > 0))
      overlapped_steps = std::min(pieces(), most_overlapped_steps);
  }

  [[nodiscard]] int pieces() const {
    return static_cast<int>(rows / piece_rows * columns / piece_columns);
  }
  /// Each overlapped step deals with the pieces from its own first up to the next step's.
  [[nodiscard]] int first_piece(int step) const { return pieces() * step / overlapped_steps; }

  GemmTile tile;
  /// Of one warpgroup's part of the output.
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t piece_columns;
  /// Of the pipeline, and of each warp's ring for the output.
  int stages = 0;
  int buffers = 0;
  /// Beside the accumulators and the main loop's own.
  int spare_registers = 0;
  /// Whether a finished tile fits in those, to be stored during the next product.
  bool holds = false;
  /// The first steps of a product, between which that is done. A tile must have at least these,
  /// since a branch around them would move the pipeline out of uniform registers. Past the end of
  /// K, TMA gives zeros.
  int overlapped_steps = 1;

 private:
  static constexpr int warpgroups = 2;
  static constexpr int threads_per_warpgroup = 128;
  static constexpr std::int64_t widest_piece_bytes = 128;
  static constexpr int ample_stages = 6;
  static constexpr std::int64_t least_buffers = 2;
  static constexpr std::int64_t most_buffers = 8;
  static constexpr int most_overlapped_steps = 4;

  static GemmTile checked(const GemmTile& tile) {
    const std::int64_t own = piece_rows * (tile.ping_pong ? 1 : warpgroups);
    if ((tile.m != own && tile.m != 2 * own) || tile.products < 1 || tile.n < 1 || tile.n > 256 ||
        tile.n % (std::int64_t{16} * tile.products) != 0) {
      detail::fail(ErrorKind::argument, "a GEMM tile cannot be ", tile.m, " by ", tile.n, " for ",
                   tile.products, " product(s): m is ", own, " or ", 2 * own,
                   ", and n is up to 256, a multiple of 16 for each product");
    }
    return tile;
  }

  /// One for each warpgroup.
  [[nodiscard]] std::int64_t buffer_bytes() const {
    return bytes_of(tile.out_dtype, warpgroups * piece_rows * piece_columns);
  }
  [[nodiscard]] int stages_beside_buffers() const {
    return stages_beside(Target::sm_90a, least_buffers * buffer_bytes(), tile.m + tile.n);
  }
};

}  // namespace lanewise::inline LANEWISE_ABI::kit
