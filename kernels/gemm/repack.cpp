// Copies the matrices that TMA cannot read into aligned rows, all in one launch. Each thread
// gathers one vector of a copy, so short rows keep as many threads busy as long ones.

#include "gemm/config.hpp"

#include <lanewise/dsl.hpp>
#include <lanewise/levels.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {
namespace {

constexpr int vector = 8;

void repack(const GlobalTensor& from, const GlobalTensor& to, const Value& block) {
  const Value index = (block * repack_threads + thread::index()).to(u32);
  const Value across = (to.extent(2) / vector).to(u32);
  const Value rows = to.extent(1).to(u32);
  const Value line = index / across;
  const Value batch = line / rows;
  const auto own = [&](const GlobalTensor& matrices) {
    return matrices[batch.to(i32)][(line - batch * rows).to(i32)].window(
        {vector}, {(index - line * across).to(i32) * vector});
  };
  store(own(to), load(own(from), TileLayout::coalesced({vector}, 1, vector)));
}

}  // namespace

const BlockKernel& transposing_copy() {
  static const BlockKernel kernel(
      "gemm_transpose", [](const GlobalTensor& from, const GlobalTensor& to) {
        const Shape shape{transposed_tile[0], transposed_tile[1]};
        const Value down = ceil_div(to.extent(1), shape[0]);
        const Value across = ceil_div(to.extent(2), shape[1]);
        const Value batch = block::index() / across / down;
        const Coordinate which{block::index() / across % down, block::index() % across};
        store(to[batch].tile(shape, which), load(from[batch].tile(shape, which)));
      });
  return kernel;
}

Kernel repack_kernel(const Target& target) {
  return trace("gemm_repack", {.target = target, .threads = repack_threads}, [&](Arguments& args) {
    grid::wait_for_previous();
    grid::allow_next();
    Value block = block::index();
    for (const std::string name : {"a", "b", "b2"}) {
      const GlobalTensor from = args.tensor(name, u16, 3, {.contiguous_axis = std::nullopt});
      const GlobalTensor to = args.tensor(name + "_packed", u16, 3, {.vector = vector});
      const Value blocks = args.scalar(name + "_blocks", i32);
      when((block >= 0) & (block < blocks), [&] { repack(from, to, block); });
      block -= blocks;
    }
  });
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
