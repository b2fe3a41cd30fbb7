#pragma once

#include <lanewise/ops/gemm.hpp>

#include <vector>

namespace lanewise::test {

/// One for each way that a tile can reach memory: held, stored at once, transposed, or joined from
/// small or large parts.
inline std::vector<GemmTuning> tunings_of_each_kind(Target target) {
  using enum GemmSchedule;
  if (has_tensor_memory(target)) return {{128, 192, tensor_memory, 2}, {128, 32, tensor_memory, 1}};
  if (target != Target::sm_90a) return {{128, 128, portable, 1}, {16, 64, portable, 1}};
  return {{128, 256, cooperative, 2}, {256, 192, cooperative, 2, 1},      {64, 128, ping_pong, 1},
          {64, 64, split_k, 2},       {64, 256, cooperative, 1, 0, true}, {128, 128, split_k, 2}};
}

}  // namespace lanewise::test
