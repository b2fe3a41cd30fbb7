// lanewise._core: the library's registry of ops. lanewise/_ops.py makes a function of each.

#include "api/registry.hpp"
#include "call.hpp"
#include "tracing.hpp"

#include <lanewise/c_api.h>
#include <lanewise/ops/warm_up.hpp>

#include <nanobind/stl/function.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

namespace lanewise::python {
namespace {

std::span<PyObject* const> items_of(const nb::args& arguments) {
  return {PySequence_Fast_ITEMS(arguments.ptr()), arguments.size()};
}

/// See _registry.Op.call and _registry.Op.make.
nb::object call_op(const api::Op& op, const nb::args& arguments, bool as_custom_op) {
  if (arguments.size() != 2 + op.parameters.size()) nb::raise_type_error("wrong argument count");
  const std::span<PyObject* const> all = items_of(arguments);
  const std::span<PyObject* const> given = all.subspan(2);
  const bool dispatched = all[0] == Py_True;
  if (!dispatched &&
      (Torch::needs_dispatcher(given) || (!as_custom_op && Torch::needs_autocast(given))))
    return nb::none();
  try {
    return Call(op, given, as_custom_op).run(all[1]);
  } catch (const std::exception&) {
    if (dispatched || !Torch::has_no_memory(given)) throw;
    return nb::none();
  }
}

const char* name_of(api::ParameterKind kind) {
  constexpr std::array names{"input", "output", "flag", "integer", "number", "text", "output_type"};
  return names.at(static_cast<std::size_t>(kind));
}

nb::object object_of(const api::Given& given) {
  const auto convert = []<class T>(const T& value) -> nb::object {
    if constexpr (std::is_same_v<T, std::monostate> || std::is_same_v<T, TensorView>) {
      return nb::none();
    } else {
      return nb::cast(value);
    }
  };
  return std::visit(convert, given);
}

/// The fields of _registry.Parameter.
nb::dict described(const api::Op& op, std::size_t i) {
  const api::Parameter& row = op.parameters[i];
  nb::dict fields;
  fields["name"] = keyword_of(op, i);
  fields["own_name"] = row.name;
  fields["kind"] = name_of(row.kind);
  fields["is_required"] = row.is_required;
  fields["default"] = object_of(row.fallback);
  fields["dtype"] = row.dtype ? nb::cast(python_name(*row.dtype)) : nb::none();
  fields["is_only_given"] = row.is_only_given();
  fields["like"] = op.parameters[op.model_of(i)].name;
  fields["keeps_head_order"] = row.keeps_head_order;
  fields["has_models_axes"] = row.axes == api::same_axes;
  fields["unused_without"] = row.unused_without;
  return fields;
}

/// See _registry.Op.form_of.
nb::tuple form_of(const api::Op& op, const std::string& output, const nb::dict& given) {
  api::OpArguments call(op);
  for (std::size_t i = 0; i < op.parameters.size(); ++i) {
    const api::Parameter& row = op.parameters[i];
    const nb::object value = given.attr("get")(row.name);
    if (value.is_none()) continue;
    if (row.is_tensor()) {
      const auto shape = nb::cast<std::vector<std::int64_t>>(value[1]);
      call[i] = TensorView(nullptr, type_named(nb::cast<std::string>(value[0])), shape);
    }
    if (row.kind == api::ParameterKind::text) call[i] = nb::cast<std::string>(value);
    if (row.kind == api::ParameterKind::integer) call[i] = nb::cast<std::int64_t>(value);
    if (row.kind == api::ParameterKind::number) call[i] = nb::cast<double>(value);
  }
  const api::OutputForm form = op.form_of(op.find(output).value(), call);
  nb::list extents;
  for (const api::AxisSource& source : std::span(form.sources).first(form.rank)) {
    nb::list terms;
    for (std::size_t j = 0; !source.extent && j < source.inputs; ++j)
      terms.append(
          nb::make_tuple(op.parameters[source.parameter + j].name, source.axis, source.divisor));
    extents.append(source.extent ? nb::cast(*source.extent) : nb::object(terms));
  }
  return nb::make_tuple(form.dtype ? nb::cast(python_name(*form.dtype)) : nb::none(), extents);
}

/// The fields of _registry.Op.
nb::dict described(const api::Op* op) {
  nb::list parameters;
  for (std::size_t i = 0; i < op->parameters.size(); ++i) parameters.append(described(*op, i));
  nb::dict fields;
  fields["name"] = op->name;
  fields["summary"] = op->summary;
  fields["parameters"] = parameters;
  fields["positional"] = op->positional;
  fields["writes_part_with"] = op->writes_part_with;
  for (const bool makes : {false, true}) {
    fields[makes ? "make" : "call"] = nb::cpp_function(
        [op, makes](const nb::args& arguments) { return call_op(*op, arguments, makes); });
  }
  fields["form_of"] = nb::cpp_function([op](const std::string& output, const nb::dict& given) {
    return form_of(*op, output, given);
  });
  return fields;
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const std::string_view message = error.what();
    const nb::object text =
        nb::steal(PyUnicode_DecodeUTF8(error.what(), std::ssize(message), "replace"));
    const char* type = api::blames_the_caller(error.kind()) ? "ArgumentError" : "Error";
    PyErr_SetObject(nb::module_::import_("lanewise._errors").attr(type).ptr(), text.ptr());
  }
}

}  // namespace
}  // namespace lanewise::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace lanewise::python;
  // The ops' functions live as long as PyTorch's registrations, which is past the module's end.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  module.attr("simulated") = simulation();
  bind_tracing(module);
  module.def("is_unwatched", [](const nb::args& arguments) {
    const std::span<PyObject* const> given = items_of(arguments);
    return !Torch::needs_dispatcher(given, false) && !Torch::has_no_memory(given);
  });
  module.def("ops", [] {
    nb::list ops;
    for (const lanewise::api::Op* op : lanewise::api::library_ops()) ops.append(described(op));
    return ops;
  });
  module.def(
      "warm_up",
      [](const std::function<void()>& calls,
         const std::function<void(std::size_t, std::size_t)>& progress) {
        return lanewise::warm_up(calls, {.progress = progress});
      },
      nb::arg(), nb::arg().none(), nb::call_guard<nb::gil_scoped_release>());
  module.def("use_torch", Torch::use);
  module.def("check_target", [](const char* name) { (void)lanewise::parse_target(name); });
  module.def("version", lanewise_version);
}
