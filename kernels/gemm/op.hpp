#pragma once

#include "api/parameter_rows.hpp"

#include <lanewise/ops/gemm.hpp>

template <>
inline constexpr auto lanewise::api::value_names<lanewise::GateActivation> =
    std::pair("activation", std::array<std::string_view, 3>{"silu", "gelu", "gelu_tanh"});
