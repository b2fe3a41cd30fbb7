#pragma once

#include <lanewise/version.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::detail::sim {

using Time = std::uint32_t;

/// A vector clock: for each actor, the latest of its times that happens before the holder's
/// present. It has a dense part for each cluster heard from, and copies share parts until one
/// changes.
class Clock {
 public:
  [[nodiscard]] Time at(std::int64_t cluster, std::size_t actor) const {
    const Time* times = of(cluster);
    return times != nullptr ? times[actor] : 0;
  }

  /// Null if nothing has been heard from it.
  [[nodiscard]] const Time* of(std::int64_t cluster) const {
    const auto part = std::ranges::lower_bound(parts_, cluster, {}, &Part::cluster);
    return part != parts_.end() && part->cluster == cluster ? part->times->data() : nullptr;
  }

  std::vector<Time>& edit(std::int64_t cluster, std::size_t actors) {
    auto part = std::ranges::lower_bound(parts_, cluster, {}, &Part::cluster);
    if (part == parts_.end() || part->cluster != cluster) {
      part = parts_.insert(part, {cluster, std::make_shared<std::vector<Time>>(actors, 0)});
    }
    return unshared(*part);
  }

  /// Calls `change` on every part.
  template <class Change>
  void edit_all(const Change& change) {
    for (Part& part : parts_) change(unshared(part));
  }

  void join(const Clock& other) {
    for (const Part& theirs : other.parts_) {
      const auto ours = std::ranges::lower_bound(parts_, theirs.cluster, {}, &Part::cluster);
      if (ours == parts_.end() || ours->cluster != theirs.cluster) {
        parts_.insert(ours, theirs);
      } else if (ours->times != theirs.times) {
        std::vector<Time>& times = unshared(*ours);
        raise(times.data(), theirs.times->data(), times.size());
      }
    }
  }

  [[nodiscard]] bool empty() const { return parts_.empty(); }

 private:
  struct Part {
    std::int64_t cluster;
    std::shared_ptr<std::vector<Time>> times;
  };

  static void raise(Time* times, const Time* later, std::size_t count) {
    using Four [[gnu::vector_size(16), gnu::aligned(4), gnu::may_alias]] = Time;
    std::size_t i = 0;
    for (; i + 4 <= count; i += 4) {
      Four& own = *reinterpret_cast<Four*>(times + i);
      const Four theirs = *reinterpret_cast<const Four*>(later + i);
      own = own < theirs ? theirs : own;
    }
    for (; i < count; ++i) times[i] = std::max(times[i], later[i]);
  }

  static std::vector<Time>& unshared(Part& part) {
    if (part.times.use_count() > 1) part.times = std::make_shared<std::vector<Time>>(*part.times);
    return *part.times;
  }

  std::vector<Part> parts_;
};

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
