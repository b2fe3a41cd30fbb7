cmake_minimum_required(VERSION 3.22)
# LLVM's package configuration probes with the C compiler.
project(lanewise VERSION 0.1.0 LANGUAGES C CXX)

option(LANEWISE_WITH_LLVM "Compile kernels through LLVM as well as NVRTC" ON)
option(LANEWISE_BUILD_TOOLS "Build the lanewise tool and the examples" ${PROJECT_IS_TOP_LEVEL})
option(LANEWISE_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(LANEWISE_BUILD_BENCH "Build the benchmarks, which need cuBLAS and cuDNN" OFF)
option(LANEWISE_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(cmake/dependencies.cmake)

add_library(lanewise_dsl INTERFACE)
add_library(lanewise::dsl ALIAS lanewise_dsl)
target_compile_features(lanewise_dsl INTERFACE cxx_std_20)
target_include_directories(lanewise_dsl INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

# The simulator must round each operation as written.
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -ffp-contract=off
                    $<$<BOOL:${LANEWISE_WERROR}>:-Werror>)

add_subdirectory(kernels)
add_subdirectory(src)
if(LANEWISE_BUILD_TESTS)
  enable_testing()
endif()
if(LANEWISE_BUILD_TOOLS OR LANEWISE_BUILD_TESTS)
  add_subdirectory(src/cli)
  add_subdirectory(examples)
endif()
if(LANEWISE_BUILD_TESTS)
  add_subdirectory(tests)
endif()
if(LANEWISE_BUILD_BENCH)
  add_subdirectory(bench)
endif()
