#pragma once

// The scales that A and the Bs have for each step along K.

#include "gemm/arguments.hpp"

#include <functional>
#include <map>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

/// A tile's scales are numbered along its rows of A, and along those of all the Bs side by side.
/// Operand 0 is A, and operand 1 the Bs.
class BlockScales {
 public:
  /// From an operand and the number of a scale.
  using Read = std::function<Value(int operand, const Value& index)>;
  /// How the rows or the columns of a product's sums lie in an operand's tile.
  struct Side {
    /// What to add to this position.
    std::function<Value(std::int64_t position)> origin;
    /// It is a multiple of this, and the same for each aligned run of so many positions.
    std::int64_t multiple;
  };

  /// Declares those that the method has, as f32 [B,rows,steps].
  BlockScales(const GemmConfig& config, Arguments& args) : config_(&config) {
    for (int matrix = 0; matrix <= config.b_count(); ++matrix) {
      if (shared_by(std::min(matrix, 1)) == 0) continue;
      const std::array names{"a_scales", "b_scales", "second_scales"};
      tensors_.emplace(matrix, args.tensor(names.at(static_cast<std::size_t>(matrix)), f32, 3,
                                           {.contiguous_axis = std::nullopt}));
    }
  }

  /// Gives them room in each stage of a pipeline. Call it before `block::specialize`.
  void add_to(int stages) {
    for (const int operand : {0, 1}) {
      if (shared_by(operand) > 0)
        buffers_.emplace(
            operand, SharedTensor("scales",
                                  SharedLayout::row_major(f32, {count(operand)}).repeated(stages)));
    }
  }

  /// By all the threads of a role.
  void copy(const Work& work, const Value& k, const Value& stage) const {
    for (const auto& [matrix, tensor] : tensors_) {
      const int operand = std::min(matrix, 1);
      const std::int64_t own = rows(operand) / run(operand);
      for (std::int64_t first = 0; first < own; first += role::threads()) {
        const Value index = role::thread_index() + first;
        when(index < own, [&, matrix = matrix] {
          cp_async::copy(buffers_.at(operand)[stage].tile({1}, {index + (matrix - operand) * own}),
                         source(matrix, work, index, k), one_thread());
        });
      }
    }
  }

  [[nodiscard]] Read from_stage(const Value& stage) const {
    return [this, stage](int operand, const Value& index) {
      return load(buffers_.at(operand)(stage, index));
    };
  }
  /// Of A and of one B.
  [[nodiscard]] Read from_memory(const Work& work, const Value& k, int which) const {
    return [=, this](int operand, const Value& index) {
      return load(source(operand == 0 ? 0 : 1 + which, work, index, k), one_thread()).values()[0];
    };
  }

  /// For sums in this layout, whose rows are A's unless they are `swapped`.
  [[nodiscard]] Tile factors(const TileLayout& layout, bool swapped,
                             const std::array<Side, 2>& sides, const Read& read) const {
    std::optional<Tile> product;
    for (const int axis : {0, 1}) {
      const int operand = swapped ? 1 - axis : axis;
      if (shared_by(operand) == 0) continue;
      const Tile own = along(layout.reduced(1 - axis), axis, operand,
                             sides.at(static_cast<std::size_t>(axis)), read)
                           .broadcast(layout);
      product.emplace(product ? *product * own : own);
    }
    return product.value();
  }

 private:
  static TileLayout one_thread() { return TileLayout::coalesced({1}, 1); }

  [[nodiscard]] int shared_by(int operand) const {
    return config_->method.scaled_rows.at(static_cast<std::size_t>(operand));
  }
  /// Of one matrix.
  [[nodiscard]] std::int64_t rows(int operand) const {
    return operand == 0 ? config_->tuning.tile_m : config_->columns();
  }
  [[nodiscard]] int run(int operand) const { return scaled_run(shared_by(operand), rows(operand)); }
  [[nodiscard]] std::int64_t count(int operand) const {
    return rows(operand) / run(operand) * (operand == 0 ? 1 : config_->b_count());
  }

  [[nodiscard]] GlobalTensor source(int matrix, const Work& work, const Value& index,
                                    const Value& k) const {
    const int operand = std::min(matrix, 1);
    const Value row =
        (work.first_row(matrix) + index * run(operand)).bitcast(u32) / shared_by(operand);
    return tensors_.at(matrix)[work.batch][row.bitcast(i32)].window({1}, {k});
  }

  [[nodiscard]] Tile along(const TileLayout& line, int axis, int operand, const Side& side,
                           const Read& read) const {
    const std::vector<Value> coordinates = Tile::coordinates(line, axis).values();
    // Lines that provably share a scale read it once, so that its products are found once too.
    const std::int64_t sharing = std::gcd<std::int64_t>(run(operand), side.multiple);
    std::map<std::int64_t, Value> found;
    std::vector<Value> values;
    for (int i = 0; i < line.value_count(); ++i) {
      const std::int64_t position = line.value_coordinate(i, axis);
      if (!found.contains(position / sharing)) {
        const Value own =
            sharing == 1 ? coordinates[static_cast<std::size_t>(i)] : constant(i32, position);
        found.emplace(
            position / sharing,
            read(operand,
                 ((side.origin(position) + own).bitcast(u32) / run(operand)).bitcast(i32)));
      }
      values.push_back(found.at(position / sharing));
    }
    return {line, values};
  }

  const GemmConfig* config_;
  /// By matrix, and by operand.
  std::map<int, GlobalTensor> tensors_;
  std::map<int, SharedTensor> buffers_;
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
