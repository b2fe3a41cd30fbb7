#pragma once

// The CUDA driver, opened at run time so that everything else works without one.

#include "runtime/shared_library.hpp"

#include <lanewise/target.hpp>

#include <cuda.h>

#include <string_view>

namespace lanewise::inline LANEWISE_ABI::detail {

struct Driver {
  /// Null if there is no usable driver.
  static const Driver* try_open();
  /// Throws if there is none, saying what to do.
  static const Driver& open();

  /// Throws unless `result` is success. `doing` completes "failed while ...".
  void check(CUresult result, std::string_view doing) const;

  SharedLibrary library;

  decltype(cuInit)* init = library.find<decltype(cuInit)>("cuInit");
  decltype(cuDriverGetVersion)* version =
      library.find<decltype(cuDriverGetVersion)>("cuDriverGetVersion");
  decltype(cuGetErrorName)* error_name = library.find<decltype(cuGetErrorName)>("cuGetErrorName");
  decltype(cuGetErrorString)* error_string =
      library.find<decltype(cuGetErrorString)>("cuGetErrorString");
  decltype(cuDeviceGetCount)* device_count =
      library.find<decltype(cuDeviceGetCount)>("cuDeviceGetCount");
  decltype(cuDeviceGet)* device = library.find<decltype(cuDeviceGet)>("cuDeviceGet");
  decltype(cuDeviceGetName)* device_name =
      library.find<decltype(cuDeviceGetName)>("cuDeviceGetName");
  decltype(cuDeviceGetAttribute)* device_attribute =
      library.find<decltype(cuDeviceGetAttribute)>("cuDeviceGetAttribute");
  decltype(cuDevicePrimaryCtxRetain)* retain_context =
      library.find<decltype(cuDevicePrimaryCtxRetain)>("cuDevicePrimaryCtxRetain");
  decltype(cuCtxGetCurrent)* current_context =
      library.find<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  decltype(cuCtxPushCurrent_v2)* push_context =
      library.find<decltype(cuCtxPushCurrent_v2)>("cuCtxPushCurrent_v2");
  decltype(cuCtxPopCurrent_v2)* pop_context =
      library.find<decltype(cuCtxPopCurrent_v2)>("cuCtxPopCurrent_v2");
  decltype(cuCtxSynchronize)* synchronize_context =
      library.find<decltype(cuCtxSynchronize)>("cuCtxSynchronize");
  decltype(cuMemAlloc_v2)* allocate = library.find<decltype(cuMemAlloc_v2)>("cuMemAlloc_v2");
  decltype(cuMemFree_v2)* free = library.find<decltype(cuMemFree_v2)>("cuMemFree_v2");
  decltype(cuMemPoolCreate)* create_pool =
      library.find<decltype(cuMemPoolCreate)>("cuMemPoolCreate");
  decltype(cuMemPoolSetAttribute)* set_pool_attribute =
      library.find<decltype(cuMemPoolSetAttribute)>("cuMemPoolSetAttribute");
  decltype(cuMemAllocFromPoolAsync)* allocate_async =
      library.find<decltype(cuMemAllocFromPoolAsync)>("cuMemAllocFromPoolAsync");
  decltype(cuMemFreeAsync)* free_async = library.find<decltype(cuMemFreeAsync)>("cuMemFreeAsync");
  decltype(cuMemHostRegister_v2)* register_host =
      library.find<decltype(cuMemHostRegister_v2)>("cuMemHostRegister_v2");
  decltype(cuMemHostGetDevicePointer_v2)* host_device_pointer =
      library.find<decltype(cuMemHostGetDevicePointer_v2)>("cuMemHostGetDevicePointer_v2");
  decltype(cuMemcpyHtoD_v2)* upload = library.find<decltype(cuMemcpyHtoD_v2)>("cuMemcpyHtoD_v2");
  decltype(cuMemcpyDtoH_v2)* download = library.find<decltype(cuMemcpyDtoH_v2)>("cuMemcpyDtoH_v2");
  decltype(cuPointerGetAttributes)* pointer_attributes =
      library.find<decltype(cuPointerGetAttributes)>("cuPointerGetAttributes");
  decltype(cuStreamCreate)* create_stream =
      library.find<decltype(cuStreamCreate)>("cuStreamCreate");
  decltype(cuStreamDestroy_v2)* destroy_stream =
      library.find<decltype(cuStreamDestroy_v2)>("cuStreamDestroy_v2");
  decltype(cuStreamSynchronize)* synchronize_stream =
      library.find<decltype(cuStreamSynchronize)>("cuStreamSynchronize");
  decltype(cuThreadExchangeStreamCaptureMode)* exchange_capture_mode =
      library.find<decltype(cuThreadExchangeStreamCaptureMode)>(
          "cuThreadExchangeStreamCaptureMode");
  decltype(cuStreamIsCapturing)* capture_status =
      library.find<decltype(cuStreamIsCapturing)>("cuStreamIsCapturing");
  decltype(cuStreamGetCaptureInfo_v3)* capture_info =
      library.find<decltype(cuStreamGetCaptureInfo_v3)>("cuStreamGetCaptureInfo_v3");
  decltype(cuUserObjectCreate)* create_user_object =
      library.find<decltype(cuUserObjectCreate)>("cuUserObjectCreate");
  decltype(cuGraphRetainUserObject)* give_to_graph =
      library.find<decltype(cuGraphRetainUserObject)>("cuGraphRetainUserObject");
  decltype(cuStreamGetGreenCtx)* green_context_of =
      library.find<decltype(cuStreamGetGreenCtx)>("cuStreamGetGreenCtx");
  decltype(cuGreenCtxGetId)* green_context_id =
      library.find<decltype(cuGreenCtxGetId)>("cuGreenCtxGetId");
  decltype(cuGreenCtxGetDevResource)* green_context_resource =
      library.find<decltype(cuGreenCtxGetDevResource)>("cuGreenCtxGetDevResource");
  decltype(cuCtxFromGreenCtx)* as_context =
      library.find<decltype(cuCtxFromGreenCtx)>("cuCtxFromGreenCtx");
  decltype(cuCtxGetDevice_v2)* device_of =
      library.find<decltype(cuCtxGetDevice_v2)>("cuCtxGetDevice_v2");
  decltype(cuLibraryLoadData)* load_library =
      library.find<decltype(cuLibraryLoadData)>("cuLibraryLoadData");
  decltype(cuLibraryUnload)* unload_library =
      library.find<decltype(cuLibraryUnload)>("cuLibraryUnload");
  decltype(cuLibraryGetKernel)* library_kernel =
      library.find<decltype(cuLibraryGetKernel)>("cuLibraryGetKernel");
  decltype(cuKernelGetFunction)* kernel_function =
      library.find<decltype(cuKernelGetFunction)>("cuKernelGetFunction");
  decltype(cuKernelSetAttribute)* set_kernel_attribute =
      library.find<decltype(cuKernelSetAttribute)>("cuKernelSetAttribute");
  decltype(cuOccupancyMaxActiveBlocksPerMultiprocessor)* blocks_per_multiprocessor =
      library.find<decltype(cuOccupancyMaxActiveBlocksPerMultiprocessor)>(
          "cuOccupancyMaxActiveBlocksPerMultiprocessor");
  decltype(cuOccupancyMaxActiveClusters)* active_clusters =
      library.find<decltype(cuOccupancyMaxActiveClusters)>("cuOccupancyMaxActiveClusters");
  decltype(cuTensorMapEncodeTiled)* encode_tensor_map =
      library.find<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  decltype(cuLaunchKernelEx)* launch = library.find<decltype(cuLaunchKernelEx)>("cuLaunchKernelEx");
};

/// The target for a compute capability; throws for one that Lanewise does not support.
Target target_for_gpu(const std::string& name, int major, int minor);

}  // namespace lanewise::inline LANEWISE_ABI::detail
