#pragma once

// The driver's calls that a user's program would make around Lanewise's.

#include "runtime/driver.hpp"

#include <lanewise/runtime/device.hpp>

#include <gtest/gtest.h>

#define EXPECT_CUDA(function, ...)                                                                 \
  EXPECT_EQ(                                                                                       \
      ::lanewise::detail::Driver::open().library.find<decltype(function)>(#function)(__VA_ARGS__), \
      CUDA_SUCCESS)

namespace lanewise::test {

/// Makes GPU 0's primary context current for a scope.
class PrimaryContext {
 public:
  PrimaryContext() {
    EXPECT_CUDA(cuDevicePrimaryCtxRetain, &context_, 0);
    EXPECT_CUDA(cuCtxPushCurrent_v2, context_);
  }
  PrimaryContext(const PrimaryContext&) = delete;
  PrimaryContext& operator=(const PrimaryContext&) = delete;
  ~PrimaryContext() { EXPECT_CUDA(cuCtxPopCurrent_v2, &context_); }

 private:
  CUcontext context_ = nullptr;
};

/// What `queue` puts on the stream, in the strictest mode of capture.
class CudaGraph {
 public:
  CudaGraph(const Stream& stream, const std::function<void()>& queue)
      : stream_(static_cast<CUstream>(stream.handle())) {
    CUgraph graph = nullptr;
    EXPECT_CUDA(cuStreamBeginCapture_v2, stream_, CU_STREAM_CAPTURE_MODE_GLOBAL);
    queue();
    EXPECT_CUDA(cuStreamEndCapture, stream_, &graph);
    const PrimaryContext current;
    EXPECT_CUDA(cuGraphInstantiateWithFlags, &runnable_, graph, 0);
    EXPECT_CUDA(cuGraphDestroy, graph);
  }
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;
  ~CudaGraph() { EXPECT_CUDA(cuGraphExecDestroy, runnable_); }

  void replay() const {
    const PrimaryContext current;
    EXPECT_CUDA(cuGraphLaunch, runnable_, stream_);
  }

 private:
  CUstream stream_;
  CUgraphExec runnable_ = nullptr;
};

}  // namespace lanewise::test
