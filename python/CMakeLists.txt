find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# The project's warnings are not for nanobind's sources.
get_directory_property(warnings COMPILE_OPTIONS)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS core.cpp)
target_compile_options(_core PRIVATE ${warnings})
target_include_directories(_core PRIVATE ../src)
target_link_libraries(_core PRIVATE lanewise::lanewise lanewise_dlpack)
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/${CMAKE_INSTALL_LIBDIR})
if(SKBUILD)
  install(TARGETS _core DESTINATION .)
endif()
