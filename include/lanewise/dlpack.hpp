#pragma once

// Needs DLPack's own header, of version 0.6 or later.

#include <lanewise/error.hpp>
#include <lanewise/runtime/tensor_view.hpp>

#include <dlpack/dlpack.h>

namespace lanewise::inline LANEWISE_ABI {

namespace detail {

/// From a view whose extents and strides count bytes.
inline TensorView split_pairs(const TensorView& pairs, DType type) {
  int along = -1;
  for (int axis = 0; axis < pairs.rank(); ++axis) {
    if (pairs.stride(axis) == 1 &&
        (along < 0 || pairs.extent(axis) > 1 || pairs.extent(along) == 1))
      along = axis;
  }
  if (along < 0)
    fail(ErrorKind::argument, "it holds pairs of ", type, ", so one axis must be contiguous");
  Dims shape = pairs.shape();
  Dims strides = pairs.strides();
  for (int axis = 0; axis < pairs.rank(); ++axis) (axis == along ? shape : strides)[axis] *= 2;
  return {pairs.data(), type, shape, strides};
}

}  // namespace detail

inline DType from_dlpack(DLDataType type) {
  // Older headers lack kDLBool. It takes a byte.
  constexpr int bool_code = 6;
  if (type.code == bool_code && type.bits == 8 && type.lanes == 1) return boolean;
  for (const detail::TypeRow& row : detail::type_table) {
    const bool is_pair = row.bits == 4 && type.lanes == 2;
    if (type.code == row.dlpack_code && type.bits == row.bits && (type.lanes == 1 || is_pair))
      return row.type;
  }
  std::string known;
  for (const detail::TypeRow& row : detail::type_table) {
    if (is_float(row.type) && row.type != tf32)
      known += detail::text(known.empty() ? "" : ", ", row.name);
  }
  // By DLDataTypeCode, of which older headers lack the later ones. The first six leave out the
  // width.
  constexpr std::array names{"int",
                             "uint",
                             "float",
                             "handle",
                             "bfloat",
                             "complex",
                             "bool",
                             "float8_e3m4",
                             "float8_e4m3",
                             "float8_e4m3b11fnuz",
                             "float8_e4m3fn",
                             "float8_e4m3fnuz",
                             "float8_e5m2",
                             "float8_e5m2fnuz",
                             "float8_e8m0fnu",
                             "float6_e2m3fn",
                             "float6_e3m2fn",
                             "float4_e2m1fn"};
  const std::string name =
      type.code < names.size() ? names.at(type.code) : detail::text("DLPack code ", int{type.code});
  detail::fail(ErrorKind::argument, "its type, ", name,
               type.code < 6 ? std::to_string(type.bits) : "",
               type.lanes == 1 ? "" : detail::text(" in ", type.lanes, " lanes"), ", is none of ",
               known, " or an integer");
}

/// A view of the same memory, on whichever device that is. Pairs of 4-bit elements, such as
/// PyTorch's float4_e2m1fn_x2, lie along the contiguous axis.
inline TensorView from_dlpack(const DLTensor& tensor) {
  if (tensor.ndim < 0 || tensor.ndim > Dims::max_rank)
    detail::fail(ErrorKind::argument, "it has ", tensor.ndim, " axes, and the most is ",
                 Dims::max_rank);
  if (tensor.ndim > 0 && tensor.shape == nullptr)
    detail::fail(ErrorKind::argument, "its shape is null");
  const auto dims = [&](const std::int64_t* values) {
    return Dims(std::span(values, static_cast<std::size_t>(tensor.ndim)));
  };
  const char* data = static_cast<const char*>(tensor.data);
  if (data != nullptr) data += tensor.byte_offset;
  const DType type = from_dlpack(tensor.dtype);
  const TensorView view = tensor.strides == nullptr
                              ? TensorView(data, type, dims(tensor.shape))
                              : TensorView(data, type, dims(tensor.shape), dims(tensor.strides));
  return tensor.dtype.lanes == 2 ? detail::split_pairs(view, type) : view;
}

}  // namespace lanewise::inline LANEWISE_ABI
