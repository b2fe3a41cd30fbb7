#pragma once

// The tensors that the GEMM kernels declare.

#include "gemm/config.hpp"

#include <lanewise/dsl.hpp>

#include <vector>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

/// A and the Bs in global memory. A is number 0.
class MatrixArguments {
 public:
  /// Declares them. `options` holds all but the contiguous axis.
  MatrixArguments(const GemmConfig& config, Arguments& args, TensorOptions options = {}) {
    const auto declare = [&](const char* name, int axis) {
      options.contiguous_axis = 1 + axis;
      tensors_.push_back(args.tensor(name, config.dtype, 3, options));
    };
    declare("a", config.a_axis);
    for (const char* name :
         config.b_count() == 2 ? std::vector{"w_gate", "w_up"} : std::vector{"b"})
      declare(name, config.b_axis);
  }

  [[nodiscard]] int b_count() const { return static_cast<int>(tensors_.size()) - 1; }
  [[nodiscard]] Value batches() const { return tensors_[0].extent(0); }
  [[nodiscard]] Value rows_of(int matrix) const {
    return tensors_.at(static_cast<std::size_t>(matrix)).extent(1);
  }
  [[nodiscard]] Value k_extent() const { return tensors_[0].extent(2); }

  /// Tile number `index` along the rows, and `k` along K.
  [[nodiscard]] GlobalTensor tile(int matrix, const Value& batch, const Shape& shape,
                                  const Value& index, const Value& k) const {
    return tensors_.at(static_cast<std::size_t>(matrix))[batch].window(
        shape, {index * shape[0], k * shape[1]});
  }

 private:
  std::vector<GlobalTensor> tensors_;
};

/// For a kernel that stores by TMA if it can.
inline GlobalTensor declare_output(const GemmConfig& config, Arguments& args) {
  return args.tensor(
      "out", config.out_dtype, 3,
      config.stores_by_tma ? TensorOptions() : TensorOptions{.contiguous_axis = std::nullopt});
}

/// For a kernel whose threads store their own elements, in pairs where they can.
inline GlobalTensor declare_direct_output(const GemmConfig& config, Arguments& args) {
  return args.tensor("out", config.out_dtype, 3,
                     config.stores_by_tma ? TensorOptions{.vector = 2}
                                          : TensorOptions{.contiguous_axis = std::nullopt});
}

inline TileScheduler schedule_for(const GemmConfig& config, const GlobalTensor& out) {
  const GemmTuning& tuning = config.tuning;
  return {ceil_div(out.extent(1), tuning.tile_m),
          ceil_div(out.extent(2), config.columns()),
          {.band = band_rows / tuning.tile_m / (tuning.cluster_axis == 0 ? tuning.cluster : 1),
           .cluster_axis = tuning.cluster_axis,
           .batches = out.extent(0)}};
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
