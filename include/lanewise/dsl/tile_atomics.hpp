#pragma once

// Atomic updates of global memory from whole tiles. They return nothing, so they can use vectors.

#include <lanewise/dsl/copy_global.hpp>

#include <cstddef>
#include <span>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {
namespace detail {

/// Of consecutive elements, aligned to their whole size.
inline void reduce_vector(ir::AtomicOperation operation, const Pointer& to,
                          std::span<const Value> elements, const Value& mask,
                          atomic::Options options) {
  const DType type = to.dtype();
  require_atomic(operation, type);
  require_scope(options.scope);
  if (options.order != MemoryOrder::relaxed && options.order != MemoryOrder::release)
    trace_error("an atomic on a tile returns nothing, so it is relaxed or release");
  const bool adds = operation == ir::AtomicOperation::add;
  const bool is_recent = at().module.target != Target::sm_80;
  const bool has_instruction = elements.size() > 1
                                   ? is_recent && (is_half(type) || (type == f32 && adds))
                                   : !is_float(type) || (adds && (is_recent || type != bf16));
  if (has_instruction) {
    std::vector<Value> operands{mask};
    for (const Value& element : elements) operands.push_back(element);
    emit_access(Opcode::reduce, to, operands, {operation, options.order, options.scope}, {});
  } else if (elements.size() == 1) {
    when(mask, [&] { by_compare_exchange(operation, to, elements[0], options); });
  } else {
    for (std::size_t i = 0; i < elements.size(); ++i) {
      const Value address = to.address() + static_cast<int>(i) * byte_width(type);
      reduce_vector(operation, {ir::Space::global, type, address}, elements.subspan(i, 1), mask,
                    options);
    }
  }
}

inline void reduce_tile(ir::AtomicOperation operation, const GlobalTensor& to, const Tile& tile,
                        const TileOperand& mask, atomic::Options options, CallSite site) {
  at(site);
  write_tile(to, tile, mask,
             [&](const Pointer& pointer, std::span<const Value> run, const Value& writes) {
               reduce_vector(operation, pointer, run, writes, options);
             });
}

}  // namespace detail

/// Each updates the elements that are inside the tensor, one atomic at a time in no order.
namespace atomic {

// clang-format off
inline void add(const GlobalTensor& to, const Tile& tile, Options options = {}, CallSite site = {}) { detail::reduce_tile(detail::ir::AtomicOperation::add, to, tile, true, options, site); }
inline void min(const GlobalTensor& to, const Tile& tile, Options options = {}, CallSite site = {}) { detail::reduce_tile(detail::ir::AtomicOperation::min, to, tile, true, options, site); }
inline void max(const GlobalTensor& to, const Tile& tile, Options options = {}, CallSite site = {}) { detail::reduce_tile(detail::ir::AtomicOperation::max, to, tile, true, options, site); }
// clang-format on

}  // namespace atomic
}  // namespace lanewise::inline LANEWISE_ABI
