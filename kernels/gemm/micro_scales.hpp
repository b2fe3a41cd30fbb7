#pragma once

// The scales that Blackwell's tensor cores apply, on their way through the operands' pipeline.

#include "gemm/operands.hpp"

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

/// For tiles of 128 by 128. The tensors are as `scale_chunks_kernel` leaves them.
class MicroScales {
 public:
  /// Of an operand in one step.
  static Shape shape_for(const GemmConfig& config) {
    return {tmem_rows, config.tile_k() / config.micro_block()};
  }
  /// For both operands.
  static int tmem_columns(const GemmConfig& config) {
    return static_cast<int>(
        tcgen05::scale_columns(std::int64_t{2} * tmem_rows, shape_for(config)[1]));
  }

  /// Declares them.
  MicroScales(const GemmConfig& config, Arguments& args, Pipeline& pipeline)
      : config_(&config),
        layout_(tcgen05::scale_layout(config.method.micro_scale.value(), shape_for(config))) {
    for (const char* name : {"a_scales", "b_scales"}) {
      tensors_.push_back(args.tensor(name, u32, 3));
      buffers_.push_back(
          pipeline.buffer(name, SharedLayout::row_major(u32, {layout_.bytes() / 4})));
    }
  }

  void load(const Work& work, const Value& k, const Pipeline::Stage& stage) const {
    for (const int operand : {0, 1}) {
      const auto i = static_cast<std::size_t>(operand);
      const SharedTensor to = buffers_[i][stage.index];
      const Value tile = work.first_row(operand) / (operand == 0 ? tmem_rows : config_->columns());
      tma::load(to, tensors_[i][work.batch][tile].window(to.shape(), {k * to.shape()[0]}),
                stage.full);
    }
  }

  [[nodiscard]] tcgen05::Scales in(const Value& stage, const TmemTensor& staging) const {
    return {relaid(buffers_[0][stage], layout_), relaid(buffers_[1][stage], layout_), staging};
  }

 private:
  const GemmConfig* config_;
  SharedLayout layout_;
  std::vector<GlobalTensor> tensors_;
  std::vector<SharedTensor> buffers_;
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
