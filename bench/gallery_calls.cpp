// The gallery behind one C function, for pytorch/gallery.py to race in Triton's process.

#include "gallery/attention_backward.hpp"
#include "gallery/convolution.hpp"
#include "gallery/dropout.hpp"
#include "gallery/grouped_gemm.hpp"
#include "gallery/layer_norm_backward.hpp"
#include "gallery/linear_attention.hpp"
#include "gallery/routing.hpp"
#include "gallery/selective_scan.hpp"
#include "gallery/top_p.hpp"
#include "gallery/transpose.hpp"
#include "short_kernels.hpp"

#include <lanewise/dlpack.hpp>

namespace lanewise::gallery {
namespace {

void call(std::string_view name, const std::vector<TensorView>& t, double number,
          std::uint64_t seed, const Stream& on) {
  if (name == "layer_norm_backward")
    return layer_norm_backward({t.begin(), t.begin() + 5}, {t.begin() + 5, t.end()}, on);
  if (name == "dropout") return dropout(t[0], t[1], number, seed, on);
  if (name == "routing") return route(t[0], t[1], t[2], on);
  if (name == "top_p") return sample_top_p(t[0], t[1], number, seed, on);
  if (name == "grouped_gemm") return grouped_gemm(t[0], t[1], t[2], t[3], t[4], on);
  if (name == "attention_backward") return attention_backward({t.begin(), t.end()}, number, on);
  if (name == "linear_attention") return linear_attention(t[0], t[1], t[2], t[3], on);
  if (name == "selective_scan") return selective_scan(t[0], t[1], t[2], t[3], t[4], t[5], on);
  if (name == "convolution") return convolve(t[0], t[1], t[2], on);
  if (name == "transpose") return transpose(t[0], t[1], on);
  if (name == "fp8_gemm") {
    static const BlockKernel gemm("fp8_gemm", examples::block_fp8_gemm);
    return gemm.launch(on, on.device().multiprocessors(), {t[0], t[1], t[2]});
  }
  throw std::invalid_argument("the gallery has no " + std::string(name));
}

}  // namespace

/// Takes the inputs and then the outputs. Gives null, or why it failed.
extern "C" __attribute__((visibility("default"))) const char* lanewise_gallery_call(
    const char* name, const DLTensor* const* tensors, std::size_t count, double number,
    std::uint64_t seed, void* stream) {
  try {
    std::vector<TensorView> views;
    for (const DLTensor* tensor : std::span(tensors, count)) views.push_back(from_dlpack(*tensor));
    call(name, views, number, seed, Device::gpu().wrap_stream(stream));
    return nullptr;
  } catch (const std::exception& error) {
    static std::string message;
    message = error.what();
    return message.c_str();
  }
}

}  // namespace lanewise::gallery
