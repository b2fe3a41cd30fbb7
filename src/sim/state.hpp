#pragma once

// The simulated hardware: warps, blocks and clusters.

#include "sim/advisor.hpp"
#include "sim/check/history.hpp"
#include "sim/check/ordering.hpp"
#include "sim/launch.hpp"
#include "sim/program.hpp"
#include "sim/spins.hpp"

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <random>
#include <utility>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::detail::sim {

using ir::Bits;
using Work = std::function<void()>;

/// Asynchronous work that its issuer waits for by groups. It happens as late as it may: in the
/// wait.
class GroupQueue {
 public:
  void add(Work work) { open_.push_back(std::move(work)); }
  void commit() { committed_.push_back(std::exchange(open_, {})); }
  void wait(std::size_t pending) {
    while (committed_.size() > pending) {
      for (const Work& work : committed_.front()) work();
      committed_.erase(committed_.begin());
    }
  }
  void drain() {
    if (!open_.empty()) commit();
    wait(0);
  }

  /// Takes out all the work so far, and leaves its groups empty.
  std::vector<Work> take() {
    std::vector<Work> all;
    commit();
    for (std::vector<Work>& group : committed_) {
      for (Work& work : std::exchange(group, {})) all.push_back(std::move(work));
    }
    committed_.pop_back();
    return all;
  }

 private:
  std::vector<Work> open_;
  std::vector<std::vector<Work>> committed_;
};

/// A warp's tcgen05 products. They happen in order, and as late as they may: when a commit arrives.
class ProductQueue {
 public:
  void add(Work work) { waiting_.push_back(std::move(work)); }
  [[nodiscard]] Time issued() const { return done_ + static_cast<Time>(waiting_.size()); }

  void run_until(Time count) {
    for (; done_ < count; ++done_) {
      waiting_.front()();
      waiting_.pop_front();
    }
  }

  /// The lane that issues them, once one has.
  std::optional<unsigned> lane;

 private:
  std::list<Work> waiting_;
  Time done_ = 0;
};

/// Lanes that are at the same instruction. Lanes part at a branch and join when they meet again,
/// and a strand that waits does not hold up the others, as on the GPU.
struct Strand {
  std::uint32_t pc;
  Mask lanes;
};

struct Block;
struct Cluster;
struct MBarrier;

struct Warp {
  Block* block = nullptr;
  unsigned index = 0;
  Mask present = 0;             ///< A block's last warp can be partial.
  std::vector<Strand> strands;  ///< By increasing pc; empty once the warp has exited.
  std::vector<Lanes> registers;
  int register_budget = 0;
  bool waited_for_previous = false;
  /// The round of the named barrier that the warp has arrived for and is waiting out.
  std::optional<std::uint64_t> barrier_round;
  std::uint64_t cluster_arrivals = 0;
  std::uint64_t cluster_waits = 0;
  std::array<GroupQueue, warp_size> copies;
  /// Set while copies complete for an arrival, and not for a wait.
  const MBarrier* copies_arrive_on = nullptr;
  std::array<GroupQueue, warp_size> tma_stores;
  /// The same groups again, for the waits that cover writing as well as reading.
  std::array<GroupQueue, warp_size> tma_writes;
  GroupQueue products;
  ProductQueue tensor_products;
  GroupQueue tensor_loads;
  GroupQueue tensor_stores;
  /// It has joined its pair's allocation or release, and waits for the other block.
  bool awaits_peer = false;
  WarpHistory history;
  Spins spins;

  [[nodiscard]] bool executed(const Event& event) const;
};

struct NamedBarrier {
  std::uint64_t round = 0;
  std::int64_t arrived = 0;
  std::int64_t expected = 0;
  Clock gathered{};
  std::vector<Warp*> waiters{};
};

struct MBarrier {
  Block* owner = nullptr;
  std::string name;
  std::int64_t arrivals = 0;
  std::int64_t pending = 0;
  std::int64_t bytes = 0;  ///< Expected less received; negative if some came early.
  std::uint64_t phase = 0;
  MBarrierHistory history{};
};

struct TensorMemory {
  static constexpr Bits rows = 128;
  static constexpr Bits most_columns = 512;

  [[nodiscard]] std::uint32_t& at(Bits row, Bits column) {
    return words[row * most_columns + column];
  }

  std::vector<std::uint32_t> words;
  /// Null while nothing is allocated.
  const ir::Op* allocation = nullptr;
  Bits first_column = 0;
  Bits columns = 0;
  bool relinquished = false;
  /// How many of a pair's allocations and releases this block has joined.
  std::uint64_t pair_calls = 0;
};

struct Block {
  Cluster* cluster = nullptr;
  BlockIndex index{};
  unsigned rank = 0;
  std::vector<Warp> warps;
  std::size_t running_warps = 0;
  std::vector<std::byte> shared;
  std::array<NamedBarrier, 16> barriers;
  std::map<std::uint32_t, MBarrier> mbarriers;  ///< By offset in shared memory.
  int spare_registers = 0;                      ///< Per lane, summed over warps.
  TensorMemory tensor_memory;
  bool saw_failed_cancel = false;
  BlockHistory history;
};

struct Cluster {
  std::int64_t number = 0;
  std::vector<Block> blocks;
  /// TMA loads and remote stores, which complete on an mbarrier at a time of the scheduler's
  /// choosing.
  std::vector<Work> in_flight;
  std::uint64_t barrier_round = 0;
  std::size_t barrier_arrivals = 0;
  std::array<Clock, 2> gathered;  ///< For the barrier's even and odd rounds.
  std::int64_t steps = 0;
};

inline bool Warp::executed(const Event& event) const {
  return event.warp == index && event.rank == block->rank &&
         event.cluster == block->cluster->number;
}

/// As on the GPU, a shared address has its block's rank from bit 24, and the first KiB is reserved.
inline constexpr std::uint32_t rank_shift = 24;
inline constexpr std::uint32_t first_shared_address = 1024;

/// What every warp of a launch shares.
struct Machine {
  const Program* program;
  const Launch* launch;
  Ordering ordering;
  GlobalHistory history{};
  std::optional<Advisor> advisor{};
  std::array<std::uint32_t, 2> grid_workspace{};
  /// The first cluster that has been neither started nor cancelled.
  std::int64_t next_cluster = 0;
  std::mt19937_64 random{launch->options->seed};
};

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
