#pragma once

#include "support/device_test.hpp"

#include <lanewise/dsl.hpp>

#include <functional>
#include <string>
#include <vector>

namespace lanewise::test {

using Tensors = std::vector<GlobalTensor>;

/// "file:line: " for `offset` lines from the caller.
inline std::string line(int offset = 0, CallSite site = {}) {
  return detail::text(site.file, ':', site.line + offset, ": ");
}

/// EXPECT_TRUE as a function, since everything inside a macro call counts as one line.
inline void expect(const testing::AssertionResult& result, CallSite site = {}) {
  if (!result) ADD_FAILURE_AT(site.file, site.line) << result.message();
}

/// Declares each view as contiguous along its last axis, with the widest vector that it allows.
inline Kernel trace_for(const std::vector<TensorView>& views, const KernelOptions& options,
                        const std::function<void(const Tensors&)>& body) {
  return trace("test", options, [&](Arguments& args) {
    Tensors tensors;
    for (const TensorView& view : views) {
      int vector = elements_in(view.dtype(), 16);
      while (vector > 1 &&
             (view.extent(-1) % vector != 0 ||
              !view.has_aligned_lines(-1, static_cast<int>(bytes_of(view.dtype(), vector))))) {
        vector /= 2;
      }
      tensors.push_back(args.tensor(detail::text('t', tensors.size()), view.dtype(), view.rank(),
                                    {.vector = vector}));
    }
    body(tensors);
  });
}

inline void run_on(const Device& device, const KernelOptions& options, Grid grid,
                   const std::vector<TensorView>& views,
                   const std::function<void(const Tensors&)>& body) {
  const Kernel kernel = trace_for(views, options, body);
  device.load(kernel).launch(device.stream(), grid,
                             std::vector<LaunchArgument>(views.begin(), views.end()));
  device.synchronize();
}

class KernelTest : public DeviceTest {
 protected:
  void run(const KernelOptions& options, Grid grid, const std::vector<TensorView>& views,
           const std::function<void(const Tensors&)>& body) const {
    // With no GPU, this is what shows that both routes can compile every test's kernel.
    for (const Route route : {Route::llvm, Route::nvrtc}) {
      if (device().is_simulator() && has_route(route)) {
        EXPECT_FALSE(compile(trace_for(views, options, body), {.route = route}).cubin.empty());
      }
    }
    run_on(device(), options, grid, views, body);
  }

  /// What `body` gives in each thread of the grid, converted to `dtype`.
  [[nodiscard]] Numbers per_thread(const KernelOptions& options, std::int64_t blocks,
                                   const std::function<Value()>& body, DType dtype = i64) const {
    const GuardedTensor out(device(), dtype, {blocks * options.threads});
    run(options, blocks, {out}, [&](const Tensors& t) {
      const Value result = body().to(dtype);
      store(t[0](grid::thread_index()), result);
    });
    return out.read();
  }
};

}  // namespace lanewise::test
