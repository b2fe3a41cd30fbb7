#pragma once

// What the checks remember, kept beside the simulated hardware that it concerns.

#include "sim/check/clock.hpp"

#include <lanewise/ir/module.hpp>

#include <array>
#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <memory_resource>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::detail::sim {

using Mask = std::uint32_t;
using BlockIndex = std::array<std::int64_t, 3>;

/// One execution of an instruction that touches memory.
struct Event {
  static constexpr Time in_flight = std::numeric_limits<Time>::max();

  const ir::Op* op;
  BlockIndex block;
  std::int64_t cluster;
  unsigned rank;
  unsigned warp;
  /// When it was done: by its warp's clock, or by that of `completer`, which counts an mbarrier's
  /// phases or a warp's tcgen05 products.
  Time time;
  std::optional<std::size_t> completer{};
  /// The whole warp did it as one, so hearing from any of its lanes is enough.
  bool collective = false;
  /// Lanes that have since run in step with those that did it, and so can vouch that it is over.
  Mask witnesses = 0;
};

using EventPtr = std::shared_ptr<Event>;

struct Participation {
  EventPtr event;
  Mask lanes;
};

enum class AccessMode : std::uint8_t { read, write, atomic_read, atomic_write };

/// The accesses to 16 bytes that a later one could still race with.
struct Cell {
  struct Record {
    EventPtr event;
    Mask lanes;
    std::uint16_t bytes;
    AccessMode mode;
  };

  explicit Cell(std::pmr::memory_resource* arena) : records(arena) {}

  std::pmr::vector<Record> records;
  std::uint16_t written = 0;
};

/// A memory's cells, made a page at a time as they are touched. Nearly every access would otherwise
/// allocate, so their records share an arena.
class Cells {
 public:
  Cell& at(std::uint64_t address) {
    const std::uint64_t number = address / 16 / page_cells;
    Recent& recent = recent_[number % recent_.size()];
    if (recent.cells == nullptr || recent.number != number) recent = {number, page(number)};
    return recent.cells[address / 16 % page_cells];
  }

 private:
  static constexpr std::size_t page_cells = 256;
  struct Recent {
    std::uint64_t number;
    Cell* cells;
  };

  Cell* page(std::uint64_t number) {
    std::vector<Cell>& cells = pages_[number];
    cells.reserve(page_cells);
    while (cells.size() < page_cells) cells.emplace_back(arena_.get());
    return cells.data();
  }

  std::unique_ptr<std::pmr::monotonic_buffer_resource> arena_ =
      std::make_unique<std::pmr::monotonic_buffer_resource>();
  std::unordered_map<std::uint64_t, std::vector<Cell>> pages_;
  std::array<Recent, 64> recent_{};
};

/// One instruction's use of tensor memory.
struct TensorUse {
  EventPtr event;
  /// For a load or a store: its warp's time at the first fence that followed its wait.
  Time fenced = Event::in_flight;
  /// Each thread fences its own share, and a warp that has diverged does so in parts.
  Mask unfenced_lanes = 0;
  /// For a product's sums: their address and shape. A thread's products that agree in these are in
  /// order.
  std::uint64_t sums = 0;
};
using TensorUsePtr = std::shared_ptr<TensorUse>;

/// The uses of one column of 16 rows that a later one could still race with.
struct TensorCell {
  static constexpr std::size_t rows = 16;
  TensorUsePtr write;
  std::vector<TensorUsePtr> reads;
};

/// A clock for each scope: block, cluster, and device or system.
using ScopedClocks = std::array<Clock, 3>;

/// What has been released through one atomic location, by (scope, cluster, rank) of its audience.
using Releases = std::map<std::tuple<std::size_t, std::int64_t, unsigned>, Clock>;

struct WarpHistory {
  struct Knowledge {
    Mask lanes;
    Clock clock;
  };
  /// A fence lends its ordering to the relaxed atomics on either side of it.
  struct Fences {
    ScopedClocks released;
    ScopedClocks observed;
  };
  struct Register {
    std::uint32_t fences_when_touched = 0;
    std::uint32_t products = 0;
    const ir::Op* last_product = nullptr;
    const ir::Op* last_touch = nullptr;
  };

  Time now = 1;
  /// Lanes that know the same share a clock.
  std::vector<Knowledge> knowledge;
  std::map<unsigned, Fences> fences;  ///< By lane.
  /// For each named barrier, how many of its rounds must be over before this warp arrives again.
  std::array<Time, 16> barrier_rounds{};
  std::uint32_t wgmma_fences = 0;
  std::vector<Register> registers;
  std::size_t warpgroup_ops = 0;
  /// Waits that only some lanes have passed since the warp last ran as one.
  std::vector<EventPtr> partial_waits;
  /// Loads and stores of tensor memory that have been waited for, but not fenced.
  std::vector<TensorUsePtr> unfenced;
  /// What each lane knew at its last fence after a synchronisation.
  std::array<std::shared_ptr<const Clock>, 32> known_at_fence;
};

struct MBarrierHistory {
  std::size_t ordinal = 0;
  Participation set_up;
  Clock gathered;
  Clock completed;
  /// The waits that have passed since the last phase completed.
  std::vector<Participation> waits;
};

struct BlockHistory {
  Cells cells;
  std::vector<TensorCell> tensor_cells;
  std::unordered_map<const std::byte*, Releases> releases;
  /// Accesses to its shared memory that must be over before it exits: the latest for each
  /// (instruction, rank, thread).
  std::map<std::tuple<const ir::Op*, unsigned, unsigned>, Participation> visitors;
  /// For each warpgroup, the collective instructions that its foremost warp has executed.
  std::array<std::vector<const ir::Op*>, 8> warpgroup_ops;
  Clock at_exit;
};

struct GlobalHistory {
  Cells cells;
  std::unordered_map<const std::byte*, Releases> releases;
};

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
