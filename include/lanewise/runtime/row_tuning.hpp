#pragma once

#include <lanewise/version.hpp>

#include <string>

namespace lanewise::inline LANEWISE_ABI {

/// How a row is spread over threads. If the three numbers multiply to less than the width, it is
/// read more than once.
struct RowTuning {
  int threads;  ///< For each row, in each block: a power of two up to 1024.
  int values;   ///< For each thread: a multiple of 8 up to 128; in shared memory, of 32 up to 512.
  int cluster;  ///< Blocks for each row: 1, or up to 16 with at least 128 threads.
  /// The row waits in shared memory, not in registers. Needs at least 128 threads.
  bool shared = false;

  bool operator==(const RowTuning&) const = default;
};

LANEWISE_API std::string to_string(const RowTuning& tuning);

}  // namespace lanewise::inline LANEWISE_ABI
