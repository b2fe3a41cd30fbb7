#pragma once

#include "api/op.hpp"

#include <lanewise/runtime/buffer.hpp>

#include <functional>
#include <map>

namespace lanewise::cli {

/// One of an op's examples, with memory for its tensors.
struct PlacedCall {
  using MakeInput = std::function<DeviceTensor(DType dtype, std::int64_t elements)>;

  /// Outputs are uninitialised, and so are inputs with no `make_input`.
  PlacedCall(api::OpArguments example, const Device& device, const MakeInput& make_input = {})
      : arguments(std::move(example)) {
    for (std::size_t i = 0; i < arguments.op().parameters.size(); ++i) {
      auto* view = std::get_if<TensorView>(&arguments[i]);
      if (view == nullptr) continue;
      const bool is_made =
          make_input && arguments.op().parameters[i].kind == api::ParameterKind::input;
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
  [[nodiscard]] api::Numbers read(const TensorView& view) const {
    const api::Numbers stored = memory.at(owner_of(view).value()).read();
    api::Numbers ordered;
    for (std::int64_t i = 0; i < view.size(); ++i) {
      std::int64_t offset = 0;
      std::int64_t rest = i;
      for (int axis = view.rank() - 1; axis >= 0; rest /= view.extent(axis--))
        offset += rest % view.extent(axis) * view.stride(axis);
      ordered.push_back(stored.at(static_cast<std::size_t>(offset)));
    }
    return ordered;
  }

  api::OpArguments arguments;
  /// By parameter, each with one axis.
  std::map<std::size_t, DeviceTensor> memory;
};

}  // namespace lanewise::cli
