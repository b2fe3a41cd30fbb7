#include "sim/check/checks.hpp"
#include "sim/fragment.hpp"
#include "sim/step.hpp"

#include <cstring>

namespace lanewise::inline LANEWISE_ABI::detail::sim {
namespace {

void require_full_warp(const Step& step) {
  if (step.lanes() != ~Mask{0}) step.fault(0, "this instruction needs a warp of 32 threads");
}

/// Calls `move(register, lane, half, element's bytes)`. Lane 8i + r names row r of matrix i.
template <class Move>
void for_each_matrix_element(const Step& step, std::size_t matrices, const Move& move) {
  require_full_warp(step);
  const bool transposed = step.op().attribute<bool>(0);
  const AccessMode mode =
      step.op().opcode == Opcode::store_matrix ? AccessMode::write : AccessMode::read;
  const EventPtr event = check::begin(step);
  for (unsigned source = 0; source < 8 * matrices; ++source) {
    std::byte* row =
        check::access(step, event, source, mode, ir::Space::shared, step.in(0)[source], 16);
    for (unsigned column = 0; column < 8; ++column) {
      const unsigned major = transposed ? column : source % 8;
      const unsigned minor = transposed ? source % 8 : column;
      move(source / 8, 4 * major + minor / 2, minor % 2, row + std::size_t{2} * column);
    }
  }
}

void load_matrix(Step& step) {
  for (std::size_t i = 0; i < step.out_count(); ++i) step.out(i).fill(0);
  for_each_matrix_element(step, step.out_count(),
                          [&](unsigned i, unsigned lane, unsigned half, std::byte* at) {
                            Bits element = 0;
                            std::memcpy(&element, at, 2);
                            step.out(i)[lane] |= element << (16 * half);
                          });
}

void store_matrix(Step& step) {
  for_each_matrix_element(step, step.in_count() - 1,
                          [&](unsigned i, unsigned lane, unsigned half, std::byte* at) {
                            const Bits element = step.in(1 + i)[lane] >> (16 * half);
                            std::memcpy(at, &element, 2);
                          });
}

void mma_sync(Step& step) {
  require_full_warp(step);
  const Matrix a = read_fragment(step, 0, step.op().attribute<DType>(0), 16);
  const Matrix b = read_fragment(step, 4, step.op().attribute<DType>(1), 8);
  const DotProduct dot(a, b);
  for (std::size_t i = 0; i < 4; ++i) {
    step.for_each_lane([&, &out = step.out(i), &before = step.in(6 + i)](unsigned lane) {
      out[lane] = accumulated(before[lane], dot, i, lane);
    });
  }
}

}  // namespace

void simulate_mma(HandlerTable& table) {
  table[Opcode::load_matrix] = load_matrix;
  table[Opcode::store_matrix] = store_matrix;
  table[Opcode::mma_sync] = mma_sync;
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
