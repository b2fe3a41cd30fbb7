find_package(GTest REQUIRED)
find_path(LANEWISE_CUTLASS_INCLUDE cute/layout.hpp REQUIRED
          HINTS ${LANEWISE_DEPS_DIR}/cutlass_library/source/include)
include(GoogleTest)

add_library(lanewise_test_paths INTERFACE)
target_include_directories(lanewise_test_paths INTERFACE
  . ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/examples ${PROJECT_SOURCE_DIR}/kernels)
target_include_directories(lanewise_test_paths SYSTEM INTERFACE
  ${LANEWISE_CUTLASS_INCLUDE} ${LANEWISE_CUDA_HOME}/include/cccl ${LANEWISE_XXHASH_INCLUDE})
target_link_libraries(lanewise_test_paths INTERFACE
  lanewise::lanewise lanewise_cuda_headers lanewise_dlpack fmt::fmt nlohmann_json::nlohmann_json
  Threads::Threads ${CMAKE_DL_LIBS})

# They mostly trace, and build far sooner without optimising.
function(lanewise_add_test_program name)
  add_executable(${name} ${ARGN})
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE lanewise_test_paths)
  lanewise_compile_as_one(${name})
endfunction()

add_library(lanewise_test_support OBJECT support/attention_batch.cpp support/numerics.cpp)
target_link_libraries(lanewise_test_support PUBLIC lanewise_test_paths GTest::gtest)
lanewise_compile_as_one(lanewise_test_support)
lanewise_optimise_always(lanewise_test_support)

# The library hides these parts, so the tests of their insides have their own copies.
lanewise_add_test_program(lanewise_tests $<TARGET_OBJECTS:lanewise_test_support> $<TARGET_OBJECTS:lanewise_sim>
  $<TARGET_OBJECTS:lanewise_reference> $<TARGET_OBJECTS:lanewise_lower> $<TARGET_OBJECTS:lanewise_system>)
target_link_libraries(lanewise_tests PRIVATE lanewise_cli_parts GTest::gtest_main)
target_compile_definitions(lanewise_tests PRIVATE LANEWISE_DOCS_DIR="${PROJECT_SOURCE_DIR}/docs")
add_dependencies(lanewise_tests lanewise_cli)

# A few large files, each of folders that need the same headers.
set_target_properties(lanewise_tests PROPERTIES UNITY_BUILD_MODE GROUP)
function(lanewise_add_test_group group)
  list(TRANSFORM ARGN APPEND /*_test.cpp OUTPUT_VARIABLE patterns)
  lanewise_glob(sources ${patterns})
  target_sources(lanewise_tests PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
endfunction()
lanewise_add_test_group(language dsl ir conformance sim lower)
lanewise_add_test_group(library kernels kit levels api)
lanewise_add_test_group(host runtime cli fuzz assemble support)
lanewise_add_test_group(layouts layout)
target_sources(lanewise_tests PRIVATE fuzz/parsers.cpp)
lanewise_glob(every_test *_test.cpp)
get_target_property(grouped lanewise_tests SOURCES)
list(REMOVE_ITEM every_test ${grouped})
if(every_test)
  message(FATAL_ERROR "These are in no test group: ${every_test}")
endif()
gtest_discover_tests(lanewise_tests NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 900)

lanewise_glob(mutation mutation/*.cpp)
lanewise_add_test_program(lanewise_mutate ${mutation})
add_test(NAME MutationSample COMMAND lanewise_mutate --sample)

find_package(CLI11 REQUIRED)
lanewise_glob(differential differential/*.cpp)
lanewise_add_test_program(lanewise_differential ${differential})
target_link_libraries(lanewise_differential PRIVATE CLI11::CLI11)
lanewise_optimise_lightly(lanewise_differential)
set(first_seed 0)
foreach(target IN ITEMS sm_90a sm_100a sm_80)
  add_test(NAME Differential/${target}
           COMMAND lanewise_differential --block 70 --tensor 35 --first ${first_seed} --on ${target})
  math(EXPR first_seed "${first_seed} + 100")
endforeach()
add_test(NAME Differential/assembled
         COMMAND lanewise_differential --block 20 --tensor 10 --first ${first_seed} --assemble)

lanewise_add_test_program(lanewise_assemble assemble/main.cpp
  $<TARGET_OBJECTS:lanewise_system> $<TARGET_OBJECTS:lanewise_lower>)
set_target_properties(lanewise_assemble PROPERTIES EXCLUDE_FROM_ALL ON)
target_compile_options(lanewise_assemble PRIVATE -O1)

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
