# cmake -B build && cmake --build build && PYTHONPATH=build python own_kernel.py
cmake_minimum_required(VERSION 3.22)
project(own_kernel CXX)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -c
  "import lanewise, nanobind; print(lanewise.cmake_prefix_path, nanobind.cmake_dir(), sep=';', end='')"
  OUTPUT_VARIABLE packages COMMAND_ERROR_IS_FATAL ANY)
list(APPEND CMAKE_PREFIX_PATH ${packages})
find_package(lanewise REQUIRED)
find_package(nanobind REQUIRED)

nanobind_add_module(_own_kernel own_kernel.cpp)
target_link_libraries(_own_kernel PRIVATE lanewise::lanewise)
