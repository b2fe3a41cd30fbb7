find_package(benchmark REQUIRED)
set(vendor_roots ${LANEWISE_CUDA_HOME} ${LANEWISE_DEPS_DIR}/nvidia/cu13 ${LANEWISE_DEPS_DIR}/nvidia/cudnn)
set(vendor_libraries)
foreach(library IN ITEMS libcudart.so.13 libnvrtc.so.13 libcublasLt.so.13 libcudnn.so.9)
  find_library(LANEWISE_${library} ${library} HINTS ${vendor_roots} PATH_SUFFIXES lib64 lib REQUIRED)
  list(APPEND vendor_libraries ${LANEWISE_${library}})
endforeach()
find_path(LANEWISE_CUBLAS_INCLUDE cublasLt.h HINTS ${vendor_roots} PATH_SUFFIXES include REQUIRED)
find_path(LANEWISE_CUDNN_INCLUDE cudnn.h HINTS ${vendor_roots} PATH_SUFFIXES include REQUIRED)
find_path(LANEWISE_CUDNN_FRONTEND_INCLUDE cudnn_frontend.h HINTS ${LANEWISE_DEPS_DIR}/include REQUIRED)

add_executable(lanewise_bench
  main.cpp accuracy.cpp attention_cases.cpp cases.cpp cublas.cpp cudnn.cpp device_kernels.cpp
  level_cases.cpp paged_cases.cpp report.cpp serving_cases.cpp timing.cpp twin_cases.cpp)
lanewise_compile_as_one(lanewise_bench)
target_include_directories(lanewise_bench PRIVATE ../examples)
# All timing is on the GPU, and cuDNN's front end takes minutes to optimise.
target_compile_options(lanewise_bench PRIVATE -O0)
target_compile_definitions(lanewise_bench PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
target_include_directories(lanewise_bench SYSTEM PRIVATE
  ${LANEWISE_CUBLAS_INCLUDE} ${LANEWISE_CUDNN_INCLUDE} ${LANEWISE_CUDNN_FRONTEND_INCLUDE})
target_link_libraries(lanewise_bench PRIVATE
  lanewise::lanewise lanewise_cuda_headers benchmark::benchmark fmt::fmt ${vendor_libraries})

add_executable(lanewise_bench_host host_costs.cpp)
target_link_libraries(lanewise_bench_host PRIVATE
  lanewise::lanewise lanewise_cuda_headers fmt::fmt ${CMAKE_DL_LIBS})
target_compile_definitions(lanewise_bench_host PRIVATE LANEWISE_BUILD_CUDA_HOME="${LANEWISE_CUDA_HOME}")

add_executable(lanewise_bench_simulator simulator.cpp)
target_link_libraries(lanewise_bench_simulator PRIVATE lanewise::lanewise benchmark::benchmark)

# It has its own copy of the cost model, which the library does not export.
find_library(LANEWISE_CMINPACK cminpack REQUIRED)
find_path(LANEWISE_CMINPACK_INCLUDE cminpack.h PATH_SUFFIXES cminpack-1 REQUIRED)
add_executable(lanewise_fit
  fit/main.cpp fit/model.cpp fit/plan.cpp fit/sweep.cpp fit/timings.cpp fit/trees.cpp
  device_kernels.cpp timing.cpp ../kernels/gemm/cost.cpp ../kernels/gemm/tuning.cpp
  ../kernels/gemm/tuning_methods.cpp)
lanewise_compile_as_one(lanewise_fit)
target_include_directories(lanewise_fit PRIVATE ../kernels ../src)
target_include_directories(lanewise_fit SYSTEM PRIVATE ${LANEWISE_CMINPACK_INCLUDE})
target_link_libraries(lanewise_fit PRIVATE
  lanewise::lanewise lanewise_cuda_headers fmt::fmt ${LANEWISE_CMINPACK} ${LANEWISE_libcudart.so.13})

add_library(lanewise_gallery_calls MODULE gallery_calls.cpp)
target_include_directories(lanewise_gallery_calls PRIVATE ../examples)
target_compile_options(lanewise_gallery_calls PRIVATE -O0)
target_link_libraries(lanewise_gallery_calls PRIVATE lanewise::lanewise lanewise_dlpack)
