#pragma once

// What an eager call asks of PyTorch. Asked from Python, it would cost half as much as the launch.

#include <dlpack/dlpack.h>
#include <nanobind/nanobind.h>

#include <algorithm>

namespace lanewise::python {

namespace nb = nanobind;

class Torch {
 public:
  /// Never destroyed, since Python may end first.
  static void use(nb::handle torch) { loaded = new Torch(torch); }

  /// Null unless the object is one of PyTorch's tensors.
  static const Torch* owner_of(nb::handle object) {
    const bool owns =
        loaded != nullptr && !object.is_none() &&
        PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(loaded->tensor_.ptr())) !=
            0;
    return owns ? loaded : nullptr;
  }

  /// Whether a tracer, a mode, the profiler or a subclass has to see a call on these arguments.
  /// With `or_autograd`, that counts too.
  static bool needs_dispatcher(const auto& tensors, bool or_autograd = true) {
    bool any = false;
    for (const nb::handle tensor : tensors) {
      if (owner_of(tensor) == nullptr) continue;
      if (!loaded->is_plain(tensor) || (or_autograd && loaded->needs_gradient(tensor))) return true;
      any = true;
    }
    return any && loaded->is_watching();
  }

  static bool needs_autocast(const auto& tensors) {
    return loaded != nullptr && holds(loaded->is_autocasting_) &&
           std::ranges::any_of(tensors, [](nb::handle tensor) {
             return owner_of(tensor) != nullptr && tensor.attr(loaded->dtype_).is(loaded->f32_);
           });
  }

  /// As torch.func's tensors and meta tensors have none.
  static bool has_no_memory(const auto& tensors) {
    bool any = false;
    bool all_meta = true;
    for (const nb::handle tensor : tensors) {
      if (owner_of(tensor) == nullptr) continue;
      any = true;
      all_meta = all_meta && nb::cast<bool>(tensor.attr(loaded->is_meta_));
    }
    return any && (all_meta || holds(loaded->in_transform_));
  }

  [[nodiscard]] nb::object empty(nb::handle like, const DLTensor& described, nb::handle shape,
                                 nb::handle strides, nb::handle dtype) const {
    const DLDataType type = described.dtype;
    const bool is_half = type.bits == 16 && (type.code == kDLBfloat || type.code == kDLFloat);
    if ((!dtype.is_none() && !dtype.is(f32_)) || !is_current(described.device))
      return like.attr("new_empty_strided")(shape, strides, nb::arg("dtype") = dtype);
    // The allocator of torch.compile's own code, which checks nothing.
    return empty_on_current_device_(shape, strides,
                                    !dtype.is_none()        ? f32_
                                    : !is_half              ? nb::object(like.attr(dtype_))
                                    : type.code == kDLFloat ? f16_
                                                            : bf16_);
  }

  [[nodiscard]] nb::object empty_like(nb::handle like) const { return empty_like_(like); }

  [[nodiscard]] nb::object float32() const { return f32_; }

  /// Whether each element of this type is two.
  static bool holds_pairs(nb::handle dtype) {
    return loaded != nullptr && !dtype.is_none() && dtype.is(loaded->float4_);
  }

  /// So that autograd notices if it had saved the old values.
  void mark_written(nb::handle tensor) const { increment_version_(nb::make_tuple(tensor)); }

 private:
  explicit Torch(nb::handle torch) : torch_(nb::borrow(torch)) {}

  /// Takes over a new reference from Python's own API, which is quicker than nanobind's calls.
  static bool is_true(PyObject* answer) {
    if (answer == nullptr) nb::raise_python_error();
    return PyObject_IsTrue(nb::steal(answer).ptr()) != 0;
  }
  static bool holds(nb::handle question) { return is_true(PyObject_CallNoArgs(question.ptr())); }

  [[nodiscard]] bool is_current(DLDevice device) const {
    if (device.device_type != kDLCUDA) return false;
    if (gpu_count_ == 0) gpu_count_ = nb::cast<int>(core_.attr("_cuda_getDeviceCount")());
    return gpu_count_ == 1 || nb::cast<int>(current_device_()) == device.device_id;
  }

  [[nodiscard]] bool is_plain(nb::handle tensor) const {
    return (tensor.type().is(tensor_) || tensor.type().is(parameter_)) &&
           !is_true(PyObject_CallOneArg(is_neg_.ptr(), tensor.ptr()));
  }

  [[nodiscard]] bool needs_gradient(nb::handle tensor) const {
    return is_true(PyObject_GetAttr(tensor.ptr(), requires_grad_.ptr())) && holds(is_grad_enabled_);
  }

  [[nodiscard]] bool is_watching() const {
    return holds(dispatch_modes_) || holds(is_tracing_) || holds(is_profiling_) ||
           // Tracing before dispatch also sets a function mode, which is quicker to ask about.
           (holds(function_modes_) && holds(pre_dispatch_modes_)) ||
           nb::cast<int>(forward_ad_.attr(current_level_)) >= 0;
  }

  static nb::object name(const char* text) { return nb::steal(PyUnicode_InternFromString(text)); }

  static inline const Torch* loaded = nullptr;

  mutable int gpu_count_ = 0;
  nb::object torch_;
  nb::object f16_ = torch_.attr("float16");
  nb::object f32_ = torch_.attr("float32");
  nb::object bf16_ = torch_.attr("bfloat16");
  nb::object float4_ = nb::getattr(torch_, "float4_e2m1fn_x2", nb::none());
  nb::object core_ = torch_.attr("_C");
  nb::object tensor_ = torch_.attr("Tensor");
  nb::object parameter_ = torch_.attr("nn").attr("Parameter");
  nb::object is_neg_ = tensor_.attr("is_neg");
  nb::object is_grad_enabled_ = torch_.attr("is_grad_enabled");
  nb::object forward_ad_ = torch_.attr("autograd").attr("forward_ad");
  nb::object dispatch_modes_ = core_.attr("_len_torch_dispatch_stack");
  nb::object function_modes_ = core_.attr("_len_torch_function_stack");
  nb::object pre_dispatch_modes_ =
      torch_.attr("_ops").attr("_len_torch_dispatch_stack_pre_dispatch");
  nb::object in_transform_ = core_.attr("_are_functorch_transforms_active");
  nb::object is_tracing_ = core_.attr("_is_tracing");
  nb::object is_profiling_ = core_.attr("_autograd").attr("_profiler_enabled");
  nb::object is_autocasting_ = core_.attr("_is_any_autocast_enabled");
  nb::object empty_like_ = torch_.attr("empty_like");
  nb::object increment_version_ = core_.attr("_increment_version");
  // A build for the CPU lacks these two, and never needs them.
  nb::object current_device_ = nb::getattr(core_, "_cuda_getDevice", nb::none());
  nb::object empty_on_current_device_ =
      nb::getattr(core_.attr("_dynamo").attr("guards"), "_empty_strided_cuda", nb::none());
  nb::object requires_grad_ = name("requires_grad");
  nb::object is_meta_ = name("is_meta");
  nb::object dtype_ = name("dtype");
  nb::object current_level_ = name("_current_level");
};

}  // namespace lanewise::python
