find_package(GTest REQUIRED)
find_path(LANEWISE_CUTLASS_INCLUDE cute/layout.hpp REQUIRED
          HINTS ${LANEWISE_DEPS_DIR}/cutlass_library/source/include)
include(GoogleTest)

# The float64 references need optimising. The tests only trace, and build far sooner without.
add_library(lanewise_test_support OBJECT support/attention_batch.cpp support/numerics.cpp)
target_link_libraries(lanewise_test_support PUBLIC lanewise::lanewise GTest::gtest)
target_include_directories(lanewise_test_support PUBLIC . ${PROJECT_SOURCE_DIR}/src)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(lanewise_tests ${test_sources} support/device_test.cpp fuzz/parsers.cpp)
target_compile_options(lanewise_tests PRIVATE -O0)
target_include_directories(lanewise_tests PRIVATE
  ${PROJECT_SOURCE_DIR}/examples ${PROJECT_SOURCE_DIR}/kernels)
target_include_directories(lanewise_tests SYSTEM PRIVATE
  ${LANEWISE_CUTLASS_INCLUDE} ${LANEWISE_CUDA_HOME}/include/cccl)
target_link_libraries(lanewise_tests PRIVATE
  lanewise_test_support lanewise_layout_expression lanewise_selftest_support
  lanewise_cuda_headers lanewise_dlpack GTest::gtest_main
  nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
set_property(SOURCE cli/layout_svg_test.cpp PROPERTY
  COMPILE_DEFINITIONS LANEWISE_DOCS_DIR="${PROJECT_SOURCE_DIR}/docs")
add_dependencies(lanewise_tests lanewise_cli)
gtest_discover_tests(lanewise_tests NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST
  PROPERTIES TIMEOUT 900 ENVIRONMENT LANEWISE_CACHE_DIR=${PROJECT_BINARY_DIR}/jit-cache)

add_executable(lanewise_mutate mutation/main.cpp mutation/mutants.cpp mutation/subjects.cpp)
target_compile_options(lanewise_mutate PRIVATE -O0)
target_include_directories(lanewise_mutate PRIVATE .)
target_link_libraries(lanewise_mutate PRIVATE lanewise::lanewise fmt::fmt Threads::Threads)
add_test(NAME MutationSample COMMAND lanewise_mutate --sample)

set(compile ${CMAKE_CXX_COMPILER} -std=c++20 -I${PROJECT_SOURCE_DIR}/include)
add_test(NAME DeviceValueDoesNotConvertToBool
         COMMAND ${compile} -fsyntax-only -DBRANCH_ON_THE_HOST ${CMAKE_CURRENT_SOURCE_DIR}/dsl/header_only.cpp)
set_tests_properties(DeviceValueDoesNotConvertToBool PROPERTIES PASS_REGULAR_EXPRESSION
  "header_only.cpp:[0-9]+.*a device value is not known while tracing;a device value is not known while tracing.*header_only.cpp:[0-9]+")

add_executable(lanewise_header_only dsl/header_only.cpp)
target_compile_options(lanewise_header_only PRIVATE -O0)
target_link_libraries(lanewise_header_only PRIVATE lanewise::dsl)
add_test(NAME TracingLinksNothing COMMAND lanewise_header_only)
set_tests_properties(TracingLinksNothing PROPERTIES PASS_REGULAR_EXPRESSION "store .* space=global")

add_executable(lanewise_check_sass sass/main.cpp)
target_compile_options(lanewise_check_sass PRIVATE -O0)
target_include_directories(lanewise_check_sass PRIVATE . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(lanewise_check_sass PRIVATE lanewise::lanewise fmt::fmt Threads::Threads)
