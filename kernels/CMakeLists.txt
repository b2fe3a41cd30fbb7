# Built apart from src/, so that kernels can see only the public headers.
add_library(lanewise_kernels OBJECT
  attention/call.cpp attention/decode.cpp attention/dispatch.cpp attention/modifiers.cpp
  attention/portable.cpp attention/prefill.cpp attention/problem.cpp attention/tensor_memory.cpp
  attention/tuning.cpp
  common/catalog.cpp common/checks.cpp common/staging.cpp common/tensor_cores.cpp
  gemm/call.cpp gemm/cost.cpp gemm/dispatch.cpp gemm/epilogue.cpp gemm/persistent.cpp
  gemm/portable.cpp gemm/split.cpp gemm/tensor_memory.cpp gemm/tuning.cpp
  softmax/dispatch.cpp softmax/kernel.cpp softmax/tuning.cpp)
set_target_properties(lanewise_kernels PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_options(lanewise_kernels PRIVATE -fno-semantic-interposition)
target_include_directories(lanewise_kernels PRIVATE .)
target_link_libraries(lanewise_kernels PRIVATE lanewise::dsl fmt::fmt)
