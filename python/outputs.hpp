#pragma once

// Making a call's output, in the library and on the device of one of its inputs.

#include "borrowed.hpp"
#include "torch.hpp"

#include <lanewise/runtime/tensor_view.hpp>

#include <algorithm>
#include <optional>

namespace lanewise::python {

/// Of no axes if it has too many; the call then refuses the tensor itself.
inline Dims shape_of(const Borrowed& tensor) {
  const DLTensor& given = *tensor.get();
  return Dims(std::span(given.shape,
                        given.ndim <= Dims::max_rank ? static_cast<std::size_t>(given.ndim) : 0));
}

/// [M,N], after the batch axis if any matrix has one. N is the second's extent along `n_axis`.
inline Dims product_shape(std::initializer_list<const Borrowed*> matrices, int n_axis) {
  std::optional<std::int64_t> batches;
  for (const Borrowed* matrix : matrices) {
    const DLTensor& given = *matrix->get();
    if (given.ndim != 2 && given.ndim != 3) return {0, 0};
    if (given.ndim == 3 && batches.value_or(1) == 1) batches = given.shape[0];
  }
  const auto extent = [&](int which, int axis) {
    const DLTensor& given = *matrices.begin()[which]->get();
    return given.shape[given.ndim + axis];
  };
  return batches ? Dims{*batches, extent(0, -2), extent(1, n_axis)}
                 : Dims{extent(0, -2), extent(1, n_axis)};
}

inline nb::object as_tuple(const Dims& numbers) {
  const nb::object tuple = nb::steal(PyTuple_New(numbers.size()));
  for (int i = 0; i < numbers.size(); ++i)
    PyTuple_SET_ITEM(tuple.ptr(), i, nb::int_(numbers[i]).release().ptr());
  return tuple;
}

/// Row-major, or with `heads_inside` as [B,S,H,D] in PyTorch. A `dtype` of None is that of `like`.
inline nb::object empty(const Borrowed& like, const Dims& shape, nb::handle dtype = nb::none(),
                        bool heads_inside = false) {
  Dims strides = shape;
  std::int64_t step = 1;
  for (int i = shape.size() - 1; i >= 0; --i) {
    const int axis = heads_inside && (i == 1 || i == 2) ? 3 - i : i;
    strides[axis] = step;
    step *= std::max<std::int64_t>(shape[axis], 1);
  }
  if (const Torch* torch = Torch::owner_of(like.object()))
    return torch->empty(like.object(), *like.get(), as_tuple(shape), as_tuple(strides), dtype);
  return nb::module_::import_("lanewise._arrays")
      .attr("empty")(like.object(), as_tuple(shape), dtype);
}

}  // namespace lanewise::python
