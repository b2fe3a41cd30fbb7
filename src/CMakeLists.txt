set(op_families barrier index launch_control math mbarrier memory mma packed_math tcgen05
                tensor_memory tma warp wgmma)
list(TRANSFORM op_families REPLACE ".+" "lower/ops/\\0.cpp" OUTPUT_VARIABLE lowered_ops)
list(TRANSFORM op_families REPLACE ".+" "sim/ops/\\0.cpp" OUTPUT_VARIABLE simulated_ops)

add_library(lanewise SHARED
  lower/emit_cuda.cpp lower/record_spans.cpp lower/spelling.cpp lower/watchdog.cpp ${lowered_ops}
  sim/check/accumulators.cpp sim/check/lifetime.cpp sim/check/mbarriers.cpp sim/check/ordering.cpp
  sim/check/races.cpp sim/check/synchronisation.cpp sim/check/tensor_memory.cpp
  sim/advisor.cpp sim/program.cpp sim/scheduler.cpp sim/step.cpp sim/ops/control.cpp sim/ops/user.cpp
  sim/shared_operand.cpp
  ${simulated_ops}
  runtime/buffer.cpp runtime/cache.cpp runtime/compile.cpp runtime/device.cpp runtime/driver.cpp
  runtime/files.cpp runtime/gpu_backend.cpp runtime/launch.cpp runtime/nvrtc.cpp runtime/ptxas.cpp
  runtime/simulator_backend.cpp runtime/tensor_view.cpp runtime/toolkit.cpp
  runtime/wait_watch.cpp runtime/autotune.cpp runtime/profiler.cpp runtime/recorder.cpp
  runtime/gpu_timing.cpp runtime/tensor_maps.cpp runtime/tunings.cpp
  runtime/export.cpp runtime/precompiler_backend.cpp
  $<TARGET_OBJECTS:lanewise_kernels> $<TARGET_OBJECTS:lanewise_levels>
  $<TARGET_OBJECTS:lanewise_c_api>)
add_library(lanewise::lanewise ALIAS lanewise)
target_compile_options(lanewise PRIVATE -fno-semantic-interposition)
target_include_directories(lanewise PRIVATE .)
target_include_directories(lanewise SYSTEM PRIVATE ${LANEWISE_XXHASH_INCLUDE})
target_link_libraries(lanewise
  PUBLIC lanewise::dsl
  PRIVATE lanewise_cuda_headers fmt::fmt nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
set_property(SOURCE runtime/toolkit.cpp PROPERTY COMPILE_DEFINITIONS
             LANEWISE_BUILD_CUDA_HOME="${LANEWISE_CUDA_HOME}")
set_property(SOURCE runtime/compile.cpp PROPERTY COMPILE_DEFINITIONS
             LANEWISE_WITH_LLVM=$<IF:$<BOOL:${LANEWISE_WITH_LLVM}>,true,false>)

# LLVM is linked statically and hidden, since a process such as PyTorch's may hold another.
target_link_options(lanewise PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--exclude-libs,ALL
  LINKER:--gc-sections LINKER:--as-needed LINKER:-Bsymbolic-functions)

if(LANEWISE_WITH_LLVM)
  llvm_map_components_to_libnames(llvm_libraries
    NVPTXCodeGen NVPTXDesc NVPTXInfo AsmParser BitReader Linker Passes)
  file(SHA256 ${LANEWISE_LIBDEVICE} libdevice_hash)
  target_sources(lanewise PRIVATE lower/emit_llvm.cpp lower/nvptx.cpp)
  target_include_directories(lanewise SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
  target_link_libraries(lanewise PRIVATE ${llvm_libraries})
  set_property(SOURCE lower/nvptx.cpp PROPERTY COMPILE_DEFINITIONS
               LANEWISE_LIBDEVICE="${LANEWISE_LIBDEVICE}" LANEWISE_LIBDEVICE_HASH="${libdevice_hash}")
endif()
