// Copies the matrices that TMA cannot read into aligned rows, all in one launch. Each thread
// gathers one vector of a copy, so short rows keep as many threads busy as long ones.

#include "gemm/config.hpp"

#include <lanewise/dsl.hpp>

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
