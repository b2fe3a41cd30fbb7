#pragma once

// A call from C or Python, whose tensors come as DLPack's and choose the device.

#include "api/op.hpp"

namespace lanewise::inline LANEWISE_ABI::api {

/// C and Python have one kind of error for all of these.
constexpr bool blames_the_caller(ErrorKind kind) {
  return kind == ErrorKind::argument || kind == ErrorKind::layout || kind == ErrorKind::trace;
}

class LANEWISE_API ForeignTensors {
 public:
  /// With a target to `simulate`, it takes CPU tensors.
  ForeignTensors(std::string_view caller, const char* simulate)
      : caller_(caller), simulate_(simulate) {}

  /// All must be on the device of the first, whose name must outlive this.
  TensorView view(std::string_view name, const DLTensor& given);
  [[nodiscard]] Device device() const;

 private:
  std::string_view caller_;
  const char* simulate_;
  std::string_view first_name_;
  int ordinal_ = 0;
};

class LANEWISE_API ForeignCall : public ForeignTensors {
 public:
  ForeignCall(const Op& op, const char* simulate)
      : ForeignTensors(op.name, simulate), arguments(op) {}

  /// Null leaves an option out.
  void set_tensor(std::size_t parameter, const DLTensor* given);

  OpArguments arguments;
};

}  // namespace lanewise::inline LANEWISE_ABI::api
