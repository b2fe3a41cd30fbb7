#pragma once

#include "api/op.hpp"

#include <lanewise/runtime/buffer.hpp>

#include <functional>
#include <map>

namespace lanewise::inline LANEWISE_ABI::api {

/// One of an op's examples, with memory for its tensors.
struct PlacedCall {
  using MakeInput = std::function<DeviceTensor(DType dtype, std::int64_t elements)>;

  /// Outputs are uninitialised, and so are inputs with no `make_input`.
  PlacedCall(OpArguments example, const Device& device, const MakeInput& make_input = {})
      : arguments(std::move(example)) {
    for (std::size_t i = 0; i < arguments.op().parameters.size(); ++i) {
      auto* view = std::get_if<TensorView>(&arguments[i]);
      if (view == nullptr) continue;
      const bool is_made = make_input && arguments.op().parameters[i].kind == ParameterKind::input;
      const DeviceTensor elements = is_made ? make_input(view->dtype(), view->size())
                                            : DeviceTensor(device, view->dtype(), {view->size()});
      memory.emplace(i, elements);
      *view = {elements.data(), view->dtype(), view->shape(), view->strides()};
    }
  }

  /// The parameter whose memory a view starts at, if there is one.
  [[nodiscard]] std::optional<std::size_t> owner_of(const TensorView& view) const {
    for (const auto& [parameter, elements] : memory) {
      if (elements.data() == view.data()) return parameter;
    }
    return std::nullopt;
  }

  /// In row-major order, for any view of a whole tensor of the call.
  [[nodiscard]] Numbers read(const TensorView& view) const {
    return elements_of(view, memory.at(owner_of(view).value()).read());
  }

  /// `stored` starts where the view does.
  static Numbers elements_of(const TensorView& view, const Numbers& stored) {
    Numbers ordered;
    for (std::int64_t i = 0; i < view.size(); ++i) {
      std::int64_t offset = 0;
      std::int64_t rest = i;
      for (int axis = view.rank() - 1; axis >= 0; rest /= view.extent(axis--))
        offset += rest % view.extent(axis) * view.stride(axis);
      ordered.push_back(stored.at(static_cast<std::size_t>(offset)));
    }
    return ordered;
  }

  OpArguments arguments;
  /// By parameter, each with one axis.
  std::map<std::size_t, DeviceTensor> memory;
};

}  // namespace lanewise::inline LANEWISE_ABI::api
