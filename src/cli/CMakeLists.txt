find_package(CLI11 REQUIRED)

# What the tests link as well.
add_library(lanewise_cli_parts OBJECT layout_expression.cpp layout_picture.cpp svg_grid.cpp
                                      selftest/check.cpp selftest/isolate.cpp)
target_include_directories(lanewise_cli_parts PUBLIC ..)
target_link_libraries(lanewise_cli_parts PUBLIC lanewise::lanewise lanewise_dlpack fmt::fmt)
lanewise_optimise_lightly(lanewise_cli_parts)

lanewise_glob(selftest selftest/*_checks.cpp selftest/report.cpp)
add_executable(lanewise_cli main.cpp op_options.cpp ahead_of_time.cpp commands.cpp tune.cpp
                            ${selftest} $<TARGET_OBJECTS:lanewise_reference>)
set_target_properties(lanewise_cli PROPERTIES OUTPUT_NAME lanewise)
target_compile_definitions(lanewise_cli PRIVATE LANEWISE_VERSION="${PROJECT_VERSION}")
target_link_libraries(lanewise_cli PRIVATE lanewise_cli_parts CLI11::CLI11 Threads::Threads)
# Parsing arguments and tracing are not worth the time that optimising them takes.
target_compile_options(lanewise_cli PRIVATE -O0)
lanewise_compile_as_one(lanewise_cli lanewise_cli_parts)
