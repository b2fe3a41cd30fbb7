#pragma once

// Devices, memory, compiling and launching. Link lanewise::lanewise.

#include <lanewise/error.hpp>
#include <lanewise/runtime/ahead_of_time.hpp>
#include <lanewise/runtime/autotune.hpp>
#include <lanewise/runtime/buffer.hpp>
#include <lanewise/runtime/compile.hpp>
#include <lanewise/runtime/device.hpp>
#include <lanewise/runtime/explain.hpp>
#include <lanewise/runtime/function.hpp>
#include <lanewise/runtime/profiler.hpp>
#include <lanewise/runtime/simulator.hpp>
#include <lanewise/runtime/tensor_view.hpp>
#include <lanewise/runtime/tunings.hpp>
