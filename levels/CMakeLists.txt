# Like the kernels, the upper levels see nothing of src/.
add_library(lanewise_levels OBJECT
  scalar_functions.cpp
  block/dot.cpp block/fetching_code.cpp block/kernel.cpp block/layouts.cpp block/memory.cpp
  block/padding.cpp block/pass.cpp block/plan.cpp block/product.cpp block/repeated_writes.cpp
  block/reduce.cpp block/storage.cpp block/values.cpp
  tensor/call.cpp tensor/graph.cpp tensor/matmul.cpp tensor/row.cpp tensor/row_kernel.cpp)
set_target_properties(lanewise_levels PROPERTIES POSITION_INDEPENDENT_CODE ON)
# The tracer knows its own files by this prefix, and names the user's line in errors instead.
target_compile_options(lanewise_levels PRIVATE -fno-semantic-interposition
  -fmacro-prefix-map=${CMAKE_CURRENT_SOURCE_DIR}=lanewise/levels)
target_include_directories(lanewise_levels PRIVATE . ../kernels)
target_link_libraries(lanewise_levels PRIVATE lanewise::dsl fmt::fmt)
