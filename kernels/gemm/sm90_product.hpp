#pragma once

// A warpgroup's sums over K, for both of Hopper's kernels.

#include "gemm/block_scales.hpp"
#include "gemm/operands.hpp"

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

class Sm90Product {
 public:
  /// The sums have this shape, as the tensor cores see it, and are number `part` down the tile.
  Sm90Product(const GemmConfig& config, Operands& operands, const BlockScales& scales, Shape shape,
              const Value& part)
      : config_(config),
        operands_(operands),
        scales_(scales),
        shape_(std::move(shape)),
        part_(part) {}

  [[nodiscard]] Tile multiply(const Value& steps, const kit::MainLoopOptions& options = {}) const {
    const DType sum_type = kit::accumulator_type(config_.dtype);
    if (config_.method.promotes)
      return kit::promoting_loop(operands_.pipeline, promotion(sum_type), steps, options);
    Accumulator sums(shape_, sum_type);
    const auto product = [&](const Value& stage, bool accumulate) {
      if (config_.method.packing) return unpack_and_multiply(sums, stage, accumulate);
      if (config_.method.copies_operands()) fence_async_shared();
      warpgroup::mma(sums, tall(stage), wide(stage), {.accumulate = accumulate});
    };
    return kit::main_loop(operands_.pipeline, sums, steps, product, options);
  }

 private:
  [[nodiscard]] bool swapped() const { return config_.tuning.swapped; }
  /// Of each matrix that is the tensor cores' first operand.
  [[nodiscard]] std::int64_t own_rows() const {
    return shape_[0] / (swapped() ? config_.b_count() : 1);
  }

  [[nodiscard]] SharedTensor wide(const Value& stage) const {
    return (swapped() ? operands_.a : operands_.b)[stage];
  }
  /// If those are the Bs, the same rows of each, as one operand.
  [[nodiscard]] SharedTensor tall(const Value& stage) const {
    const SharedTensor all = (swapped() ? operands_.b : operands_.a)[stage];
    SharedTensor first = all.tile({own_rows(), operands_.tile_k}, {part_, 0});
    if (own_rows() == shape_[0]) return first;
    SharedLayout own = all.layout();
    const Layout rows({own_rows(), config_.b_count()}, {1, config_.columns()});
    own.layout = Layout::of_modes({composition(own.layout.mode(0), rows), own.layout.mode(1)});
    return relaid(first, own);
  }

  [[nodiscard]] kit::Promotion promotion(DType sum_type) const {
    const std::size_t axis = shape_[0] > warpgroup::mma_rows ? 0 : 1;
    Shape part = shape_;
    if (promotes_halves(config_.tuning)) part[axis] /= 2;
    kit::Promotion promotion{.whole = shape_, .part = part, .accumulator = sum_type, .product = {}};
    promotion.product = [=, this](Accumulator& sums, const Value& stage, int index) {
      if (index == 0 && config_.method.copies_operands()) fence_async_shared();
      warpgroup::mma(sums,
                     tall(stage).tile({part[0], operands_.tile_k}, {axis == 0 ? index : 0, 0}),
                     wide(stage).tile({part[1], operands_.tile_k}, {axis == 1 ? index : 0, 0}),
                     {.accumulate = false});
    };
    if (!config_.method.has_block_scales()) return promotion;
    promotion.scales = [=, this](const Value& stage, int index) {
      const std::int64_t skipped = index * part[axis];
      const auto down = [&](std::int64_t position) {
        const std::int64_t matrix = (position + (axis == 0 ? skipped : 0)) / own_rows();
        return part_ * own_rows() +
               ((axis == 0 ? skipped : 0) + matrix * (config_.columns() - own_rows()));
      };
      const auto across = [&](std::int64_t) { return constant(i32, axis == 1 ? skipped : 0); };
      return scales_.factors(warpgroup::mma_layout(part), swapped(),
                             {{{down, warpgroup::mma_rows}, {across, axis == 1 ? skipped : 0}}},
                             scales_.from_stage(stage));
    };
    return promotion;
  }

  /// The weights are the first operand, from registers. Each piece is unpacked while the last is
  /// multiplied.
  void unpack_and_multiply(Accumulator& sums, const Value& stage, bool accumulate) const {
    using kit::WeightPacking;
    // A narrow product is soon done, so the first piece had better be ready soon too.
    const int piece_weights = shape_[1] <= 32 && shape_[0] == warpgroup::mma_rows ? 2048 : 4096;
    const auto slabs = static_cast<int>(shape_[0] / warpgroup::mma_rows);
    std::vector<kit::PackedUnit> units;
    units.reserve(static_cast<std::size_t>(slabs));
    for (int slab = 0; slab < slabs; ++slab)
      units.push_back(unit_of(config_, operands_.b[stage],
                              (part_ * slabs + slab) * 4 + (role::warp_index() & 3)));
    for (kit::PackedUnit& unit : units) unit.read_all();
    const Shape piece{shape_[0], piece_weights / shape_[0]};
    const auto steps = static_cast<int>(piece[1] / WeightPacking::step_columns);
    const auto pieces = static_cast<int>(operands_.tile_k / piece[1]);
    for (int i = 0; i < pieces; ++i) {
      std::vector<Value> values;
      for (kit::PackedUnit& unit : units) {
        for (int step = i * steps; step < (i + 1) * steps; ++step) {
          const Tile weights = unit.weights(step);
          for (const Value& value : weights.values()) values.push_back(value);
        }
      }
      if (i == 0) {
        fence_async_shared();
        warp::sync();
      }
      warpgroup::mma(sums, Tile(warpgroup::mma_a_layout(piece, config_.dtype), values),
                     operands_.a[stage].tile({shape_[1], piece[1]}, {0, i}),
                     {.accumulate = accumulate || i > 0});
      if (i < pieces - 1 || !accumulate) warpgroup::wait(1);
    }
  }

  const GemmConfig& config_;
  Operands& operands_;
  const BlockScales& scales_;
  Shape shape_;
  Value part_;
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
