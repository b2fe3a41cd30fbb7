#pragma once

// Running one op of the C API on Python's tensors: the stream, the workspace and the errors.

#include "outputs.hpp"

#include <lanewise/c_api.h>
#include <lanewise/dlpack.hpp>
#include <lanewise/runtime/device.hpp>

#include <bit>

namespace lanewise::python {

[[noreturn]] inline void raise(bool is_argument, const std::string& message) {
  const nb::object text =
      nb::steal(PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "replace"));
  PyErr_SetObject(
      nb::module_::import_("lanewise._errors").attr(is_argument ? "ArgumentError" : "Error").ptr(),
      text.ptr());
  nb::raise_python_error();
}

class Call {
 public:
  /// The ContextVar that `simulate` sets.
  static inline nb::handle simulated;

  /// Only the inputs that are given count.
  Call(const char* tuning, nb::handle workspace, bool portable, std::span<const Borrowed> inputs)
      : workspace_(workspace), inputs_(inputs) {
    context_.tuning = tuning;
    context_.portable = portable;
    PyObject* target = nullptr;
    if (PyContextVar_Get(simulated.ptr(), nullptr, &target) != 0) nb::raise_python_error();
    target_ = nb::steal(target);
    if (!target_.is_none()) context_.simulate = nb::cast<const char*>(target_);
  }

  /// Calls `op(out, context)`, with `out` made by `make` if it is None, and returns that.
  template <class Make, class Op>
  nb::object run(nb::handle given, const Make& make, const Op& op) {
    const nb::object result = given.is_none() ? make() : nb::borrow(given);
    const Borrowed out("out", result, Borrowed::Use::written);
    const bool knows_stream = choose_stream(out);
    const auto launch = [&] {
      const nb::gil_scoped_release unlocked;
      // Where no one stream is known to order the tensors' other uses, only waiting is safe.
      if (!knows_stream) Device::gpu(out.get()->device.device_id).synchronize();
      const lanewise_status status = op(out.get(), &context_);
      if (!knows_stream) Device::gpu(out.get()->device.device_id).synchronize();
      return status;
    };
    if (!workspace_.is_none()) use_as_workspace(workspace_, out);
    if (!workspace_.is_none() || Torch::owner_of(result) == nullptr) {
      check(launch());
    } else {
      // Workspace comes from PyTorch, whose allocator keeps its blocks and knows its graphs.
      // Asking how much takes time, so an op that last needed none is first tried with none.
      static bool last_needed_some = false;
      context_.workspace = no_memory();
      const lanewise_status tried = last_needed_some ? LANEWISE_ERROR_ARGUMENT : launch();
      if (tried != LANEWISE_ERROR_ARGUMENT) {
        check(tried);
      } else {
        std::size_t bytes = 0;
        context_.workspace_needed = &bytes;
        check(op(out.get(), &context_));
        context_.workspace_needed = nullptr;
        last_needed_some = bytes > 0;
        const auto elements = static_cast<std::int64_t>(bytes * 8 / out.get()->dtype.bits + 1);
        const nb::object memory = bytes > 0 ? empty(out, {elements}) : nb::none();
        if (bytes > 0) use_as_workspace(memory, out);
        check(launch());
      }
    }
    mark_written(given);
    return result;
  }

  static void mark_written(nb::handle tensor) {
    if (const Torch* torch = Torch::owner_of(tensor)) torch->mark_written(tensor);
  }

 private:
  static void check(lanewise_status status) {
    if (status != LANEWISE_OK) raise(status == LANEWISE_ERROR_ARGUMENT, lanewise_last_error());
  }

  /// For a workspace of no bytes, since null would mean the stream's pool.
  static void* no_memory() { return std::bit_cast<void*>(std::uintptr_t{256}); }

  /// Returns whether it is the one that the tensors' library is using, or none is needed.
  bool choose_stream(const Borrowed& out) {
    const DLDevice device = out.get()->device;
    if (context_.simulate != nullptr ||
        (device.device_type != kDLCUDA && device.device_type != kDLCUDAManaged))
      return true;
    const auto is_alike = [&](const Borrowed& input) {
      return input.get() == nullptr ||
             (out.api() != nullptr ? input.api() == out.api()
                                   : input.object().type().is(out.object().type()));
    };
    if (!std::ranges::all_of(inputs_, is_alike)) return false;
    if (out.api() != nullptr) {
      if (out.api()->current_stream(kDLCUDA, device.device_id, &context_.stream) != 0)
        nb::raise_python_error();
      return true;
    }
    const nb::object stream =
        nb::module_::import_("lanewise._arrays").attr("stream_of")(out.object());
    if (!stream.is_none()) context_.stream = std::bit_cast<void*>(nb::cast<std::uintptr_t>(stream));
    return !stream.is_none();
  }

  void use_as_workspace(nb::handle memory, const Borrowed& out) {
    const Borrowed borrowed("workspace", memory, Borrowed::Use::written);
    const TensorView view = from_dlpack(*borrowed.get());
    const DLDevice device = borrowed.get()->device;
    if (view.rank() != 1 || (view.size() > 1 && view.stride(0) != 1) ||
        device.device_type != out.get()->device.device_type ||
        device.device_id != out.get()->device.device_id)
      raise(true, "the workspace must have one contiguous axis, on the output's device");
    context_.workspace = view.size() > 0 ? view.data() : no_memory();
    context_.workspace_bytes = static_cast<std::size_t>(view.size() * byte_width(view.dtype()));
  }

  lanewise_context context_ = LANEWISE_CONTEXT_DEFAULTS;
  nb::handle workspace_;
  std::span<const Borrowed> inputs_;
  nb::object target_;
};

}  // namespace lanewise::python
