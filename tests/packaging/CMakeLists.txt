# A user's project. scripts/check_packages.sh copies it, with three examples, out of the checkout.
cmake_minimum_required(VERSION 3.22)
project(user C CXX)

if(GIT_URL)
  include(FetchContent)
  FetchContent_Declare(lanewise GIT_REPOSITORY ${GIT_URL} GIT_TAG ${GIT_TAG})
  FetchContent_MakeAvailable(lanewise)
else()
  find_package(lanewise 0.1 REQUIRED)
endif()

enable_testing()
foreach(source IN ITEMS demo.cpp first_kernel.cpp from_c.c header_only.cpp)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE lanewise::$<IF:$<STREQUAL:${name},header_only>,dsl,lanewise>)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
