find_package(CLI11 REQUIRED)

add_library(lanewise_layout_expression OBJECT layout_expression.cpp)
target_link_libraries(lanewise_layout_expression PUBLIC lanewise::dsl fmt::fmt)

add_executable(lanewise_cli main.cpp commands.cpp tune.cpp)
set_target_properties(lanewise_cli PROPERTIES OUTPUT_NAME lanewise)
target_compile_definitions(lanewise_cli PRIVATE LANEWISE_VERSION="${PROJECT_VERSION}")
target_link_libraries(lanewise_cli PRIVATE
  lanewise::lanewise lanewise_layout_expression CLI11::CLI11 Threads::Threads)
# Parsing arguments is not worth the time that optimising it takes.
set_property(SOURCE main.cpp PROPERTY COMPILE_OPTIONS -O0)
