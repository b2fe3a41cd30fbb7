add_library(lanewise SHARED)
add_library(lanewise::lanewise ALIAS lanewise)
target_link_libraries(lanewise
  PUBLIC lanewise::dsl
  PRIVATE fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
# The soname's number is that of the C ABI. A wheel cannot hold the link to such a name.
if(NOT SKBUILD)
  set_target_properties(lanewise PROPERTIES SOVERSION 1)
endif()

# These come first, since the linker keeps the first copy of each inline function.
lanewise_glob(sim sim/*.cpp)
lanewise_add_part(lanewise_sim ${sim})
lanewise_optimise_always(lanewise_sim)
lanewise_add_part(lanewise_reference reference/narrow.cpp reference/reference.cpp reference/rows.cpp)
lanewise_optimise_always(lanewise_reference)
add_subdirectory(${PROJECT_SOURCE_DIR}/kernels ${PROJECT_BINARY_DIR}/kernels)

lanewise_glob(lower lower/*.cpp)
set(lower_by_llvm ${CMAKE_CURRENT_SOURCE_DIR}/lower/emit_llvm.cpp ${CMAKE_CURRENT_SOURCE_DIR}/lower/nvptx.cpp)
list(REMOVE_ITEM lower ${lower_by_llvm})
lanewise_add_part(lanewise_lower ${lower})
lanewise_optimise_lightly(lanewise_lower)

# The tests link copies of these for themselves.
lanewise_glob(system runtime/cache.cpp runtime/driver.cpp runtime/files.cpp runtime/toolkit.cpp
                     runtime/wait_watch.cpp)
lanewise_add_part(lanewise_system ${system})
lanewise_optimise_lightly(lanewise_system)
lanewise_glob(runtime runtime/*.cpp)
list(REMOVE_ITEM runtime ${system})
lanewise_add_part(lanewise_runtime ${runtime})
foreach(part IN ITEMS lanewise_system lanewise_runtime)
  target_include_directories(${part} SYSTEM PRIVATE ${LANEWISE_XXHASH_INCLUDE})
  target_link_libraries(${part} PRIVATE lanewise_cuda_headers nlohmann_json::nlohmann_json)
endforeach()

lanewise_glob(api api/*.cpp support/*.cpp)
lanewise_add_part(lanewise_api ${api})
target_compile_definitions(lanewise_api PRIVATE LANEWISE_VERSION="${PROJECT_VERSION}")

lanewise_glob(levels levels/*.cpp)
lanewise_add_part(lanewise_levels ${levels})
lanewise_optimise_lightly(lanewise_levels)
# The tracer knows its own files by this prefix, and names the user's line in errors instead.
target_compile_options(lanewise_levels PRIVATE
  -fmacro-prefix-map=${CMAKE_CURRENT_SOURCE_DIR}/levels=lanewise/levels)

target_compile_definitions(lanewise_system PRIVATE LANEWISE_BUILD_CUDA_HOME="${LANEWISE_CUDA_HOME}")
target_compile_definitions(lanewise_runtime PRIVATE
  LANEWISE_WITH_LLVM=$<IF:$<BOOL:${LANEWISE_WITH_LLVM}>,true,false>)

# LLVM is linked statically and hidden, since a process such as PyTorch's may hold another.
set_property(TARGET lanewise PROPERTY LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(lanewise PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--exclude-libs,ALL
  LINKER:--gc-sections LINKER:--as-needed LINKER:-Bsymbolic-functions
  LINKER:--wrap=__cxa_atexit)

if(LANEWISE_WITH_LLVM)
  llvm_map_components_to_libnames(llvm_libraries
    NVPTXCodeGen NVPTXDesc NVPTXInfo AsmParser BitReader Linker Passes)
  file(SHA256 ${LANEWISE_LIBDEVICE} libdevice_hash)
  lanewise_add_part(lanewise_llvm ${lower_by_llvm})
  lanewise_optimise_lightly(lanewise_llvm)
  target_include_directories(lanewise_llvm SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
  target_link_libraries(lanewise PRIVATE ${llvm_libraries})
  target_compile_definitions(lanewise_llvm PRIVATE
    LANEWISE_LIBDEVICE="${LANEWISE_LIBDEVICE}" LANEWISE_LIBDEVICE_HASH="${libdevice_hash}")
endif()
