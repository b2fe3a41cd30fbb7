// lanewise._core: the C API, for any Python tensor. Outputs are the caller's.

#include "borrowed.hpp"

#include <lanewise/c_api.h>
#include <lanewise/dlpack.hpp>
#include <lanewise/runtime/device.hpp>

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include <bit>

namespace lanewise::python {
namespace {

using Use = Borrowed::Use;
using Text = std::optional<std::string>;
/// The tuning, the workspace, whether to be portable, the target to simulate, and the stream.
using Context = std::tuple<Text, nb::handle, bool, Text, std::optional<std::uintptr_t>>;

[[noreturn]] void raise(const char* type, const std::string& message) {
  const nb::object text =
      nb::steal(PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "replace"));
  PyErr_SetObject(nb::module_::import_("lanewise._errors").attr(type).ptr(), text.ptr());
  nb::raise_python_error();
}

void check(lanewise_status status) {
  if (status != LANEWISE_OK)
    raise(status == LANEWISE_ERROR_ARGUMENT ? "ArgumentError" : "Error", lanewise_last_error());
}

template <class T>
const T* pointer_to(const std::optional<T>& value) {
  return value ? &*value : nullptr;
}

void use_as_workspace(nb::handle memory, const DLTensor& out, lanewise_context& context) {
  const Borrowed borrowed("workspace", memory, Use::written);
  const TensorView view = from_dlpack(*borrowed.get());
  const DLDevice device = borrowed.get()->device;
  if (view.rank() != 1 || (view.size() > 1 && view.stride(0) != 1) ||
      device.device_type != out.device.device_type || device.device_id != out.device.device_id)
    raise("ArgumentError", "the workspace must have one contiguous axis, on the output's device");
  // An empty tensor has no address, but must still count as too little.
  context.workspace = view.size() > 0 ? view.data() : out.data;
  context.workspace_bytes = static_cast<std::size_t>(view.size() * byte_width(view.dtype()));
}

/// Calls `op` on the stream that the tensors' library is using.
template <std::size_t Count, class Op>
void run(const Context& given, const std::array<Borrowed, Count>& tensors, nb::handle out,
         const Op& op) {
  const auto& [tuning, workspace, portable, simulate, stream] = given;
  lanewise_context context = LANEWISE_CONTEXT_DEFAULTS;
  context.tuning = tuning ? tuning->c_str() : nullptr;
  context.simulate = simulate ? simulate->c_str() : nullptr;
  context.portable = portable;
  context.stream = std::bit_cast<void*>(stream.value_or(0));

  const DLTensor& output = *tensors[0].get();
  const ExchangeApi* api = tensors[0].api();
  for (const Borrowed& tensor : tensors)
    api = tensor.get() == nullptr || tensor.api() == api ? api : nullptr;
  const bool on_gpu = !simulate && (output.device.device_type == kDLCUDA ||
                                    output.device.device_type == kDLCUDAManaged);
  if (on_gpu && api != nullptr &&
      api->current_stream(kDLCUDA, output.device.device_id, &context.stream) != 0)
    nb::raise_python_error();

  nb::object memory = nb::borrow(workspace);
  if (memory.is_none() && api != nullptr) {
    // PyTorch's allocator keeps its blocks, and its graphs know about them.
    std::size_t bytes = 0;
    context.workspace_needed = &bytes;
    check(op(&context));
    context.workspace_needed = nullptr;
    if (bytes > 0 && nb::hasattr(out, "new_empty"))
      memory = out.attr("new_empty")(bytes / (output.dtype.bits / 8U) + 1);
  }
  if (!memory.is_none()) use_as_workspace(memory, output, context);

  // Where no one stream is known to order the tensors' other uses, only waiting is safe.
  const bool waits = on_gpu && api == nullptr && !stream;
  lanewise_status status = LANEWISE_OK;
  {
    const nb::gil_scoped_release unlocked;
    if (waits) Device::gpu(output.device.device_id).synchronize();
    status = op(&context);
    if (waits) Device::gpu(output.device.device_id).synchronize();
  }
  check(status);
}

void softmax(nb::handle out, nb::handle x, float scale, bool log, const Context& context) {
  const std::array<Borrowed, 2> t{{{"out", out, Use::written}, {"x", x}}};
  const lanewise_softmax_options options{sizeof options, scale, log};
  run(context, t, out,
      [&](const auto* on) { return lanewise_softmax(t[1].get(), t[0].get(), &options, on); });
}

void gemm(nb::handle out, nb::handle a, nb::handle b, nb::handle c, float alpha, float beta,
          nb::handle bias, const Context& context) {
  const std::array<Borrowed, 5> t{{{"out", out, Use::written},
                                   {"a", a},
                                   {"b", b},
                                   {"c", c, Use::optional},
                                   {"bias", bias, Use::optional}}};
  const lanewise_gemm_options options{sizeof options, alpha, beta, t[3].get(), t[4].get()};
  run(context, t, out, [&](const auto* on) {
    return lanewise_gemm(t[1].get(), t[2].get(), t[0].get(), &options, on);
  });
}

void gemm_swiglu(nb::handle out, nb::handle x, nb::handle w_gate, nb::handle w_up,
                 const std::string& activation, const Context& context) {
  const std::array<Borrowed, 4> t{
      {{"out", out, Use::written}, {"x", x}, {"w_gate", w_gate}, {"w_up", w_up}}};
  const lanewise_gemm_swiglu_options options{sizeof options, activation.c_str()};
  run(context, t, out, [&](const auto* on) {
    return lanewise_gemm_swiglu(t[1].get(), t[2].get(), t[3].get(), t[0].get(), &options, on);
  });
}

void attention(nb::handle out, nb::handle lse, nb::handle q, nb::handle k, nb::handle v,
               bool causal, std::optional<float> scale, nb::handle kv_lengths,
               std::optional<std::int64_t> window_left, std::optional<std::int64_t> window_right,
               bool top_left, nb::handle query_offsets, nb::handle key_offsets,
               nb::handle page_table, std::optional<float> soft_cap, nb::handle alibi_slopes,
               const Context& context) {
  const std::array<Borrowed, 10> t{{{"out", out, Use::written},
                                    {"q", q},
                                    {"k", k},
                                    {"v", v},
                                    {"lse", lse, lse.is_none() ? Use::optional : Use::written},
                                    {"query_offsets", query_offsets, Use::optional},
                                    {"key_offsets", key_offsets, Use::optional},
                                    {"kv_lengths", kv_lengths, Use::optional},
                                    {"page_table", page_table, Use::optional},
                                    {"alibi_slopes", alibi_slopes, Use::optional}}};
  const lanewise_attention_options options{.size = sizeof options,
                                           .causal = causal,
                                           .top_left = top_left,
                                           .scale = pointer_to(scale),
                                           .window_left = pointer_to(window_left),
                                           .window_right = pointer_to(window_right),
                                           .lse = t[4].get(),
                                           .query_offsets = t[5].get(),
                                           .key_offsets = t[6].get(),
                                           .kv_lengths = t[7].get(),
                                           .page_table = t[8].get(),
                                           .soft_cap = pointer_to(soft_cap),
                                           .alibi_slopes = t[9].get()};
  run(context, t, out, [&](const auto* on) {
    return lanewise_attention(t[1].get(), t[2].get(), t[3].get(), t[0].get(), &options, on);
  });
}

/// With None allowed for every parameter, so that a missing tensor gets its own message.
template <class... Parameters>
void define(nb::module_& module, const char* name, void (*function)(Parameters...)) {
  module.def(name, function, (static_cast<void>(sizeof(Parameters)), nb::arg().none())...);
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const char* type = error.kind() == ErrorKind::argument ? "ArgumentError" : "Error";
    PyErr_SetString(nb::module_::import_("lanewise._errors").attr(type).ptr(), error.what());
  }
}

}  // namespace
}  // namespace lanewise::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace lanewise::python;
  nb::register_exception_translator(translate);
  define(module, "softmax", softmax);
  define(module, "gemm", gemm);
  define(module, "gemm_swiglu", gemm_swiglu);
  define(module, "attention", attention);
  module.def("check_target", [](const std::string& name) { (void)lanewise::parse_target(name); });
  module.def("version", lanewise_version);
}
