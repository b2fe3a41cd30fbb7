#pragma once

// Before any other of CUTLASS's headers.

#include <bit>
#include <cstdint>

#include <cute/arch/util.hpp>

// On the host, the real one only prints an error.
#define cast_smem_ptr_to_uint(pointer) \
  static_cast<std::uint32_t>(std::bit_cast<std::uintptr_t>(pointer))

#include <cute/tensor.hpp>
