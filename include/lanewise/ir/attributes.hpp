#pragma once

// The enumerations that op attributes hold. Their names are the PTX spellings.

#include <lanewise/dtype.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace lanewise::inline LANEWISE_ABI {

/// Which threads a fence, an atomic or a barrier orders memory for.
enum class Scope : std::uint8_t { block, cluster, device, system };

enum class MemoryOrder : std::uint8_t { relaxed, acquire, release, acq_rel };

namespace detail::ir {

enum class Space : std::uint8_t { global, shared, cluster };
enum class ShuffleMode : std::uint8_t { index, butterfly, up, down };

/// How a warp's registers lie in tensor memory: a row for each lane, or as mma.sync's results do.
enum class TmemShape : std::uint8_t { rows, fragments };

enum class AtomicOperation : std::uint8_t {
  load,
  store,
  add,
  min,
  max,
  bit_and,
  bit_or,
  bit_xor,
  exchange,
  compare_exchange,
};

enum class Special : std::uint8_t {
  thread,
  block_x,
  block_y,
  block_z,
  grid_x,
  grid_y,
  grid_z,
  cluster_rank,
};

/// An attribute is an integer or one of the enumerations.
struct Attribute {
  template <class T>
  Attribute(T from) : value(static_cast<std::int64_t>(from)) {}
  std::int64_t value;
};

inline std::string attribute_text(std::string_view name, std::int64_t value) {
  const auto index = static_cast<std::size_t>(value);
  if (name.ends_with("type")) return to_string(static_cast<DType>(value));
  if (name == "space") return std::array{"global", "shared::cta", "shared::cluster"}.at(index);
  if (name == "scope") return std::array{"cta", "cluster", "gpu", "sys"}.at(index);
  if (name == "order") return std::array{"relaxed", "acquire", "release", "acq_rel"}.at(index);
  if (name == "shape") return std::array{"32x32b", "16x256b"}.at(index);
  if (name == "mode") return std::array{"idx", "bfly", "up", "down"}.at(index);
  if (name == "operation") {
    return std::array{"ld", "st", "add", "min", "max", "and", "or", "xor", "exch", "cas"}.at(index);
  }
  if (name == "register") {
    return std::array{"tid.x",    "ctaid.x",  "ctaid.y",  "ctaid.z",
                      "nctaid.x", "nctaid.y", "nctaid.z", "cluster_ctarank"}
        .at(index);
  }
  return std::to_string(value);
}

}  // namespace detail::ir
}  // namespace lanewise::inline LANEWISE_ABI
