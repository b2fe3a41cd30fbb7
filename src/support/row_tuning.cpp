#include "support/row_tuning.hpp"

#include "support/tensor_cores.hpp"

#include <lanewise/layout/int_tuple.hpp>

#include <algorithm>
#include <array>
#include <bit>

namespace lanewise::inline LANEWISE_ABI {
namespace support {
namespace {

/// By increasing capacity. The first that holds a row is used.
constexpr auto row_tunings = std::to_array<RowTuning>({
    {1, 8, 1},
    {2, 8, 1},
    {4, 8, 1},
    {8, 8, 1},
    {8, 16, 1},
    {16, 16, 1},
    {32, 16, 1},
    {32, 24, 1},
    {32, 32, 1},
    {64, 24, 1},
    {64, 32, 1},
    {128, 24, 1},
    {128, 32, 1},
    {128, 48, 1},
    {256, 32, 1},
    {256, 48, 1},
    {256, 64, 1},
    {128, 48, 4},
    {128, 32, 8},
    {128, 64, 6, true},
    {128, 64, 8, true},
    {128, 64, 8},
    {128, 96, 8, true},
    {512, 64, 4, true},
    {256, 64, 8},
    {256, 96, 8, true},
    {512, 64, 8, true},
    {256, 96, 16, true},
    {256, 128, 16, true},
    {512, 128, 16, true},
});

}  // namespace

RowRoom::RowRoom(Target of)
    : target(of),
      cluster_blocks(max_cluster_blocks(of)),
      shared_bytes(kit::shared_bytes_for_tiles(of)) {}

RowRoom::RowRoom(const Device& device) : RowRoom(device.target()) {
  cluster_blocks = device.limits().cluster_blocks;
  shared_bytes -= std::max(0, portable_shared_bytes(target) - device.limits().shared_bytes);
}

bool is_allowed(const RowTuning& tuning, const RowRoom& room, int element_bytes) {
  const int step = tuning.shared ? 32 : 8;
  return tuning.threads >= (tuning.cluster > 1 || tuning.shared ? 128 : 1) &&
         tuning.threads <= 1024 && std::has_single_bit(static_cast<unsigned>(tuning.threads)) &&
         tuning.values >= step && tuning.values <= 16 * step && tuning.values % step == 0 &&
         tuning.cluster >= 1 && tuning.cluster <= room.cluster_blocks &&
         (!tuning.shared ||
          std::int64_t{tuning.threads} * tuning.values * element_bytes <= room.shared_bytes);
}

std::vector<RowTuning> default_row_tunings(const RowRoom& room, int element_bytes) {
  std::vector<RowTuning> allowed(row_tunings.begin(), row_tunings.end());
  std::erase_if(allowed, [&](const RowTuning& t) { return !is_allowed(t, room, element_bytes); });
  return allowed;
}

RowTuning choose_row_tuning(const RowRoom& room, int element_bytes, std::int64_t width,
                            bool vectors) {
  // Shared memory holds no more f32 elements than registers do, so for those it comes last.
  for (const bool any : {element_bytes == 2, true}) {
    for (const RowTuning& tuning : row_tunings) {
      if (capacity(tuning) >= width && (!tuning.shared || (vectors && any)) &&
          is_allowed(tuning, room, element_bytes))
        return tuning;
    }
  }
  return two_pass_tuning;
}

std::vector<RowTuning> candidate_row_tunings(const RowRoom& room, int element_bytes,
                                             std::int64_t width, bool vectors) {
  std::vector<RowTuning> candidates{choose_row_tuning(room, element_bytes, width, vectors)};
  for (const bool shared : {false, true}) {
    const int step = shared ? 32 : 8;
    for (int cluster = 1; cluster <= 16; cluster *= 2) {
      for (int threads = 1; threads <= 512; threads *= 2) {
        const std::int64_t steps = ceil_div(width, std::int64_t{threads} * cluster * step);
        if (steps > 16 || (steps < 2 && threads > 1) || (shared && !vectors)) continue;
        const RowTuning tuning{threads, static_cast<int>(steps) * step, cluster, shared};
        if (is_allowed(tuning, room, element_bytes) && tuning != candidates[0])
          candidates.push_back(tuning);
      }
    }
  }
  if (width > capacity(two_pass_tuning) && candidates[0] != two_pass_tuning)
    candidates.push_back(two_pass_tuning);
  return candidates;
}

void check_row_tuning(const Checks& checks, const RowTuning& tuning, const RowRoom& room,
                      int element_bytes) {
  if (!is_allowed(tuning, room, element_bytes)) {
    checks.refuse(
        "the tuning '{}' is outside what SoftmaxTuning allows for {}-byte elements on {} with "
        "clusters of up to {}; "
        "RowTuning is the same type",
        to_string(tuning), element_bytes, to_string(room.target), room.cluster_blocks);
  }
}

}  // namespace support

std::string to_string(const RowTuning& tuning) { return support::tuning_text(tuning); }

}  // namespace lanewise::inline LANEWISE_ABI
