// A kernel of your own as a Python function. own_kernel.py makes it a PyTorch op.

#include <lanewise/dlpack.hpp>
#include <lanewise/levels.hpp>

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <bit>

namespace nb = nanobind;
using namespace lanewise;

namespace {

TensorView view(const nb::ndarray<>& array) {
  return {array.data(), from_dlpack(std::bit_cast<DLDataType>(array.dtype())),
          Dims(std::span(array.shape_ptr(), array.ndim())),
          Dims(std::span(array.stride_ptr(), array.ndim()))};
}

void rms_norm(const nb::ndarray<>& x, const nb::ndarray<>& weight, const nb::ndarray<>& out,
              std::uintptr_t stream, const std::optional<std::string>& simulated) {
  static const Fused kernel("rms_norm", [](const Tensor& row, const Tensor& scale) {
    return row * rsqrt((row * row).mean() + 1e-6) * scale;
  });
  const Device device = simulated
                            ? Device::simulator(parse_target(*simulated), {.host_memory = true})
                            : Device::gpu(x.device_id());
  kernel({view(x), view(weight)}, {view(out)}, device.wrap_stream(std::bit_cast<void*>(stream)));
}

}  // namespace

NB_MODULE(_own_kernel, module) {  // NOLINT(performance-unnecessary-value-param)
  module.def("rms_norm", rms_norm, nb::arg("x"), nb::arg("weight"), nb::arg("out"),
             nb::arg("stream"), nb::arg("simulated").none());
}
