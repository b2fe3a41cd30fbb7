# What the library itself needs. ./dev puts whatever it had to download in .deps.
set(LANEWISE_DEPS_DIR ${PROJECT_SOURCE_DIR}/.deps CACHE PATH "Unpacked NVIDIA wheels")

find_package(fmt 8 REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)
find_package(Threads REQUIRED)
find_path(LANEWISE_XXHASH_INCLUDE xxhash.h REQUIRED)
find_path(LANEWISE_DLPACK_INCLUDE dlpack/dlpack.h REQUIRED)
add_library(lanewise_dlpack INTERFACE)
target_include_directories(lanewise_dlpack SYSTEM INTERFACE ${LANEWISE_DLPACK_INCLUDE})

# Only headers and libdevice are needed to build; the driver and compilers are opened at run time.
function(lanewise_find_cuda)
  # pip puts the wheels that pyproject.toml asks for on the prefix path.
  list(TRANSFORM CMAKE_PREFIX_PATH APPEND /nvidia/cu13 OUTPUT_VARIABLE wheels)
  foreach(root IN ITEMS $ENV{LANEWISE_CUDA_HOME} ${LANEWISE_DEPS_DIR}/nvidia/cu13 $ENV{CUDA_HOME}
                        /usr/local/cuda ${wheels})
    if(EXISTS ${root}/include/nvrtc.h AND EXISTS ${root}/include/cuda.h)
      file(STRINGS ${root}/include/cuda.h version REGEX "^#define CUDA_VERSION 13")
      if(version)
        set(LANEWISE_CUDA_HOME ${root} CACHE PATH "The CUDA 13 toolkit")
        return()
      endif()
    endif()
  endforeach()
  message(FATAL_ERROR "CUDA 13 was not found. Run ./dev build, which installs it, or set "
                      "LANEWISE_CUDA_HOME.")
endfunction()
if(NOT LANEWISE_CUDA_HOME)
  lanewise_find_cuda()
endif()
add_library(lanewise_cuda_headers INTERFACE)
target_include_directories(lanewise_cuda_headers SYSTEM INTERFACE ${LANEWISE_CUDA_HOME}/include)

if(LANEWISE_WITH_LLVM OR NOT DEFINED LANEWISE_WITH_LLVM)
  find_package(LLVM 22.1 CONFIG QUIET HINTS /usr/lib/llvm-22)
endif()
option(LANEWISE_WITH_LLVM "Compile kernels through LLVM as well as NVRTC" ${LLVM_FOUND})
if(LANEWISE_WITH_LLVM)
  if(NOT LLVM_FOUND)
    message(FATAL_ERROR "LLVM 22 was not found. Install llvm-22-dev, or configure with "
                        "-DLANEWISE_WITH_LLVM=OFF to use NVRTC alone.")
  endif()
  find_file(LANEWISE_LIBDEVICE libdevice.10.bc HINTS ${LANEWISE_CUDA_HOME}/nvvm/libdevice REQUIRED)
endif()
