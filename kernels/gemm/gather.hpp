#pragma once

// Moving whole rows, where a product cannot do that as it loads.

#include <lanewise/runtime/device.hpp>
#include <lanewise/runtime/tensor_view.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

/// Row i of `to` is row `rows[i]` of `from`, or zeros.
void gather_rows(const TensorView& from, const TensorView& rows, const TensorView& to,
                 const Stream& stream);
/// Its transpose: adds row i of `from` to row `rows[i]` of `to`, in no fixed order.
void add_to_rows(const TensorView& from, const TensorView& rows, const TensorView& to,
                 const Stream& stream);
/// Zeros for the rows that these offsets give to no group.
void clear_spare_rows(const TensorView& matrix, const TensorView& offsets, const Stream& stream);

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
