#pragma once

// The kernel language. Header-only: tracing and printing a kernel links nothing.

#include <lanewise/dsl/control.hpp>
#include <lanewise/dsl/copy_global.hpp>
#include <lanewise/dsl/copy_shared.hpp>
#include <lanewise/dsl/debug.hpp>
#include <lanewise/dsl/global_tensor.hpp>
#include <lanewise/dsl/hierarchy.hpp>
#include <lanewise/dsl/inline_ptx.hpp>
#include <lanewise/dsl/math.hpp>
#include <lanewise/dsl/mma.hpp>
#include <lanewise/dsl/pipeline.hpp>
#include <lanewise/dsl/pointer.hpp>
#include <lanewise/dsl/profile.hpp>
#include <lanewise/dsl/reduce.hpp>
#include <lanewise/dsl/roles.hpp>
#include <lanewise/dsl/scheduler.hpp>
#include <lanewise/dsl/shared_tensor.hpp>
#include <lanewise/dsl/sm100/packed_math.hpp>
#include <lanewise/dsl/sm100/tcgen05.hpp>
#include <lanewise/dsl/sm100/tensor_memory.hpp>
#include <lanewise/dsl/sm100/tmem_copy.hpp>
#include <lanewise/dsl/sm100/work_stealer.hpp>
#include <lanewise/dsl/sm90/cluster_gather.hpp>
#include <lanewise/dsl/sm90/mbarrier.hpp>
#include <lanewise/dsl/sm90/tile_writer.hpp>
#include <lanewise/dsl/sm90/tma.hpp>
#include <lanewise/dsl/sm90/wgmma.hpp>
#include <lanewise/dsl/tile.hpp>
#include <lanewise/dsl/tile_math.hpp>
#include <lanewise/dsl/trace.hpp>
#include <lanewise/dsl/value.hpp>
#include <lanewise/layout.hpp>
