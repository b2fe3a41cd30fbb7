#pragma once

// How a persistent GEMM with two consumer warpgroups divides its shared memory and registers.

#include <lanewise/kit/tensor_cores.hpp>
#include <lanewise/layout/tile_layout.hpp>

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

/// How many stages of this size fit beside `other_bytes`.
constexpr int stages_beside(Target target, std::int64_t other_bytes, std::int64_t stage_bytes) {
  const std::int64_t room = shared_bytes_for_tiles(target) - other_bytes;
  return static_cast<int>(std::min(room / stage_bytes, most_stages));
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
  /// wgmma takes B first and gives the tile's transpose, so `m` and `n` trade their limits.
  bool swapped = false;
  /// If a stage is not just `stage_k_bytes` for each row of A and B.
  std::int64_t stage_bytes = 0;
  /// What the main loop holds beside the accumulators: `promoting_loop`'s part, say.
  int loop_registers = 0;
};

class GemmBudget {
 public:
  explicit GemmBudget(const GemmTile& given)
      : tile(checked(given)),
        rows(tile.ping_pong || tile.swapped ? tile.m : tile.m / warpgroups),
        columns(tile.n / tile.products / (tile.swapped && !tile.ping_pong ? warpgroups : 1)) {
    std::int64_t& width = tile.swapped ? piece_rows : piece_columns;
    const std::int64_t widest = elements_in(tile.out_dtype, widest_piece_bytes);
    width = tile.swapped ? std::min(rows, widest) : std::gcd(columns, widest);
    // Narrower pieces, if they make room for a stage that matters.
    const int with_wide = stages_beside_buffers();
    if (with_wide < ample_stages && bit_width(tile.out_dtype) >= 16 &&
        bytes_of(tile.out_dtype, width) == widest_piece_bytes) {
      width /= 2;
      if (stages_beside_buffers() == with_wide) width *= 2;
    }
    stages = stages_beside_buffers();
    const std::int64_t left = shared_bytes_for_tiles(Target::sm_90a) - stages * stage_bytes();
    buffers = static_cast<int>(std::clamp(left / buffer_bytes(), least_buffers, most_buffers));

    const auto accumulators =
        static_cast<int>(rows * columns * tile.products / threads_per_warpgroup);
    const std::int64_t result = bytes_of(tile.out_dtype, accumulators / tile.products) / 4;
    spare_registers = std::max(tile_registers - accumulators - tile.loop_registers, 0);
    holds = !tile.ping_pong && result <= spare_registers;
    if (holds || (tile.loads_inputs && spare_registers > 0))
      overlapped_steps = std::min(pieces(), most_overlapped_steps);
  }

  /// A warpgroup's, with the products side by side.
  [[nodiscard]] Shape accumulator_shape() const {
    return tile.swapped ? Shape{columns * tile.products, rows} : Shape{rows, tile.n};
  }
  [[nodiscard]] int pieces() const {
    return static_cast<int>(ceil_div(rows, piece_rows) * columns / piece_columns);
  }
  /// Each overlapped step deals with the pieces from its own first up to the next step's.
  [[nodiscard]] int first_piece(int step) const { return pieces() * step / overlapped_steps; }

  GemmTile tile;
  /// Of one warpgroup's part of the output.
  std::int64_t rows;
  std::int64_t columns;
  /// A part goes out in pieces, so that the epilogue needs few registers. In a swapped tile the
  /// last row of pieces can be shorter.
  std::int64_t piece_rows = mma_rows;
  std::int64_t piece_columns = mma_rows;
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
  static constexpr std::int64_t mma_rows = 64;
  static constexpr int threads_per_warpgroup = 128;
  static constexpr int widest_piece_bytes = 128;
  static constexpr int ample_stages = 6;
  static constexpr std::int64_t least_buffers = 2;
  static constexpr std::int64_t most_buffers = 8;
  static constexpr int most_overlapped_steps = 4;

  static GemmTile checked(const GemmTile& tile) {
    const std::int64_t own = mma_rows * (tile.ping_pong ? 1 : warpgroups);
    const std::int64_t tall = tile.swapped ? tile.n : tile.m;
    const std::int64_t wide = tile.swapped ? tile.m : tile.n;
    if ((tall != own && tall != 2 * own) || tile.products < 1 || wide < 1 || wide > 256 ||
        wide % 8 != 0 || tile.n % ((tile.swapped ? own : 16) * tile.products) != 0) {
      detail::fail(ErrorKind::argument, "a GEMM tile cannot be ", tile.m, " by ", tile.n, " for ",
                   tile.products, " product(s): ", tile.swapped ? "n" : "m", " is ", own, " or ",
                   2 * own, ", and ", tile.swapped ? "m" : "n", " is up to 256, a multiple of ",
                   tile.swapped ? "8; each warpgroup needs 64 columns of" : "16 for",
                   " each product");
    }
    return tile;
  }

  [[nodiscard]] std::int64_t stage_bytes() const {
    return tile.stage_bytes > 0 ? tile.stage_bytes : (tile.m + tile.n) * stage_k_bytes;
  }
  /// One for each warpgroup.
  [[nodiscard]] std::int64_t buffer_bytes() const {
    return bytes_of(tile.out_dtype, warpgroups * piece_rows * piece_columns);
  }
  [[nodiscard]] int stages_beside_buffers() const {
    return stages_beside(Target::sm_90a, least_buffers * buffer_bytes(), stage_bytes());
  }
};

}  // namespace lanewise::inline LANEWISE_ABI::kit
