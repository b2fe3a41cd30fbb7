#pragma once

// The prebuilt library, without the kernel language. Link lanewise::lanewise. An epilogue of your
// own needs <lanewise/ops/gemm_epilogue.hpp> as well.

#include <lanewise/ops/attention.hpp>
#include <lanewise/ops/catalog.hpp>
#include <lanewise/ops/cross_entropy.hpp>
#include <lanewise/ops/decoding.hpp>
#include <lanewise/ops/gemm.hpp>
#include <lanewise/ops/gemm_4bit.hpp>
#include <lanewise/ops/gemm_backward.hpp>
#include <lanewise/ops/grouped_gemm.hpp>
#include <lanewise/ops/mlp.hpp>
#include <lanewise/ops/norm.hpp>
#include <lanewise/ops/quantize.hpp>
#include <lanewise/ops/rescale.hpp>
#include <lanewise/ops/rotary.hpp>
#include <lanewise/ops/softmax.hpp>
#include <lanewise/ops/warm_up.hpp>
#include <lanewise/runtime.hpp>
