#pragma once

#include "runtime/driver.hpp"
#include "sim/launch.hpp"

namespace lanewise::inline LANEWISE_ABI::detail {

/// The descriptor that TMA reads. Each thread remembers its recent ones, since encoding one takes
/// a tenth as long as a launch.
void encode_tensor_map(const Driver& driver, const sim::BoundTensorMap& tensor,
                       CUtensorMap& encoded);

struct TensorMapType {
  CUtensorMapDataType code;
  /// What follows CU_TENSOR_MAP_DATA_TYPE_.
  const char* name;
};

TensorMapType tensor_map_type(const ir::TensorMap& map, DType type);

}  // namespace lanewise::inline LANEWISE_ABI::detail
