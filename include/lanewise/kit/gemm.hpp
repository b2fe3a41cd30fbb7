#pragma once

// The pieces that the library's Hopper GEMM is made of. examples/hopper_gemm.hpp uses them all.

#include <lanewise/dsl.hpp>
#include <lanewise/kit/gemm/budget.hpp>
#include <lanewise/kit/gemm/main_loop.hpp>
#include <lanewise/kit/gemm/output.hpp>
#include <lanewise/kit/gemm/packed_unit.hpp>
