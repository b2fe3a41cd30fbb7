#pragma once

// Everything that the author of a block kernel does not say.

#include "levels/block/product.hpp"
#include "levels/block/step.hpp"

namespace lanewise::inline LANEWISE_ABI::levels {

/// Stages of shared memory that the fetching thread fills, for one load or several in turn.
struct Ring {
  int argument;
  SharedLayout layout;
  Reader reader;
  int most_stages;
  bool is_pipelined;
  /// The step by which its last load is released. With none, that waits until the load comes round
  /// again, and no other can share the ring.
  std::optional<int> free_from;
  int stages = 1;
};

struct StepPlan {
  /// For a dot, a variable in tensor memory, or a store that goes out a warp's band at a time.
  std::optional<Product> product{};
  /// For a load by TMA.
  std::optional<std::size_t> ring{};
  std::vector<std::size_t> releases_before{};
  std::vector<std::size_t> releases_after{};
  /// A load or store whose layout would scatter its accesses goes through shared memory.
  bool coalesces = false;
  /// For a tcgen05 dot, or a variable that stays in tensor memory.
  std::optional<int> tmem_column{};
  /// A dot that adds to such a variable, or the read and the write around it.
  bool in_place = false;
};

struct Plan {
  Plan(Steps surveyed, const std::vector<TensorFacts>& tensors, Target target, int thread_count,
       bool can_fetch);

  /// Spends shared memory that the least plan leaves over. Returns whether it changed anything.
  bool grow(std::int64_t spare_bytes);
  /// Of the buffer through which each warp stores its bands.
  [[nodiscard]] SharedLayout band_buffer(int store) const;

  Steps steps;
  int threads;
  ByStep<std::optional<TileLayout>> layouts;
  ByStep<StepPlan> of;
  std::vector<Ring> rings;
  int tmem_columns = 0;
  bool stores_bands = false;
  /// A large tile changes layout a part of each element at a time, through a smaller buffer.
  bool converts_in_parts = false;
};

/// From the largest product, or else the largest tile.
int choose_threads(const Steps& steps, Target target);

}  // namespace lanewise::inline LANEWISE_ABI::levels
