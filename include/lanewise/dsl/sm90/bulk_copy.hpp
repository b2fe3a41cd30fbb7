#pragma once

// TMA without a tensor map: one thread copies a run of elements whose length only the device knows.
// Both ends and the length are multiples of 16 bytes. Only the simulator checks the tensor's edges.

#include <lanewise/dsl/copy_global.hpp>
#include <lanewise/dsl/sm90/mbarrier.hpp>

#include <vector>

namespace lanewise::inline LANEWISE_ABI {
namespace detail {

/// The shared address, the global one, and the bytes.
inline std::vector<Value> bulk_operands(const SharedTensor& shared, const GlobalTensor& global,
                                        const Operand& count) {
  at(count.site());
  require_same_type(global.dtype(), shared.dtype());
  view_of(shared).require_local("a bulk copy");
  if (shared.rank() != 1 || global.rank() != 1 || known(global.stride(0)) != 1 ||
      shared.layout().swizzle.bits() != 0 ||
      coalesce(shared.layout().layout) != Layout(shared.shape()[0], 1)) {
    trace_error("a bulk copy needs one contiguous axis on each side, with no swizzle");
  }
  const Value elements = as_index(count, i32);
  if (const auto fixed = known(elements);
      fixed &&
      (*fixed < 0 || *fixed > shared.shape()[0] || *fixed % elements_in(shared.dtype(), 16) != 0)) {
    trace_error("a bulk copy takes a multiple of 16 bytes within its ", shared.shape()[0],
                " shared elements, not ", *fixed, " elements");
  }
  return {shared(0).address(), global(0).address(),
          offset_in_bytes(elements.to(u32), shared.dtype())};
}

}  // namespace detail

namespace tma {

/// Starts copying `count` elements from the view's origin. Their bytes count on `barrier`.
inline void bulk_load(const SharedTensor& to, const GlobalTensor& from, const Operand& count,
                      const MBarrier& barrier) {
  std::vector<Value> operands = detail::bulk_operands(to, from, count);
  operands.push_back(local_address_of(barrier, "tma::bulk_load"));
  detail::emit(detail::Opcode::bulk_load, operands);
}

/// Joins the open group of `tma::store`s.
inline void bulk_store(const GlobalTensor& to, const SharedTensor& from, const Operand& count) {
  detail::emit(detail::Opcode::bulk_store, detail::bulk_operands(from, to, count));
}

}  // namespace tma
}  // namespace lanewise::inline LANEWISE_ABI
