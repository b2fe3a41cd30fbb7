#pragma once

#include <lanewise/detail/text.hpp>

#include <cstdint>
#include <stdexcept>
#include <string>

namespace lanewise::inline LANEWISE_ABI {

enum class ErrorKind : std::uint8_t {
  argument,  ///< A host call was given something it cannot take. Nothing was launched.
  layout,    ///< A layout operation has no result for these operands.
  trace,     ///< The kernel's source breaks a rule of the language.
  compile,   ///< A compiler is missing, failed, or gave up on a fast path.
  device,    ///< The driver or the GPU is missing, unsupported, or reported a failure.
  fault,     ///< A kernel did something illegal on the simulator, or overran its wait limit.
  internal,  ///< A bug in Lanewise.
};

/// The one exception type that Lanewise throws.
class LANEWISE_API Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  [[nodiscard]] ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

namespace detail {

template <class... Pieces>
[[noreturn, gnu::cold]] void fail(ErrorKind kind, const Pieces&... pieces) {
  throw Error(kind, text(pieces...));
}

}  // namespace detail
}  // namespace lanewise::inline LANEWISE_ABI
