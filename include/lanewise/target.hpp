#pragma once

#include <lanewise/error.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace lanewise::inline LANEWISE_ABI {

/// A GPU instruction set. `sm_80` code also runs on later 8.x GPUs.
enum class Target : std::uint8_t { sm_80, sm_90a, sm_100a, sm_103a, sm_120 };

namespace detail {

struct TargetRow {
  std::string_view name;
  int shared_kib_per_block;
  int cluster_blocks;
};

inline constexpr std::array<TargetRow, 5> target_rows{{{"sm_80", 163, 1},
                                                       {"sm_90a", 227, 16},
                                                       {"sm_100a", 227, 16},
                                                       {"sm_103a", 227, 16},
                                                       {"sm_120", 99, 8}}};

}  // namespace detail

inline std::string to_string(Target target) {
  return std::string(detail::target_rows.at(static_cast<std::size_t>(target)).name);
}

inline Target parse_target(std::string_view name) {
  std::string known;
  for (std::size_t i = 0; i < detail::target_rows.size(); ++i) {
    if (detail::target_rows[i].name == name) return static_cast<Target>(i);
    known += detail::text(i == 0 ? "" : ", ", detail::target_rows[i].name);
  }
  detail::fail(ErrorKind::argument, "unknown target '", name, "'; use one of ", known);
}

/// Whether it has tensor memory and tcgen05: data-centre Blackwell.
constexpr bool has_tensor_memory(Target target) {
  return target == Target::sm_100a || target == Target::sm_103a;
}

/// The most shared memory that one block can have.
constexpr int max_shared_bytes(Target target) {
  return detail::target_rows[static_cast<std::size_t>(target)].shared_kib_per_block * 1024;
}

/// The most blocks that a cluster has on any GPU of the target.
constexpr int max_cluster_blocks(Target target) {
  return detail::target_rows[static_cast<std::size_t>(target)].cluster_blocks;
}

}  // namespace lanewise::inline LANEWISE_ABI
