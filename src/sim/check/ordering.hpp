#pragma once

// Happens-before between threads, kept with vector clocks. It follows from the synchronisation that
// a kernel executes, and not from the order in which this run happened to interleave its warps.

#include "sim/check/history.hpp"

#include <cstddef>

namespace lanewise::inline LANEWISE_ABI::detail::sim {

struct Warp;

/// TMA and wgmma see ordinary writes only through a proxy fence. So a clock has a plane for what is
/// known at all, and for each memory a plane for what has been known through such a fence.
enum class Plane : std::uint8_t { ordinary, fenced_shared, fenced_global };

constexpr Plane fenced_plane(ir::Space space) {
  return space == ir::Space::global ? Plane::fenced_global : Plane::fenced_shared;
}

class Ordering {
 public:
  explicit Ordering(const ir::Module& module);

  // The actors of a cluster. Those of set-up come first: a relaxed cluster arrival passes on only
  // them.
  [[nodiscard]] std::size_t started(unsigned rank) const { return rank * (1 + mbarriers_); }
  [[nodiscard]] std::size_t published(unsigned rank, std::size_t mbarrier) const {
    return started(rank) + 1 + mbarrier;
  }
  [[nodiscard]] std::size_t rounds(unsigned rank, std::size_t barrier) const {
    return set_up_actors_ + rank * (16 + mbarriers_ + warps_) + barrier;
  }
  [[nodiscard]] std::size_t phases(unsigned rank, std::size_t mbarrier) const {
    return rounds(rank, 16 + mbarrier);
  }

  [[nodiscard]] std::size_t products(unsigned rank, unsigned warp) const {
    return phases(rank, mbarriers_ + warp);
  }

  void set(Clock& clock, std::int64_t cluster, std::size_t actor, Time time) const;

  /// Adds all that these lanes have done and know to `into`.
  void release(Warp& warp, Mask lanes, Clock& into) const;
  void release_set_up(const Warp& warp, Clock& into) const;
  static void acquire(Warp& warp, Mask lanes, const Clock& from);
  /// For a warp that has just released into `from`.
  static void adopt(Warp& warp, const Clock& from);
  void fence_proxy(Warp& warp, Mask lanes, Plane plane) const;

  static const Clock& clock_of(const Warp& warp, unsigned lane);
  /// Whether what `lanes` did in `event` happens before `clock`.
  [[nodiscard]] bool precedes(const Event& event, Mask lanes, const Clock& clock,
                              Plane plane = Plane::ordinary) const;
  /// The same for the present of one lane, which also knows what it did itself.
  [[nodiscard]] bool precedes(const Event& event, Mask lanes, const Warp& warp,
                              unsigned lane) const;

 private:
  [[nodiscard]] std::size_t thread(unsigned rank, unsigned warp, unsigned lane) const {
    return first_thread_ + (rank * warps_ + warp) * 32 + lane;
  }
  [[nodiscard]] std::size_t offset(Plane plane) const {
    return plane_offsets_.at(static_cast<std::size_t>(plane));
  }
  void stamp(const Warp& warp, Mask lanes, std::vector<Time>& times,
             std::size_t plane_offset) const;

  std::size_t mbarriers_ = 0;
  std::size_t warps_;
  std::size_t set_up_actors_;
  std::size_t first_thread_;
  std::size_t actors_;
  /// Zero for a plane that no fence in the kernel fills; it is then not stored.
  std::array<std::size_t, 3> plane_offsets_{};
  std::size_t size_;
};

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
