#pragma once

// Refusing a call before anything is launched.

#include <lanewise/error.hpp>
#include <lanewise/runtime/tensor_view.hpp>
#include <lanewise/target.hpp>

#include <fmt/core.h>

#include <functional>
#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

namespace lanewise {
class Kernel;
}

namespace lanewise::kernels {

using Variants = std::vector<std::function<Kernel()>>;

struct Named {
  std::string_view name;
  const TensorView& view;
};

class Checks {
 public:
  explicit Checks(std::string_view op) : op_(op) {}

  template <class... Values>
  [[noreturn]] void refuse(fmt::format_string<Values...> rule, Values&&... values) const {
    throw Error(ErrorKind::argument,
                fmt::format("{}: {}", op_, fmt::format(rule, std::forward<Values>(values)...)));
  }

  void rank(Named tensor, int rank, std::string_view axes) const;
  void shape(Named tensor, const Dims& shape, std::string_view axes) const;
  void half_type(DType dtype) const;
  void hopper(Target target) const;
  /// Every input has the output's type, and no element of the output is any other element.
  void operands(Named output, std::initializer_list<Named> inputs) const;

 private:
  std::string_view op_;
};

}  // namespace lanewise::kernels
