#pragma once

// Where a Block's elements lie in global memory: in a view's window, or at coordinates.

#include "levels/block/values.hpp"

namespace lanewise::inline LANEWISE_ABI::levels {

/// Make one just before its step is taken.
class Places {
 public:
  /// The mask, if there is one, has the shape's rank.
  Places(const GlobalTensor& view, const Shape& shape, Access::Mode mode, State mask = nullptr);
  /// The first operands are the coordinates; a scatter's value follows them.
  Places(const GlobalTensor& tensor, const Operands& operands, Access::Mode mode);

  [[nodiscard]] const GlobalTensor& tensor() const { return tensor_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] const Access& access() const { return access_; }
  [[nodiscard]] bool is_whole_window() const { return !operands_ && !mask_; }
  [[nodiscard]] Sources sources() const;

  [[nodiscard]] Tile read(const TileLayout& layout, const Value& fill) const;
  void write(const Tile& tile, const detail::VectorWrite& write_vector) const;
  /// Starts this thread's share of the copies by cp.async.
  void copy_to(const SharedTensor& stage) const;
  /// Which elements are read, and not filled.
  [[nodiscard]] Tile are_live(const TileLayout& layout) const;

 private:
  struct Run {
    Pointer first;
    Value is_live;
  };

  /// Of the tile, given the tensor's.
  void choose_vector(int axis, const Value& origin);
  void find_runs_of_coordinates();
  /// The view, with edges that leave out the padding.
  [[nodiscard]] GlobalTensor real_view() const;
  [[nodiscard]] TileOperand mask_in(const TileLayout& layout) const;
  /// The widest run that the layout gives each thread.
  [[nodiscard]] int width_in(const TileLayout& layout) const;
  [[nodiscard]] std::vector<Run> runs(const TileLayout& layout, int width) const;

  GlobalTensor tensor_;
  Shape shape_;
  State mask_;
  std::optional<Operands> operands_;
  Access access_;
};

}  // namespace lanewise::inline LANEWISE_ABI::levels
