#pragma once

#include "api/op.hpp"
#include "api/parameter_rows.hpp"

#include <lanewise/ops/gemm.hpp>

template <>
inline constexpr auto lanewise::api::value_names<lanewise::GateActivation> =
    std::pair("activation", std::array<std::string_view, 3>{"silu", "gelu", "gelu_tanh"});

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

/// A product of narrow types is bf16, or i32 if they are integers and nothing scales it. One with
/// scales of its own is e4m3. Rows that are gathered are as many as their numbers.
void adjust_product(const api::OpArguments& call, api::OutputForm& form);

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
