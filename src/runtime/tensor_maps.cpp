#include "runtime/tensor_maps.hpp"

#include <lanewise/detail/per_thread.hpp>
#include <lanewise/error.hpp>

#include <algorithm>
#include <array>
#include <bit>

namespace lanewise::inline LANEWISE_ABI::detail {
namespace {

void encode(const Driver& driver, const sim::BoundTensorMap& tensor, CUtensorMap& encoded) {
  encoded = {};
  if (tensor.is_empty) return;
  constexpr std::array swizzles{CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_SWIZZLE_32B,
                                CU_TENSOR_MAP_SWIZZLE_64B, CU_TENSOR_MAP_SWIZZLE_128B};
  constexpr std::array<cuuint32_t, 5> every_element{1, 1, 1, 1, 1};
  const auto log2 = [](int power) {
    return static_cast<std::size_t>(std::countr_zero(static_cast<unsigned>(power)));
  };
  std::array<cuuint32_t, 5> box{};
  std::ranges::transform(tensor.map->box, box.begin(),
                         [](std::int64_t extent) { return static_cast<cuuint32_t>(extent); });
  driver.check(
      driver.encode_tensor_map(
          &encoded, tensor_map_type(*tensor.map, tensor.type).code,
          static_cast<cuuint32_t>(tensor.map->axes.size()), std::bit_cast<void*>(tensor.address),
          tensor.extents.data(), &tensor.strides[1], box.data(), every_element.data(),
          CU_TENSOR_MAP_INTERLEAVE_NONE, swizzles.at(log2(tensor.map->swizzle_bytes / 16)),
          CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
      "encoding a tensor map");
  // Some drivers set a bit that lets TMA fault past the end of a tensor under 128 KiB. Reports
  // differ on which, so it is cleared under all.
  std::uint64_t span = tensor.extents[0] * static_cast<std::uint64_t>(byte_width(tensor.type));
  for (std::size_t i = 1; i < tensor.map->axes.size(); ++i)
    span += (tensor.extents.at(i) - 1) * tensor.strides.at(i);
  if (span < std::uint64_t{128} * 1024) encoded.opaque[1] &= ~(std::uint64_t{1} << 21);
}

/// Everything that an encoding depends on.
struct Description {
  std::uint64_t address = 0;
  CUtensorMapDataType code{};
  int swizzle_bytes = 0;
  std::array<std::int64_t, 5> box{};
  std::array<std::uint64_t, 5> extents{};
  std::array<std::uint64_t, 5> strides{};

  bool operator==(const Description&) const = default;
};

struct Remembered {
  CUtensorMap encoded;
  Description description;
};

}  // namespace

TensorMapType tensor_map_type(const ir::TensorMap& map, DType type) {
  // clang-format off
  // Only the width matters to a copy, unless it rounds.
  switch (map.reduces || (type == tf32 && !map.stores) ? type : bits_type(type)) {
    case tf32: return {CU_TENSOR_MAP_DATA_TYPE_TFLOAT32, "TFLOAT32"};
    case u8:   return {CU_TENSOR_MAP_DATA_TYPE_UINT8, "UINT8"};
    case u16:  return {CU_TENSOR_MAP_DATA_TYPE_UINT16, "UINT16"};
    case u32:  return {CU_TENSOR_MAP_DATA_TYPE_UINT32, "UINT32"};
    case u64:  return {CU_TENSOR_MAP_DATA_TYPE_UINT64, "UINT64"};
    case i32:  return {CU_TENSOR_MAP_DATA_TYPE_INT32, "INT32"};
    case i64:  return {CU_TENSOR_MAP_DATA_TYPE_INT64, "INT64"};
    case f16:  return {CU_TENSOR_MAP_DATA_TYPE_FLOAT16, "FLOAT16"};
    case bf16: return {CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, "BFLOAT16"};
    case f32:  return {CU_TENSOR_MAP_DATA_TYPE_FLOAT32, "FLOAT32"};
    default:   fail(ErrorKind::internal, "a tensor map has no type for ", type);
  }
  // clang-format on
}

void encode_tensor_map(const Driver& driver, const sim::BoundTensorMap& tensor,
                       CUtensorMap& encoded) {
  constexpr int index_bits = 9;
  auto& recent = per_thread<std::array<Remembered, 1 << index_bits>, Remembered>();
  Description description{tensor.address,
                          tensor_map_type(*tensor.map, tensor.type).code,
                          tensor.map->swizzle_bytes,
                          {},
                          tensor.extents,
                          tensor.strides};
  std::ranges::copy(tensor.map->box, description.box.begin());
  const std::uint64_t mixed =
      (tensor.address + static_cast<std::uint64_t>(description.box[1]) + tensor.extents[1]) *
      0x9e3779b97f4a7c15U;
  Remembered& slot = recent[mixed >> (64 - index_bits)];
  if (slot.description != description) {
    encode(driver, tensor, encoded);
    slot = {encoded, description};
  }
  encoded = slot.encoded;
}

}  // namespace lanewise::inline LANEWISE_ABI::detail
