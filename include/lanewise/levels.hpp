#pragma once

// The block and tensor levels, and the runtime to launch them. Link lanewise::lanewise.

#include <lanewise/dsl/scheduler.hpp>
#include <lanewise/levels/block_kernel.hpp>
#include <lanewise/levels/tensor.hpp>
#include <lanewise/ops/softmax.hpp>  // Released programs may rely on it.
#include <lanewise/runtime.hpp>
