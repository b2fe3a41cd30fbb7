#pragma once

// From a scheduler's tiles to the rows and columns that they stand for, which in a grouped product
// a table gives.

#include "gemm/arguments.hpp"

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

class Groups {
 public:
  /// Declares the table and the rows to gather, if there are any. With a table, this waits for the
  /// previous kernel.
  Groups(const GemmConfig& config, const GlobalTensor& out, Arguments& args)
      : config_(&config), out_(out) {
    if (config.method.grouping == Grouping::none) return;
    table_.emplace(args.tensor("groups", i32, 2, {.vector = group_table_columns}));
    if (config.method.grouping == Grouping::gathered_rows)
      gather_.emplace(args.tensor("gather", i32, 1));
    grid::wait_for_previous();
  }

  /// With `all_entries`, even those that have no rows, as in a grid with a block for each. It is
  /// never 0, which a scheduler would divide by.
  [[nodiscard]] Value tiles_m(bool all_entries) const {
    if (!config_->method.groups_rows()) return ceil_div(out_.extent(1), config_->tuning.tile_m);
    return all_entries ? table_->extent(0) : max(load((*table_)(0, 3)), 1);
  }
  [[nodiscard]] Value tiles_n() const { return ceil_div(out_.extent(2), config_->columns()); }
  [[nodiscard]] Value batches() const {
    return config_->method.groups_rows() ? constant(i32, 1) : out_.extent(0);
  }

  /// For a grid with a cluster for each tile.
  [[nodiscard]] TileScheduler schedule() const {
    const GemmTuning& tuning = config_->tuning;
    return {tiles_m(true),
            tiles_n(),
            {.band = band_rows / tuning.tile_m / (tuning.cluster_axis == 0 ? tuning.cluster : 1),
             .cluster_axis = tuning.cluster_axis,
             .batches = batches()}};
  }

  /// The output has `splits` batches for each of the operands'.
  [[nodiscard]] Work work_of(const TileIndex& tile, const Operand& splits = 1) const {
    const GemmTuning& tuning = config_->tuning;
    const Value column = tile.n * config_->columns();
    if (!config_->method.groups_rows()) {
      Work work{tile.batch / splits, {tile.batch, tile.m * tuning.tile_m, column}};
      if (!table_) return work;
      const std::vector<Value> own = entry(tile.batch);
      return {work.batch, work.place, std::array{own[1], own[2]}};
    }
    const std::vector<Value> own = entry(tile.m);
    const bool pairs_rows = tuning.cluster == 2 && tuning.cluster_axis == 0;
    return {own[0],
            {own[0], own[1], column, own[2]},
            {},
            pairs_rows ? std::optional(entry(tile.m ^ 1)[0] == own[0]) : std::nullopt};
  }

  [[nodiscard]] bool gathers() const { return gather_.has_value(); }
  /// Which rows of A this thread copies for the tile.
  [[nodiscard]] Tile rows_to_gather(const Work& work) const {
    const Shape shape{config_->tuning.tile_m};
    const TileLayout rows =
        TileLayout::coalesced({shape[0], gathering_threads}, role::threads()).reduced(1);
    return load(gather_->clipped(0, *work.place.end_row).window(shape, {work.place.row}), rows, -1);
  }

  /// Starts copying step `k` of those.
  static void gather(const SharedTensor& to, const GlobalTensor& a, const Tile& rows,
                     const Value& k) {
    const Shape line{to.shape()[1]};
    const int vector =
        std::min<int>(elements_in(to.dtype(), 16), static_cast<int>(line[0]) / gathering_threads);
    const TileLayout layout = TileLayout::coalesced(line, gathering_threads, vector);
    const Tile places = Tile::coordinates(rows.layout(), 0);
    for (std::size_t i = 0; i < rows.values().size(); ++i)
      cp_async::copy(to[places.values()[i]], a[rows.values()[i]].window(line, {k * line[0]}),
                     layout);
  }

 private:
  /// For each row.
  static constexpr int gathering_threads = 8;

  /// Zeros past the end.
  [[nodiscard]] std::vector<Value> entry(const Value& index) const {
    const Shape shape{group_table_columns};
    return load((*table_)[index].window(shape, {0}),
                TileLayout::coalesced(shape, 1, group_table_columns))
        .values();
  }

  const GemmConfig* config_;
  GlobalTensor out_;
  std::optional<GlobalTensor> table_;
  std::optional<GlobalTensor> gather_;
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
