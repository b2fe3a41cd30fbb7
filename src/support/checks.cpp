#include "support/checks.hpp"

#include <algorithm>
#include <cstdlib>

namespace lanewise::inline LANEWISE_ABI::support {
namespace {

/// Distances here count half bytes, as the narrowest elements do.
int width_of(const TensorView& view) { return static_cast<int>(bytes_of(view.dtype(), 2)); }

/// What a view's axes with strides below `pitch` span.
std::int64_t span_below(const TensorView& view, std::int64_t pitch, int skipped_axis = -1) {
  const int element = width_of(view);
  std::int64_t span = element;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.extent(axis) == 1 || axis == skipped_axis) continue;
    const std::int64_t step = std::abs(view.stride(axis)) * element;
    if (step < pitch) span += (view.extent(axis) - 1) * step;
  }
  return span;
}

/// True unless each axis steps over all the axes with smaller strides.
bool may_repeat_elements(const TensorView& view) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.extent(axis) == 1) continue;
    const std::int64_t step = std::abs(view.stride(axis)) * width_of(view);
    if (step < span_below(view, step + 1, axis)) return true;
  }
  return false;
}

bool repeats_every(const TensorView& view, std::int64_t pitch) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.extent(axis) == 1) continue;
    const std::int64_t step = std::abs(view.stride(axis)) * width_of(view);
    if (step >= pitch && step % pitch != 0) return false;
  }
  return true;
}

}  // namespace

bool may_overlap(const TensorView& a, const TensorView& b) {
  const TensorView::AddressRange first = a.addresses();
  const TensorView::AddressRange second = b.addresses();
  if (b.size() == 0 || first.end <= second.begin || second.end <= first.begin) return false;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.extent(axis) == 1) continue;
    const std::int64_t pitch = std::abs(a.stride(axis)) * width_of(a);
    if (pitch == 0 || !repeats_every(a, pitch) || !repeats_every(b, pitch)) continue;
    const std::int64_t gap =
        (2 * static_cast<std::int64_t>(second.begin - first.begin) % pitch + pitch) % pitch;
    if (span_below(a, pitch) <= gap && gap + span_below(b, pitch) <= pitch) return false;
  }
  return true;
}

void Checks::rank(Named tensor, int rank, std::string_view axes) const {
  if (tensor.view.rank() != rank) {
    refuse("'{}' has shape {} but must have {} axes, {}", tensor.name,
           to_string(tensor.view.shape()), rank, axes);
  }
}

void Checks::shape(Named tensor, const Dims& shape, std::string_view axes) const {
  if (tensor.view.shape() != shape) {
    refuse("'{}' has shape {} but must be {} = {}", tensor.name, to_string(tensor.view.shape()),
           axes, to_string(shape));
  }
}

void Checks::half_type(DType dtype) const {
  if (!is_half(dtype)) refuse("the tensors are {} but must be f16 or bf16", to_string(dtype));
}

void Checks::float_type(Named tensor) const {
  if (!is_half(tensor.view.dtype()) && tensor.view.dtype() != f32) {
    refuse("'{}' is {} but must be f32, f16 or bf16", tensor.name, to_string(tensor.view.dtype()));
  }
}

void Checks::same_type(Named tensor, Named other) const {
  if (tensor.view.dtype() != other.view.dtype()) {
    refuse("'{}' is {} but '{}' is {}; they must have one type", tensor.name,
           to_string(tensor.view.dtype()), other.name, to_string(other.view.dtype()));
  }
}

void Checks::broadcasts(Named tensor, Named to) const {
  if (!can_broadcast(tensor.view.shape(), to.view.shape())) {
    refuse("'{}' has shape {}, which does not broadcast to the {} of '{}'", tensor.name,
           to_string(tensor.view.shape()), to_string(to.view.shape()), to.name);
  }
}

void Checks::writable(Named output) const {
  if (output.view.size() > 0 && may_repeat_elements(output.view)) {
    refuse("'{}' ({}) overlaps itself; an output needs an address for each element", output.name,
           to_string(output.view));
  }
}

void Checks::apart(Named output, Named input) const {
  if (output.view.size() > 0 && may_overlap(output.view, input.view)) {
    refuse("'{}' overlaps '{}'; give it its own memory", output.name, input.name);
  }
}

void Checks::same_or_apart(Named output, Named input) const {
  bool same = output.view.data() == input.view.data() &&
              output.view.shape() == input.view.shape() &&
              width_of(output.view) == width_of(input.view);
  for (int axis = 0; same && axis < output.view.rank(); ++axis)
    same = output.view.extent(axis) == 1 || output.view.stride(axis) == input.view.stride(axis);
  if (!same) apart(output, input);
}

void Checks::floats(std::initializer_list<MaybeNamed> tensors, const Dims& shape,
                    std::string_view axes) const {
  for (const auto [name, view] : tensors) {
    if (view == nullptr) continue;
    float_type({name, *view});
    this->shape({name, *view}, shape, axes);
  }
}

void Checks::gradient(MaybeNamed gradient, MaybeNamed of) const {
  if (gradient.view == nullptr) return;
  if (of.view == nullptr) refuse("'{}' is given, but '{}' is not", gradient.name, of.name);
  floats({gradient}, of.view->shape(), fmt::format("the shape of '{}'", of.name));
}

void Checks::product_gradient(MaybeNamed gradient, Named of) const {
  this->gradient(gradient, {of.name, of.view});
  if (gradient.view != nullptr && gradient.view->dtype() != f32)
    same_type({gradient.name, *gradient.view}, of);
}

void Checks::outputs(std::initializer_list<MaybeNamed> outputs,
                     std::initializer_list<MaybeNamed> inputs,
                     std::initializer_list<MaybeNamed> replaceable) const {
  for (const MaybeNamed& each : outputs) {
    if (each.view == nullptr) continue;
    const Named output{each.name, *each.view};
    const auto check = [&](std::span<const MaybeNamed> others, auto rule) {
      for (const auto [name, view] : others) {
        if (view != nullptr) (this->*rule)(output, {name, *view});
      }
    };
    writable(output);
    check({outputs.begin(), &each}, &Checks::apart);
    check(inputs, &Checks::apart);
    check(replaceable, &Checks::same_or_apart);
  }
}

bool can_broadcast(const Dims& from, const Dims& to) {
  return from.size() <= to.size() &&
         std::equal(from.begin(), from.end(), to.end() - from.size(),
                    [](std::int64_t own, std::int64_t other) { return own == 1 || own == other; });
}

TensorView padded_to(TensorView view, std::size_t rank) {
  while (std::cmp_less(view.rank(), rank)) view = view.unsqueeze(0);
  return view;
}

TensorView broadcast(const TensorView& view, const Dims& shape) {
  Dims strides = shape;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const int own = axis - (shape.size() - view.rank());
    strides[axis] = own >= 0 && view.shape()[own] == shape[axis] ? view.strides()[own] : 0;
  }
  return {view.data(), view.dtype(), shape, strides};
}

}  // namespace lanewise::inline LANEWISE_ABI::support
