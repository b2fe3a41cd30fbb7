find_package(CLI11 REQUIRED)

add_library(lanewise_layout_expression OBJECT layout_expression.cpp layout_picture.cpp svg_grid.cpp)
target_link_libraries(lanewise_layout_expression PUBLIC lanewise::dsl fmt::fmt)

add_library(lanewise_selftest_support OBJECT selftest/check.cpp selftest/isolate.cpp
                                             selftest/reference.cpp)
target_link_libraries(lanewise_selftest_support PUBLIC lanewise::lanewise fmt::fmt)

set(selftest_sources selftest/blackwell_checks.cpp selftest/kernel_checks.cpp
                     selftest/op_checks.cpp selftest/report.cpp)
add_executable(lanewise_cli main.cpp ahead_of_time.cpp commands.cpp tune.cpp ${selftest_sources})
set_target_properties(lanewise_cli PROPERTIES OUTPUT_NAME lanewise)
target_compile_definitions(lanewise_cli PRIVATE LANEWISE_VERSION="${PROJECT_VERSION}")
target_link_libraries(lanewise_cli PRIVATE
  lanewise::lanewise lanewise_layout_expression lanewise_selftest_support CLI11::CLI11 Threads::Threads)
# Parsing arguments and tracing are not worth the time that optimising them takes.
set_property(SOURCE main.cpp ahead_of_time.cpp ${selftest_sources} PROPERTY COMPILE_OPTIONS -O0)
