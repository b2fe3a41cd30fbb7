#pragma once

// Everything: the language, the runtime and the library.

#include <lanewise/dsl.hpp>
#include <lanewise/kit/attention.hpp>
#include <lanewise/kit/gemm.hpp>
#include <lanewise/kit/rows.hpp>
#include <lanewise/levels.hpp>
#include <lanewise/ops.hpp>
#include <lanewise/ops/attention_scores.hpp>
#include <lanewise/ops/gemm_epilogue.hpp>
#include <lanewise/runtime.hpp>
