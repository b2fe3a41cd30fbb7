#pragma once

// One call of a library op on Python's objects: its arguments, new outputs, stream and workspace.

#include "api/foreign_call.hpp"
#include "outputs.hpp"

#include <lanewise/dlpack.hpp>
#include <lanewise/runtime/device.hpp>

#include <nanobind/stl/string.h>

#include <bit>

namespace lanewise::python {

/// As NumPy and PyTorch call it.
inline std::string python_name(DType type) {
  if (type == e2m1) return "float4_e2m1fn_x2";
  const std::string name = to_string(type);
  if (type == boolean) return "bool";
  if (is_float(type) && bit_width(type) == 8)
    return "float8_" + name + (type == e4m3 ? "fn" : type == e8m0 ? "fnu" : "");
  if (!is_integer(type))
    return name.substr(0, name.find('f')) + "float" + name.substr(name.find('f') + 1);
  return (is_signed_integer(type) ? "int" : "uint") + name.substr(1);
}

/// A type that the library lacks is for the call itself to refuse.
inline DType type_named(const std::string& name) {
  const auto* found = std::ranges::find(
      detail::type_table, name, [](const detail::TypeRow& row) { return python_name(row.type); });
  return found != detail::type_table.end() ? found->type : f32;
}

inline nb::object type_in_library_of(nb::handle like, DType type) {
  if (const Torch* torch = Torch::owner_of(like); torch != nullptr && type == f32)
    return torch->float32();
  return nb::module_::import_("lanewise._arrays").attr("dtype_named")(like, python_name(type));
}

/// The ContextVar that `simulate` sets.
inline nb::handle simulation() {
  static PyObject* const variable = PyContextVar_New("simulated", Py_None);
  return variable;
}

inline nb::object simulated_target() {
  PyObject* target = nullptr;
  if (PyContextVar_Get(simulation().ptr(), nullptr, &target) != 0) nb::raise_python_error();
  return nb::steal(target);
}

/// An op's only required output is `out`, whatever C++ calls it.
inline std::string_view keyword_of(const api::Op& op, std::size_t parameter) {
  const api::Parameter& own = op.parameters[parameter];
  return own.is_result() && std::ranges::count_if(op.parameters, &api::Parameter::is_result) == 1
             ? "out"
             : own.name;
}

class Call {
 public:
  /// `given` has an object for each of the op's parameters. It makes the required outputs that are
  /// None. `as_custom_op`, it also makes the others that are True, lays each out as that op's fake
  /// does, and returns them all.
  Call(const api::Op& op, std::span<PyObject* const> given, bool as_custom_op = false)
      : op_(&op),
        given_(given),
        as_custom_op_(as_custom_op),
        call_(op, target_.is_none() ? nullptr : nb::cast<const char*>(target_)) {
    for (std::size_t i = 0; i < given.size(); ++i) read(i);
    for (std::size_t i = 0; i < given.size(); ++i) {
      if (tensors_.at(i)) call_.set_tensor(i, tensors_.at(i)->get());
    }
    for (std::size_t i = 0; i < given.size(); ++i) {
      if (is_result(i) || (is_flagged(i) && given[i] == Py_True)) add_result(i);
    }
  }

  /// Returns the required output, or a tuple of however many there are.
  nb::object run(nb::handle workspace) {
    std::optional<Workspace> memory;
    if (!workspace.is_none()) memory = as_workspace(workspace);
    // PyTorch's allocator keeps its blocks, and knows its graphs.
    std::vector<nb::object> allocated;
    api::AllocateWorkspace allocate;
    if (Torch::owner_of(first_result().object()) != nullptr) {
      allocate = [this, &allocated](std::size_t bytes) {
        const nb::gil_scoped_acquire locked;
        const auto elements = static_cast<std::int64_t>(
            bytes * 8 / std::max<std::size_t>(first_result().get()->dtype.bits, 8) + 1);
        return as_workspace(allocated.emplace_back(empty(first_result(), {elements})));
      };
    }
    const std::optional<void*> stream = their_stream();
    {
      const nb::gil_scoped_release unlocked;
      const Device device = call_.device();
      // Where no one stream is known to order the tensors' other uses, only waiting is safe.
      if (!stream) device.synchronize();
      op_->run(call_.arguments, device.wrap_stream(stream.value_or(nullptr)), memory, allocate);
      if (!stream) device.synchronize();
    }
    return finish();
  }

 private:
  [[nodiscard]] bool is_flagged(std::size_t i) const {
    return as_custom_op_ && op_->parameters[i].kind == api::ParameterKind::output &&
           PyBool_Check(given_[i]) != 0;
  }
  [[nodiscard]] bool is_result(std::size_t i) const { return op_->parameters[i].is_result(); }
  /// With none, the first input.
  [[nodiscard]] const Borrowed& first_result() const { return *tensors_.at(first_result_); }

  template <class T>
  void read_as(std::size_t i, const char* what) {
    T value{};
    if (!nb::try_cast(nb::handle(given_[i]), value)) {
      nb::raise_type_error("'%s' must be %s, not %s", std::string(op_->parameters[i].name).c_str(),
                           what, nb::inst_name(given_[i]).c_str());
    }
    call_.arguments[i] = std::move(value);
  }

  void read(std::size_t i) {
    const api::Parameter& row = op_->parameters[i];
    if (is_result(i) && results_++ == 0) first_result_ = i;
    const bool may_be_none =
        std::holds_alternative<std::monostate>(row.fallback) && (!row.is_required || is_result(i));
    if ((given_[i] == Py_None && may_be_none) || is_flagged(i)) return;
    switch (row.kind) {
      case api::ParameterKind::input:
        tensors_.at(i).emplace(row.name, given_[i], Borrowed::Use::read);
        break;
      case api::ParameterKind::output:
        tensors_.at(i).emplace(keyword_of(*op_, i), given_[i], Borrowed::Use::written);
        break;
      case api::ParameterKind::flag:
        // As PyTorch's dispatcher takes it.
        if (PyLong_Check(given_[i]) != 0) {
          call_.arguments[i] = PyObject_IsTrue(given_[i]) != 0;
          return;
        }
        return read_as<bool>(i, "a bool");
      case api::ParameterKind::integer:
        return read_as<std::int64_t>(i, "an int");
      case api::ParameterKind::number:
        return read_as<double>(i, "a number");
      case api::ParameterKind::text:
        return read_as<std::string>(i, "a str");
      case api::ParameterKind::output_type:
        output_type_ = given_[i];
        break;
    }
  }

  void add_result(std::size_t i) {
    if (tensors_.at(i)) return;
    const api::Parameter& row = op_->parameters[i];
    const Borrowed& like = *tensors_.at(op_->model_of(i));
    made_.at(i) = as_custom_op_ && row.axes == api::same_axes
                      ? Torch::owner_of(like.object())->empty_like(like.object())
                      : new_output(i, like);
    call_.set_tensor(i,
                     tensors_.at(i).emplace(row.name, made_.at(i), Borrowed::Use::written).get());
  }

  [[nodiscard]] nb::object new_output(std::size_t i, const Borrowed& like) const {
    const api::Parameter& row = op_->parameters[i];
    const api::OutputForm form = op_->form_of(i, call_.arguments);
    Dims shape = api::Op::shape_of(form, call_.arguments);
    const DLTensor& model = *like.get();
    const bool heads_inside = row.keeps_head_order && model.ndim == 4 && model.strides != nullptr &&
                              model.strides[1] < model.strides[2];
    const nb::object dtype = form.dtype && (row.dtype || output_type_.is_none())
                                 ? type_in_library_of(like.object(), *form.dtype)
                                 : nb::borrow(output_type_);
    if (Torch::holds_pairs(dtype)) {
      std::int64_t& width = shape[shape.size() - 1];
      if (width % 2 != 0)
        throw Error(ErrorKind::argument,
                    "PyTorch holds e2m1 in pairs, so the result's rows cannot have " +
                        std::to_string(width) + " elements");
      width /= 2;
    }
    return empty(like, shape, dtype, heads_inside);
  }

  /// The one that the tensors' library is using, if that is known or none is needed.
  [[nodiscard]] std::optional<void*> their_stream() const {
    if (!target_.is_none()) return nullptr;
    const Borrowed& out = first_result();
    const auto is_alike = [&](const std::optional<Borrowed>& other) {
      return !other || (out.api() != nullptr ? other->api() == out.api()
                                             : other->object().type().is(out.object().type()) ||
                                                   (Torch::owner_of(other->object()) != nullptr &&
                                                    Torch::owner_of(out.object()) != nullptr));
    };
    if (!std::ranges::all_of(tensors_, is_alike)) return std::nullopt;
    if (out.api() != nullptr) return out.current_stream();
    const nb::object stream =
        nb::module_::import_("lanewise._arrays").attr("stream_of")(out.object());
    if (stream.is_none()) return std::nullopt;
    return std::bit_cast<void*>(nb::cast<std::uintptr_t>(stream));
  }

  [[nodiscard]] Workspace as_workspace(nb::handle memory) const {
    const Borrowed borrowed("workspace", memory, Borrowed::Use::written);
    const TensorView view = from_dlpack(*borrowed.get());
    const DLDevice device = borrowed.get()->device;
    const DLDevice wanted = first_result().get()->device;
    if (view.rank() != 1 || (view.size() > 1 && view.stride(0) != 1) ||
        device.device_type != wanted.device_type || device.device_id != wanted.device_id) {
      throw Error(ErrorKind::argument,
                  "the workspace must have one contiguous axis, on the output's device");
    }
    return {view.data(), static_cast<std::size_t>(bytes_of(view.dtype(), view.size()))};
  }

  [[nodiscard]] nb::object finish() const {
    for (std::size_t i = 0; i < given_.size(); ++i) {
      if (op_->parameters[i].kind != api::ParameterKind::output) continue;
      if (const Torch* torch = Torch::owner_of(given_[i])) torch->mark_written(given_[i]);
    }
    if (results_ == 1 && !as_custom_op_) return nb::borrow(first_result().object());
    nb::list all;
    for (std::size_t i = 0; i < given_.size(); ++i) {
      if (as_custom_op_ ? op_->parameters[i].kind == api::ParameterKind::output : is_result(i))
        all.append(tensors_.at(i) ? tensors_.at(i)->object() : nb::none());
    }
    return nb::tuple(all);
  }

  const api::Op* op_;
  std::span<PyObject* const> given_;
  bool as_custom_op_;
  nb::object target_ = simulated_target();
  api::ForeignCall call_;
  nb::handle output_type_ = Py_None;
  std::array<nb::object, api::OpArguments::most_parameters> made_;
  std::array<std::optional<Borrowed>, api::OpArguments::most_parameters> tensors_;
  std::size_t first_result_ = 0;
  std::size_t results_ = 0;
};

}  // namespace lanewise::python
