#pragma once

// Everything that the author of a block kernel does not say.

#include "levels/block/product.hpp"
#include "levels/block/step.hpp"

namespace lanewise::inline LANEWISE_ABI::levels {

inline constexpr int most_threads_beside_fetching = 768;

enum class Filler : std::uint8_t { tma, multicast, cp_async };

/// Stages of shared memory that the fetching threads fill, for one load or several in turn.
struct Ring {
  /// The tensor's place among the body's parameters.
  int parameter;
  Filler filler;
  SharedLayout layout;
  Reader reader;
  int most_stages;
  bool is_pipelined;
  /// The step by which its last load is released. With none, that waits until the load comes round
  /// again, and no other can share the ring.
  std::optional<int> free_from;
  /// Otherwise nothing waits for a release.
  bool is_refilled = true;
  int stages = 1;
};

/// With a part for each warp. Those of one name are the same.
struct BandBuffer {
  std::string name;
  SharedLayout layout;
};

struct StepPlan {
  /// For a dot, a variable in tensor memory, or an access that moves a warp's band at a time.
  std::optional<Product> product{};
  /// For a load or a gather that is fetched ahead.
  std::optional<std::size_t> ring{};
  /// For a dot, those that its factors lie in.
  std::vector<std::size_t> rings_read{};
  bool has_one_user = false;
  std::vector<std::size_t> releases_before{};
  std::vector<std::size_t> releases_after{};
  /// A load or store whose layout would scatter its accesses goes through shared memory.
  bool coalesces = false;
  /// Only products in a loop use it, from shared memory. If there is room, it is put there once.
  bool is_invariant_factor = false;
  bool stays_in_shared = false;
  /// For a tcgen05 dot, or a variable that stays in tensor memory.
  std::optional<int> tmem_column{};
  /// A dot that adds to such a variable, or the read and the write around it.
  bool in_place = false;
};

struct Plan {
  Plan(Steps surveyed, const std::vector<TensorFacts>& tensors, Target target, int thread_count,
       int cluster, bool can_fetch);

  /// Spends shared memory that the least plan leaves over. Returns whether it changed anything.
  bool grow(std::int64_t spare_bytes);
  /// Makes room in the registers for two blocks, if one has a lone warpgroup that multiplies.
  /// Returns whether it did.
  bool pair_up();
  [[nodiscard]] BandBuffer band_buffer(int step) const;
  [[nodiscard]] bool moves_bands(int step) const;
  /// The next step may not run, or may run more often.
  [[nodiscard]] bool ends_straight_code(int step) const;

  [[nodiscard]] bool multiplies() const;
  /// Some ring is filled by cp.async, so all the fetching threads work, and not just one.
  [[nodiscard]] bool copies() const;
  /// For each fetching thread, where registers move.
  [[nodiscard]] int fetching_registers() const;

  Steps steps;
  int threads;
  /// Threads beside those.
  int fetching = 0;
  /// The fetching threads give their registers to the rest.
  bool moves_registers = false;
  /// That the registers are divided among, if there are products.
  int resident_blocks = 1;
  ByStep<std::optional<TileLayout>> layouts;
  ByStep<StepPlan> of;
  std::vector<Ring> rings;
  int tmem_columns = 0;
  bool has_band_buffers = false;
  /// A large tile changes layout a part of each element at a time, through a smaller buffer.
  bool converts_in_parts = false;
};

/// The reads that feed a product or are in a pipelined loop.
std::vector<int> worth_fetching(const Steps& steps);
/// After the products are chosen.
void choose_rings(Plan& plan, const std::vector<TensorFacts>& tensors, int cluster);

/// From the largest product, or else the largest tile.
int choose_threads(const Steps& steps, Target target);

}  // namespace lanewise::inline LANEWISE_ABI::levels
