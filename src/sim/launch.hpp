#pragma once

// What the runtime hands the simulator.

#include <lanewise/ir/module.hpp>
#include <lanewise/runtime/simulator.hpp>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::detail::sim {

class Program;

/// A tensor map with its argument filled in. Axes are innermost first, and strides in bytes.
struct BoundTensorMap {
  const ir::TensorMap* map = nullptr;
  DType type = f32;
  std::uint64_t address = 0;
  std::array<std::uint64_t, 5> extents{};
  std::array<std::uint64_t, 5> strides{};
  bool is_empty = false;
};

/// The bytes from a tensor argument's first element to its last.
struct MemoryRange {
  std::string name;
  std::uint64_t begin;
  std::uint64_t end;
};

struct Launch {
  std::array<std::int64_t, 3> grid;
  /// One for each of the module's parameters. A tensor map's is its index.
  std::vector<ir::Bits> parameters;
  std::vector<BoundTensorMap> tensor_maps;
  std::vector<MemoryRange> memory;
  std::int64_t resident_clusters;
  const SimulatorOptions* options;
};

/// Runs the kernel to its end, or throws.
void run(const Program& program, const Launch& launch);

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
