// lanewise._core. Each op returns its output, which it makes if `out` is None. Unless it is
// `dispatched` already, it returns None and does nothing if PyTorch's dispatcher must see the call.

#include "call.hpp"

#include <nanobind/stl/optional.h>

namespace lanewise::python {
namespace {

using Use = Borrowed::Use;

template <class T>
const T* pointer_to(const std::optional<T>& value) {
  return value ? &*value : nullptr;
}

const char* text_or_null(nb::handle text) {
  if (!text.is_none() && !nb::isinstance<nb::str>(text))
    nb::raise_type_error("'tuning' must be a str, not %s", nb::inst_name(text).c_str());
  return text.is_none() ? nullptr : nb::cast<const char*>(text);
}

nb::object softmax(nb::handle out, nb::handle x, float scale, bool log, nb::handle tuning,
                   bool portable, nb::handle workspace, bool dispatched) {
  if (!dispatched && Torch::needs_dispatcher({x, out})) return nb::none();
  const std::array<Borrowed, 1> t{{{"x", x}}};
  const lanewise_softmax_options options{sizeof options, scale, log};
  return Call(text_or_null(tuning), workspace, portable, t)
      .run(
          out, [&] { return empty(t[0], shape_of(t[0])); },
          [&](const auto* y, const auto* on) {
            return lanewise_softmax(t[0].get(), y, &options, on);
          });
}

nb::object gemm(nb::handle out, nb::handle a, nb::handle b, nb::handle c, float alpha, float beta,
                nb::handle bias, nb::handle out_dtype, nb::handle tuning, bool portable,
                nb::handle workspace, bool dispatched) {
  if (!dispatched && Torch::needs_dispatcher({a, b, c, bias, out})) return nb::none();
  const std::array<Borrowed, 4> t{
      {{"a", a}, {"b", b}, {"c", c, Use::optional}, {"bias", bias, Use::optional}}};
  const lanewise_gemm_options options{sizeof options, alpha, beta, t[2].get(), t[3].get()};
  return Call(text_or_null(tuning), workspace, portable, t)
      .run(
          out, [&] { return empty(t[0], product_shape({&t[0], &t[1]}, -1), out_dtype); },
          [&](const auto* y, const auto* on) {
            return lanewise_gemm(t[0].get(), t[1].get(), y, &options, on);
          });
}

nb::object gemm_swiglu(nb::handle out, nb::handle x, nb::handle w_gate, nb::handle w_up,
                       const nb::str& activation, nb::handle out_dtype, nb::handle tuning,
                       bool portable, nb::handle workspace, bool dispatched) {
  if (!dispatched && Torch::needs_dispatcher({x, w_gate, w_up, out})) return nb::none();
  const std::array<Borrowed, 3> t{{{"x", x}, {"w_gate", w_gate}, {"w_up", w_up}}};
  const lanewise_gemm_swiglu_options options{sizeof options, nb::cast<const char*>(activation)};
  return Call(text_or_null(tuning), workspace, portable, t)
      .run(
          out, [&] { return empty(t[0], product_shape({&t[0], &t[1], &t[2]}, -2), out_dtype); },
          [&](const auto* y, const auto* on) {
            return lanewise_gemm_swiglu(t[0].get(), t[1].get(), t[2].get(), y, &options, on);
          });
}

nb::object attention(nb::handle out, nb::handle lse, nb::handle q, nb::handle k, nb::handle v,
                     bool causal, std::optional<float> scale, nb::handle kv_lengths,
                     std::optional<std::int64_t> window_left,
                     std::optional<std::int64_t> window_right, bool top_left,
                     nb::handle query_offsets, nb::handle key_offsets, nb::handle page_table,
                     std::optional<float> soft_cap, nb::handle alibi_slopes, nb::handle tuning,
                     bool portable, nb::handle workspace, bool dispatched) {
  if (!dispatched && Torch::needs_dispatcher({q, k, v, kv_lengths, query_offsets, key_offsets,
                                              page_table, alibi_slopes, lse, out}))
    return nb::none();
  const std::array<Borrowed, 9> t{{{"q", q},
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
                                           .lse = t[3].get(),
                                           .query_offsets = t[4].get(),
                                           .key_offsets = t[5].get(),
                                           .kv_lengths = t[6].get(),
                                           .page_table = t[7].get(),
                                           .soft_cap = pointer_to(soft_cap),
                                           .alibi_slopes = t[8].get()};
  const DLTensor& queries = *t[0].get();
  const bool heads_inside =
      queries.ndim == 4 && queries.strides != nullptr && queries.strides[1] < queries.strides[2];
  const nb::object result =
      Call(text_or_null(tuning), workspace, portable, t)
          .run(
              out, [&] { return empty(t[0], shape_of(t[0]), nb::none(), heads_inside); },
              [&](const auto* y, const auto* on) {
                return lanewise_attention(t[0].get(), t[1].get(), t[2].get(), y, &options, on);
              });
  Call::mark_written(lse);
  return result;
}

template <class... Parameters>
void define(nb::module_& module, const char* name, nb::object (*op)(Parameters...)) {
  const auto call = [op](Parameters... arguments) -> nb::object {
    try {
      return op(arguments...);
    } catch (const std::exception&) {
      const bool dispatched = std::get<sizeof...(Parameters) - 1>(std::tie(arguments...));
      if (dispatched || !Torch::is_transforming()) throw;
      return nb::none();
    }
  };
  // None is allowed for every parameter, so that a missing tensor gets its own message.
  module.def(name, call, (static_cast<void>(sizeof(Parameters)), nb::arg().none())...);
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
  Call::simulated = PyContextVar_New("simulated", Py_None);
  module.attr("simulated") = Call::simulated;
  define(module, "softmax", softmax);
  define(module, "gemm", gemm);
  define(module, "gemm_swiglu", gemm_swiglu);
  define(module, "attention", attention);
  module.def("use_torch", Torch::use);
  module.def("check_target", [](const char* name) { (void)lanewise::parse_target(name); });
  module.def("version", lanewise_version);
}
