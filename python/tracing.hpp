#pragma once

// The tensor level's tracer and its fused functions, for lanewise/_traced.py and _fused.py.

#include "api/named_modifiers.hpp"
#include "call.hpp"
#include "levels/foreign.hpp"

#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <deque>
#include <set>

namespace lanewise::python {

/// PyTorch's tensors, for the length of one call of a fused function.
class FusedCall {
 public:
  explicit FusedCall(std::string_view name)
      : tensors_(name, target_.is_none() ? nullptr : nb::cast<const char*>(target_)) {}

  TensorView view(nb::handle tensor) {
    const Borrowed& borrowed = borrowed_.emplace_back("tensor", tensor, Borrowed::Use::read);
    return tensors_.view("a tensor", *borrowed.get());
  }

  template <class Argument>
  std::vector<Argument> all(const nb::sequence& given) {
    std::vector<Argument> arguments;
    for (const nb::handle each : given) {
      if constexpr (std::is_constructible_v<Argument, std::nullopt_t>) {
        if (each.is_none()) arguments.emplace_back();
      }
      if constexpr (std::is_constructible_v<Argument, double>) {
        if (nb::isinstance<nb::float_>(each)) arguments.emplace_back(nb::cast<double>(each));
      }
      if (Torch::owner_of(each) != nullptr) arguments.emplace_back(view(each));
    }
    return arguments;
  }

  void run(const std::function<void(const Stream&)>& launch) {
    const Borrowed& last = borrowed_.back();
    void* const stream = target_.is_none() ? last.current_stream() : nullptr;
    std::vector<nb::object> scratch;
    const auto allocate = [&](std::size_t bytes) {
      const nb::gil_scoped_acquire locked;
      const nb::object byte = nb::module_::import_("torch").attr("uint8");
      scratch.push_back(empty(last, {static_cast<std::int64_t>(bytes) + 1}, byte));
      return Workspace{view(scratch.back()).data(), bytes};
    };
    const nb::gil_scoped_release unlocked;
    api::Op::with_scratch_from(allocate, [&] { launch(tensors_.device().wrap_stream(stream)); });
  }

 private:
  nb::object target_ = simulated_target();
  api::ForeignTensors tensors_;
  std::deque<Borrowed> borrowed_;
};

inline void bind_nodes(nb::module_& module) {
  using Foreign = detail::ForeignFunctions;
  nb::class_<CallSite>(module, "Site")
      .def("__init__", [](CallSite* site, const char* file, int line) {
        // Kernels keep the pointer.
        static std::set<std::string> files;
        new (site) CallSite();
        site->file = files.emplace(file).first->c_str();
        site->line = line;
        site->column = 0;
      });
  const auto as_pair = [](const Sorted<Tensor>& all) { return std::pair(all.values, all.indices); };
  nb::class_<Tensor>(module, "Node")
      .def("to", [](const Tensor& x, const std::string& type,
                    CallSite site) { return x.to(type_named(type), site); })
      .def("detached", &Tensor::detached)
      .def("sum", &Tensor::sum)
      .def("mean", &Tensor::mean)
      .def("max", &Tensor::max)
      .def("min", &Tensor::min)
      .def("argmax", &Tensor::argmax)
      .def("argmin", &Tensor::argmin)
      .def("cumsum", [](const Tensor& x, int axis,
                        CallSite site) { return x.cumsum(axis, ScanDirection::forward, site); })
      .def("sort",
           [=](const Tensor& x, int axis, bool descends, CallSite site) {
             return as_pair(
                 x.sort(axis, descends ? SortOrder::descending : SortOrder::ascending, site));
           })
      .def("top_k", [=](const Tensor& x, int axis, std::int64_t k,
                        CallSite site) { return as_pair(x.top_k(axis, k, site)); })
      .def("take", &Tensor::take)
      .def("positions", nb::overload_cast<int, CallSite>(&Tensor::positions, nb::const_))
      .def("transposed", nb::overload_cast<int, int, CallSite>(&Tensor::transposed, nb::const_))
      .def("reshaped", &Tensor::reshaped)
      .def("slice", &Tensor::slice)
      .def("split", &Tensor::split)
      .def("matmul", &matmul)
      .def("concatenate", [](const Tensor& x, std::vector<Tensor> rest, int axis, CallSite site) {
        rest.insert(rest.begin(), x);
        return concatenate(rest, axis, site);
      });
  module.def("apply", [](std::string_view function, const nb::sequence& given, CallSite site) {
    std::vector<TensorOperand> operands;
    for (const nb::handle each : given) {
      if (nb::isinstance<Tensor>(each)) {
        operands.emplace_back(nb::cast<Tensor>(each), site);
      } else if (nb::isinstance<nb::bool_>(each)) {
        operands.emplace_back(nb::cast<bool>(each), site);
      } else if (nb::isinstance<nb::int_>(each)) {
        operands.emplace_back(nb::cast<std::int64_t>(each), site);
      } else {
        operands.emplace_back(nb::cast<double>(each), site);
      }
    }
    return Foreign::apply(function, operands);
  });
}

inline void bind_tracing(nb::module_& module) {
  using Foreign = detail::ForeignFunctions;
  using Form = std::pair<std::string, Shape>;
  bind_nodes(module);
  module.def("trace", &Foreign::fused);
  nb::class_<Fused>(module, "Fused")
      .def("results",
           [](const Fused& function, const std::vector<std::optional<Form>>& forms) {
             std::vector<LaunchArgument> inputs;
             inputs.reserve(forms.size());
             for (const std::optional<Form>& form : forms) {
               inputs.push_back(form ? TensorView(nullptr, type_named(form->first), form->second)
                                     : LaunchArgument(0.0));
             }
             std::vector<Form> results;
             for (const TensorView& each : Foreign::results(function, inputs))
               results.emplace_back(python_name(each.dtype()),
                                    Shape(each.shape().begin(), each.shape().end()));
             return results;
           })
      .def("run",
           [](const Fused& function, std::string_view name, const nb::sequence& inputs,
              const nb::sequence& outputs) {
             FusedCall call(name);
             const auto in = call.all<LaunchArgument>(inputs);
             const auto out = call.all<TensorView>(outputs);
             call.run([&](const Stream& stream) { function(in, out, stream); });
           })
      .def("backward",
           [](const Fused& function, std::string_view name, const nb::sequence& inputs,
              const nb::sequence& of_outputs, const nb::sequence& of_inputs) {
             FusedCall call(name);
             const auto in = call.all<LaunchArgument>(inputs);
             const auto seeds = call.all<std::optional<LaunchArgument>>(of_outputs);
             const auto wanted = call.all<std::optional<TensorView>>(of_inputs);
             call.run([&](const Stream& stream) { function.backward(in, seeds, wanted, stream); });
           })
      .def("name_as_modifier", [](const Fused& function, const std::string& name) {
        api::name_modifier(name, Foreign::modifier(function));
      });
}

}  // namespace lanewise::python
