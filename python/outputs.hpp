#pragma once

// Making a call's output, in the library and on the device of one of its inputs.

#include "borrowed.hpp"
#include "torch.hpp"

#include <lanewise/runtime/tensor_view.hpp>

#include <algorithm>

namespace lanewise::python {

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
