#pragma once

// Choosing how a row is spread over threads. `element_bytes` is what each of its elements takes
// while it waits on the chip.

#include "support/tuning_text.hpp"

#include <lanewise/runtime/device.hpp>
#include <lanewise/runtime/row_tuning.hpp>

#include <cstdint>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::support {

/// Where rows are to run: on a device, or on the largest of a target's.
struct RowRoom {
  RowRoom(Target of);
  RowRoom(const Device& device);

  Target target;
  int cluster_blocks;
  /// For a row's elements.
  std::int64_t shared_bytes;
};

inline std::int64_t capacity(const RowTuning& tuning) {
  return std::int64_t{tuning.threads} * tuning.values * tuning.cluster;
}

/// What both passes over a row that no cluster holds use.
inline constexpr RowTuning two_pass_tuning{.threads = 256, .values = 32, .cluster = 1};

/// Every tuning that `choose_row_tuning` can give, by increasing capacity.
std::vector<RowTuning> default_row_tunings(const RowRoom& room, int element_bytes);
/// Without `vectors`, the row cannot be copied to shared memory.
RowTuning choose_row_tuning(const RowRoom& room, int element_bytes, std::int64_t width,
                            bool vectors);
/// Those worth timing, the library's own choice first.
std::vector<RowTuning> candidate_row_tunings(const RowRoom& room, int element_bytes,
                                             std::int64_t width, bool vectors);

bool is_allowed(const RowTuning& tuning, const RowRoom& room, int element_bytes);
void check_row_tuning(const Checks& checks, const RowTuning& tuning, const RowRoom& room,
                      int element_bytes);

inline void list_fields(TuningFields& fields, RowTuning& tuning) {
  fields.number("threads=", tuning.threads);
  fields.number(" values=", tuning.values);
  fields.number(" cluster=", tuning.cluster);
  fields.flag(" shared", tuning.shared);
}

}  // namespace lanewise::inline LANEWISE_ABI::support
