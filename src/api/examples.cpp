#include "api/examples.hpp"

#include "api/placed_call.hpp"
#include "api/registry.hpp"

#include <numeric>

namespace lanewise::inline LANEWISE_ABI::api {

std::vector<OpArguments> plain_call(const Op& op, Target /*target*/, DType dtype,
                                    const Sizes& sizes) {
  return {op.example(dtype, sizes)};
}

std::vector<SampleGroup> plain_samples(const Op& op, Target /*target*/, bool /*small*/) {
  Sizes sizes;
  for (const Size& size : op.examples.sizes) sizes[size.name] = size.specialises ? 24 : 10;
  return {{std::string(op.name), {{op.example(bf16, sizes), {}, 2 * bf16_tolerance}}}};
}

std::vector<Numbers> gradients_of(const std::function<Numbers(const ReadTensor&)>& forward,
                                  const Numbers& seed, const OpArguments& backward,
                                  const ReadTensor& read) {
  // By address. Every input of a sample is row-major, though a reference may read its transpose.
  std::map<const void*, Numbers> stored;
  const Op& op = backward.op();
  for (std::size_t i = 0; i < op.parameters.size(); ++i) {
    const auto* view = std::get_if<TensorView>(&backward[i]);
    if (view != nullptr && op.parameters[i].kind == ParameterKind::input)
      stored[view->data()] = read(*view);
  }
  const ReadTensor read_stored = [&](const TensorView& view) {
    return PlacedCall::elements_of(view, stored.at(view.data()));
  };
  std::vector<Numbers> gradients;
  for (std::size_t i = 0; i < op.parameters.size(); ++i) {
    const Parameter& row = op.parameters[i];
    if (row.axes != same_axes || !std::holds_alternative<TensorView>(backward[i])) continue;
    Numbers& gradient = gradients.emplace_back();
    for (double& x : stored.at(backward.tensor(row.like).data())) {
      const auto at = [&](double moved) {
        std::swap(x, moved);
        const Numbers y = forward(read_stored);
        x = moved;
        return std::inner_product(y.begin(), y.end(), seed.begin(), 0.0);
      };
      constexpr double step = 1e-5;
      gradient.push_back((at(x + step) - at(x - step)) / (2 * step));
    }
  }
  return gradients;
}

std::vector<Numbers> gradients_by_differences(const OpArguments& backward, const ReadTensor& read) {
  const std::string_view name = backward.op().name;
  const Op& op = library_op(name.substr(0, name.rfind('_')));
  OpArguments forward(op);
  for (const Parameter& row : op.parameters) {
    if (backward.op().find(row.name)) forward[row.name] = backward.at(row.name);
    if (row.is_result()) forward[row.name] = backward.tensor("d_out");
  }
  return gradients_of(
      [&](const ReadTensor& moved) { return op.examples.reference(forward, moved)[0]; },
      read(backward.tensor("d_out")), backward, read);
}

}  // namespace lanewise::inline LANEWISE_ABI::api
