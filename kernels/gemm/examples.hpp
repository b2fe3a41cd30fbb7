#pragma once

#include "api/examples.hpp"

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

api::Examples examples();
api::Examples swiglu_examples();
api::Examples grouped_examples();
api::Examples grouped_backward_examples();
api::Examples packing_examples();
api::Examples packed_examples();

/// For `gemm` or `gemm_swiglu`: a call with each other kind of operand and scale.
std::vector<api::OpArguments> narrow_calls(const api::Op& op, const api::Sizes& sizes);
/// An operand [?,rows,K] in float64, times the scales of this name if the call has them.
api::Numbers scaled_operand(const api::OpArguments& call, const TensorView& matrices,
                            std::string_view scales, const api::ReadTensor& read);

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
