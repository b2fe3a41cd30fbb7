#pragma once

// The C that every exported launcher shares. A name between two @ is filled in for each kernel.
// It follows the checks of launch.cpp and the encoding of tensor_maps.cpp.

#include <string_view>

namespace lanewise::inline LANEWISE_ABI::detail {

inline constexpr std::string_view export_mark = "/* Exported by Lanewise, format ";

inline constexpr std::string_view launcher_header =
    R"(/* Exported by Lanewise, format 1. Compile @name@.c, and link the CUDA driver (-lcuda).
@about@ */
#ifndef LANEWISE_EXPORTED_@name@_H
#define LANEWISE_EXPORTED_@name@_H

#include <cuda.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef LANEWISE_EXPORTED_TENSOR
#define LANEWISE_EXPORTED_TENSOR
/* Strides count elements. Axes past the argument's rank are not read. */
typedef struct {
  CUdeviceptr data;
  int64_t shape[8];
  int64_t strides[8];
} lanewise_exported_tensor;
#endif

typedef struct {
  CUmodule module;
  CUfunction function;
  /* How many blocks the GPU runs at once. */
  int resident_blocks;
} @name@_kernel;

/* Into the current context. Unload it only once its launches have ended. */
CUresult @name@_load(@name@_kernel* kernel);
CUresult @name@_unload(@name@_kernel* kernel);

/* Queues the kernel. If it refuses an argument, it gives CUDA_ERROR_INVALID_VALUE and sets
 * `problem`, which may be null, to the reason. */
CUresult @name@_launch(@signature@);

#ifdef __cplusplus
}
#endif
#endif
)";

inline constexpr std::string_view launcher_source = R"(/* Exported by Lanewise, format 1. */
#include "@name@.h"

#include <string.h>

enum { threads = @threads@, cluster = @cluster@, shared_bytes = @shared@, is_cooperative = @cooperative@, starts_early = @early@ };

static _Alignas(16) const unsigned char cubin[] = {
@cubin@};

static inline int is_empty(const lanewise_exported_tensor* t, int rank) {
  for (int i = 0; i < rank; ++i) {
    if (t->shape[i] == 0) return 1;
  }
  return 0;
}

static inline int extents_fit(const lanewise_exported_tensor* t, int rank, int64_t most) {
  for (int i = 0; i < rank; ++i) {
    if (t->shape[i] < 0 || t->shape[i] > most) return 0;
  }
  return 1;
}

/* The stride of a single position is arbitrary, but the kernel assumes it is aligned. */
static inline int64_t stride_of(const lanewise_exported_tensor* t, int axis) {
  return t->shape[axis] == 1 ? 0 : t->strides[axis];
}

static inline int has_aligned_lines(const lanewise_exported_tensor* t, int rank, int axis, int element, int bytes) {
  for (int i = 0; i < rank; ++i) {
    if (i == axis ? t->shape[i] > 1 && t->strides[i] != 1 : stride_of(t, i) % (bytes / element) != 0) return 0;
  }
  return t->data % (unsigned)bytes == 0;
}

static inline CUresult encode(CUtensorMap* map, const lanewise_exported_tensor* t, int element, CUtensorMapDataType type,
                              unsigned rank, const int* axes, const cuuint32_t* box, CUtensorMapSwizzle swizzle) {
  const cuuint32_t every_element[5] = {1, 1, 1, 1, 1};
  cuuint64_t extents[5] = {0}, strides[5] = {0}, span = 0;
  for (unsigned i = 0; i < rank; ++i) {
    extents[i] = (cuuint64_t)t->shape[axes[i]];
    strides[i] = extents[i] == 1 ? 16 : (cuuint64_t)t->strides[axes[i]] * (unsigned)element;
    span += i == 0 ? extents[0] * (unsigned)element : (extents[i] - 1) * strides[i];
  }
  const CUresult result = cuTensorMapEncodeTiled(
      map, type, rank, (void*)(uintptr_t)t->data, extents, strides + 1, box, every_element, CU_TENSOR_MAP_INTERLEAVE_NONE,
      swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  /* Some drivers set a bit that lets TMA fault past the end of a small tensor. */
  if (span < 128 * 1024) map->opaque[1] &= ~((cuuint64_t)1 << 21);
  return result;
}

static CUlaunchConfig configuration(unsigned x, unsigned y, unsigned z) {
  const CUlaunchConfig config = {.gridDimX = x, .gridDimY = y, .gridDimZ = z, .blockDimX = threads, .blockDimY = 1,
                                 .blockDimZ = 1, .sharedMemBytes = shared_bytes};
  return config;
}

static CUresult prepare(@name@_kernel* kernel) {
  const CUlaunchConfig config = configuration(cluster, 1, 1);
  CUdevice device = 0;
  int each = 0, count = cluster;
  CUresult result = cuModuleGetFunction(&kernel->function, kernel->module, "@symbol@");
  if (!result) result = cuFuncSetAttribute(kernel->function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes);
  if (!result && cluster > 8) result = cuFuncSetAttribute(kernel->function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
  if (cluster > 1) {
    if (!result) result = cuOccupancyMaxActiveClusters(&each, kernel->function, &config);
  } else {
    if (!result) result = cuOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel->function, threads, shared_bytes);
    if (!result) result = cuCtxGetDevice(&device);
    if (!result) result = cuDeviceGetAttribute(&count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
  }
  kernel->resident_blocks = each * count;
  return result;
}

CUresult @name@_load(@name@_kernel* kernel) {
  memset(kernel, 0, sizeof *kernel);
  CUresult result = cuModuleLoadData(&kernel->module, cubin);
  if (!result && (result = prepare(kernel))) @name@_unload(kernel);
  return result;
}

CUresult @name@_unload(@name@_kernel* kernel) {
  const CUresult result = cuModuleUnload(kernel->module);
  memset(kernel, 0, sizeof *kernel);
  return result;
}

static CUresult refuse(const char** problem, const char* reason) {
  if (problem) *problem = reason;
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult @name@_launch(@signature@) {
  if (problem) *problem = 0;
  if (!kernel || !kernel->function) return refuse(problem, "the kernel is not loaded");
  if (blocks_x % cluster != 0) return refuse(problem, "blocks_x must be a multiple of the cluster's @cluster@ blocks");
@body@  if (blocks_x == 0 || blocks_y == 0 || blocks_z == 0) return CUDA_SUCCESS;

  CUlaunchAttribute attribute;
  memset(&attribute, 0, sizeof attribute);
  if (is_cooperative) {
    attribute.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
    attribute.value.cooperative = 1;
  } else {
    attribute.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attribute.value.programmaticStreamSerializationAllowed = 1;
  }
  CUlaunchConfig config = configuration(blocks_x, blocks_y, blocks_z);
  config.hStream = stream;
  config.attrs = &attribute;
  config.numAttrs = is_cooperative || starts_early;
  return cuLaunchKernelEx(&config, kernel->function, parameters, 0);
}
)";

}  // namespace lanewise::inline LANEWISE_ABI::detail
