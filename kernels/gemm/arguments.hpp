#pragma once

// The tensors that the GEMM kernels declare.

#include "gemm/config.hpp"

#include <lanewise/dsl.hpp>
#include <lanewise/kit/gemm/output.hpp>

#include <optional>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

/// One tile of the output.
struct Work {
  /// Of the operands. The output's is in `place`.
  Value batch;
  kit::Place place;
  /// Where its sums start and end along K, if not with the operands.
  std::optional<std::array<Value, 2>> depth{};
  /// Where that can fail: whether the cluster's other block has the same B.
  std::optional<Value> shares_b{};
  /// Which of a joined B's tensors has it. Its column is then within that.
  std::size_t part = 0;

  /// In A, which is number 0, or in the Bs.
  [[nodiscard]] const Value& first_row(int matrix) const {
    return matrix == 0 ? place.row : place.column;
  }
};

/// A and the Bs in global memory. A is number 0.
class MatrixArguments {
 public:
  /// Declares them. `options` holds all but the contiguous axis.
  MatrixArguments(const GemmConfig& config, Arguments& args, TensorOptions options = {})
      : b_count_(config.b_count()) {
    const auto declare = [&](const char* name, DType type, int axis) {
      options.contiguous_axis = 1 + axis;
      tensors_.push_back(args.tensor(name, type, 3, options));
    };
    declare("a", config.dtype, config.a_axis);
    if (config.method.packing) {
      tensors_.push_back(args.tensor("packed", u64, 3, {.vector = 2}));
      return;
    }
    for (const char* name : config.joined   ? std::vector{"w_q", "w_k", "w_v"}
                            : b_count_ == 2 ? std::vector{"w_gate", "w_up"}
                                            : std::vector{"b"})
      declare(name, config.b_dtype.value_or(config.dtype), config.b_axis);
  }

  /// Has `body` load a tile of the whole B from the one tensor that holds it.
  void in_its_part(const Work& work, const std::function<void(const Work&)>& body) const {
    if (std::ssize(tensors_) == 1 + b_count_) return body(work);
    Value start = constant(i32, 0);
    for (std::size_t part = 0; part + 1 < tensors_.size(); ++part) {
      const Work own{.batch = work.batch, .place = work.place.moved(0, -start), .part = part};
      const Value rows = tensors_[1 + part].extent(1);
      when((own.place.column >= 0) & (own.place.column < rows), [&] { body(own); });
      start = start + rows;
    }
  }

  [[nodiscard]] int b_count() const { return b_count_; }
  [[nodiscard]] Value batches() const { return tensors_[0].extent(0); }
  [[nodiscard]] GlobalTensor of(int matrix, const Work& work) const {
    return tensors_.at(static_cast<std::size_t>(matrix) + (matrix > 0 ? work.part : 0))[work.batch];
  }
  [[nodiscard]] Value k_extent() const { return tensors_[0].extent(2); }
  [[nodiscard]] Value steps(const Work& work, std::int64_t tile_k) const {
    return ceil_div(work.depth ? (*work.depth)[1] - (*work.depth)[0] : k_extent(), tile_k);
  }

  /// Step `k` of the tile's rows. Packed weights have a row for each unit.
  [[nodiscard]] GlobalTensor tile(int matrix, const Work& work, const Shape& shape,
                                  const Value& k) const {
    const GlobalTensor whole = of(matrix, work);
    const Value& row = work.first_row(matrix);
    if (whole.dtype() == u64)
      return whole.window(shape, {row / kit::WeightPacking::unit_rows, k * shape[1]});
    return whole.window(shape, {row, work.depth ? (*work.depth)[0] + k * shape[1] : k * shape[1]});
  }
  /// The same for threads to copy, with zeros past the end of its sums.
  [[nodiscard]] GlobalTensor own_tile(int matrix, const Work& work, const Shape& shape,
                                      const Value& k) const {
    const GlobalTensor all = tile(matrix, work, shape, k);
    return work.depth ? all.clipped(1, (*work.depth)[1] - (*work.depth)[0] - k * shape[1]) : all;
  }

 private:
  int b_count_;
  std::vector<GlobalTensor> tensors_;
};

/// For threads that copy an operand's tile.
inline TileLayout copying_layout(const Shape& shape, int contiguous_axis, DType type) {
  const int vector = elements_in(type, 16);
  return contiguous_axis == 1
             ? TileLayout::coalesced(shape, role::threads(), vector)
             : TileLayout::coalesced({shape[1], shape[0]}, role::threads(), vector).transposed();
}

/// For a kernel that stores by TMA if it can. At a group's end, threads store pairs.
inline GlobalTensor declare_output(const GemmConfig& config, Arguments& args) {
  return args.tensor("out", config.out_dtype, 3,
                     config.stores_by_tma
                         ? TensorOptions{.vector = config.method.groups_rows() ? 2 : 1}
                         : TensorOptions{.contiguous_axis = std::nullopt});
}

/// For a kernel whose threads store their own elements, in pairs where they can.
inline GlobalTensor declare_direct_output(const GemmConfig& config, Arguments& args) {
  return args.tensor("out", config.out_dtype, 3,
                     config.stores_by_tma ? TensorOptions{.vector = 2}
                                          : TensorOptions{.contiguous_axis = std::nullopt});
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
