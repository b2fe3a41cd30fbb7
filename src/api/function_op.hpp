#pragma once

// An Op made from its public C++ function, for one that has no tuning and no workspace.

#include "api/typed_op.hpp"

#include <tuple>

namespace lanewise::inline LANEWISE_ABI::api {

template <auto Function>
struct FunctionCall;

/// The function takes the required tensors, the stream and the options.
template <class... Parameters, void (*Function)(Parameters...)>
struct FunctionCall<Function> {
  static constexpr std::size_t tensors = sizeof...(Parameters) - 2;
  using Options = std::decay_t<std::tuple_element_t<tensors + 1, std::tuple<Parameters...>>>;
  struct Plan {
    std::size_t workspace_bytes = 0;
  };

  /// With the device in the stream's place.
  explicit FunctionCall(const auto&... given)
      : run([all = std::tie(given...)](const Stream& stream) {
          [&]<std::size_t... I>(std::index_sequence<I...>) {
            Function(std::get<I>(all)..., stream, std::get<tensors + 1>(all));
          }(std::make_index_sequence<tensors>());
        }) {}

  static Plan plan() { return {}; }

  std::function<void(const Stream&)> run;
};

template <auto Function>
using FunctionOp = TypedOp<FunctionCall<Function>, typename FunctionCall<Function>::Options,
                           FunctionCall<Function>::tensors>;

}  // namespace lanewise::inline LANEWISE_ABI::api
