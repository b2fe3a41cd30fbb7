#pragma once

// A call from C or Python, whose tensors come as DLPack's and choose the device.

#include "api/op.hpp"

namespace lanewise::inline LANEWISE_ABI::api {

/// C and Python have one kind of error for all of these.
constexpr bool blames_the_caller(ErrorKind kind) {
  return kind == ErrorKind::argument || kind == ErrorKind::layout || kind == ErrorKind::trace;
}

class LANEWISE_API ForeignCall {
 public:
  /// With a target to `simulate`, it takes CPU tensors.
  ForeignCall(const Op& op, const char* simulate) : arguments(op), simulate_(simulate) {}

  /// Null leaves an option out. All must be on the device of the first.
  void set_tensor(std::size_t parameter, const DLTensor* given);
  [[nodiscard]] Device device() const;

  OpArguments arguments;

 private:
  const char* simulate_;
  std::string_view first_name_;
  int ordinal_ = 0;
};

}  // namespace lanewise::inline LANEWISE_ABI::api
