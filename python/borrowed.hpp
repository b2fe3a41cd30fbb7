#pragma once

// Python's tensors as DLTensors, for the length of one call.

#include <lanewise/error.hpp>

#include <dlpack/dlpack.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <array>
#include <cstdint>
#include <string>
#include <utility>

namespace lanewise::python {

namespace nb = nanobind;

/// DLPack 1.2's table of C functions, which older headers lack. It is far quicker than __dlpack__.
struct ExchangeApi {
  std::uint32_t major;
  std::uint32_t minor;
  void* previous;
  std::array<void*, 3> for_managed_tensors;
  int (*borrow)(void* object, DLTensor* tensor);
  int (*current_stream)(DLDeviceType type, std::int32_t device, void** stream);
};

/// Null if the object's type has none.
inline const ExchangeApi* exchange_api_of(nb::handle object) {
  // The type is kept alive, so that no other can take its address.
  static nb::handle last_type;
  static const ExchangeApi* last_api = nullptr;
  if (object.type().is(last_type)) return last_api;
  const nb::object capsule = nb::getattr(object.type(), "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* api =
      static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (api->major != 1 || api->borrow == nullptr) return nullptr;
  std::exchange(last_type, object.type().inc_ref()).dec_ref();
  return last_api = api;
}

class Borrowed {
 public:
  enum class Use : std::uint8_t { read, written };

  Borrowed(std::string_view name, nb::handle object, Use use) : object_(object) {
    api_ = exchange_api_of(object);
    if (api_ == nullptr) {
      import(name, object, use);
    } else if (api_->borrow(object.ptr(), &tensor_) != 0) {
      const std::string reason = nb::str(nb::python_error().value()).c_str();
      throw Error(ErrorKind::argument,
                  '\'' + std::string(name) +
                      "' has no memory that can be used: " + reason.substr(0, reason.find('\n')));
    }
  }

  [[nodiscard]] const DLTensor* get() const { return &tensor_; }
  [[nodiscard]] nb::handle object() const { return object_; }
  [[nodiscard]] const ExchangeApi* api() const { return api_; }
  /// It needs an `api`.
  [[nodiscard]] void* current_stream() const {
    void* stream = nullptr;
    if (api_->current_stream(kDLCUDA, tensor_.device.device_id, &stream) != 0)
      nb::raise_python_error();
    return stream;
  }

 private:
  void import(std::string_view name, nb::handle object, Use use) {
    const nb::object source =
        nb::module_::import_("lanewise._arrays").attr("without_waiting")(object);
    if (nb::ndarray<> writable; nb::try_cast(source, writable, false)) {
      array_ = nb::ndarray<nb::ro>(writable);
    } else if (use == Use::written || !nb::try_cast(source, array_, false)) {
      nb::raise_type_error("'%s' must be a %stensor that supports DLPack, not %s",
                           std::string(name).c_str(), use == Use::written ? "writable " : "",
                           nb::inst_name(object).c_str());
    }
    tensor_ = {.data = const_cast<void*>(array_.data()),
               .device = {static_cast<DLDeviceType>(array_.device_type()), array_.device_id()},
               .ndim = static_cast<int>(array_.ndim()),
               .dtype = {array_.dtype().code, array_.dtype().bits, array_.dtype().lanes},
               .shape = const_cast<std::int64_t*>(array_.shape_ptr()),
               .strides = const_cast<std::int64_t*>(array_.stride_ptr()),
               .byte_offset = 0};
  }

  nb::handle object_;
  DLTensor tensor_{};  // NOLINT(bugprone-invalid-enum-default-initialization): unread until set.
  const ExchangeApi* api_ = nullptr;
  nb::ndarray<nb::ro> array_;
};

}  // namespace lanewise::python
