# Most of the time that a source takes goes on the headers' inline code, which is the same for all.
# So a name in an unnamed namespace must differ from those of the target's other sources.
function(lanewise_compile_as_one)
  set_target_properties(${ARGN} PROPERTIES UNITY_BUILD ${LANEWISE_UNITY} UNITY_BUILD_BATCH_SIZE 0
    UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
endfunction()

# A part of the shared library.
function(lanewise_add_part name)
  add_library(${name} OBJECT ${ARGN})
  lanewise_compile_as_one(${name})
  set_target_properties(${name} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_compile_options(${name} PRIVATE -fno-semantic-interposition)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name} PRIVATE lanewise::dsl lanewise_dlpack fmt::fmt)
  target_sources(lanewise PRIVATE $<TARGET_OBJECTS:${name}>)
endfunction()

# Code that only traces runs once for each kernel, so it is not worth optimising hard.
function(lanewise_optimise_lightly name)
  if(CMAKE_BUILD_TYPE MATCHES "^Rel")
    target_compile_options(${name} PRIVATE ${LANEWISE_LIGHT_OPTIMISATION})
  endif()
endfunction()
set(LANEWISE_LIGHT_OPTIMISATION -O1 CACHE STRING "For code that runs once for each kernel")

# Where the tests spend their time, in a build that otherwise optimises little.
function(lanewise_optimise_always name)
  target_compile_options(${name} PRIVATE ${LANEWISE_HOT_OPTIMISATION})
endfunction()
set(LANEWISE_HOT_OPTIMISATION "" CACHE STRING "For the simulator, the references and the tracer")

function(lanewise_glob variable)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${found} PARENT_SCOPE)
endfunction()
