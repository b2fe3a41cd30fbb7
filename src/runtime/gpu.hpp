#pragma once

// What a GPU's backend and its kernels share.

#include "runtime/backend.hpp"
#include "runtime/driver.hpp"

namespace lanewise::inline LANEWISE_ABI::detail {

/// Makes a context current for a scope, whatever the calling thread had before.
class InContext {
 public:
  InContext(const Driver& driver, CUcontext context) : driver_(driver) {
    CUcontext current = nullptr;
    driver.current_context(&current);
    pushed_ = current != context && driver.push_context(context) == CUDA_SUCCESS;
  }
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext() {
    CUcontext popped = nullptr;
    if (pushed_) driver_.pop_context(&popped);
  }

 private:
  const Driver& driver_;
  bool pushed_ = false;
};

/// Allows calls that a graph capture on this thread would otherwise refuse, such as loading code.
class OutsideCapture {
 public:
  explicit OutsideCapture(const Driver& driver) : driver_(driver) {
    driver_.exchange_capture_mode(&mode_);
  }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;
  ~OutsideCapture() { driver_.exchange_capture_mode(&mode_); }

 private:
  const Driver& driver_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// A whole GPU, or a green context's part of one.
class GpuBackend : public Backend {
 public:
  CUdevice device = 0;
  /// For queueing work. A green context's is valid only while its owner keeps it.
  CUcontext context = nullptr;
};

std::shared_ptr<const LoadedKernel> load_on_gpu(GpuBackend& gpu, const Kernel& kernel,
                                                const CompileOptions& options);

}  // namespace lanewise::inline LANEWISE_ABI::detail
