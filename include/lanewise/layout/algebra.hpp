#pragma once

// The layout algebra. Every operation either returns a layout that meets its definition or throws.

#include <lanewise/error.hpp>
#include <lanewise/layout/layout.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {
namespace detail {

/// With `keep_last`, the result also agrees with the input past its end.
inline std::vector<Layout::Leaf> merged_leaves(const Layout& layout, bool keep_last) {
  std::vector<Layout::Leaf> merged;
  for (const Layout::Leaf& leaf : layout.leaves()) {
    if (leaf.extent == 1 && (!keep_last || &leaf != &layout.leaves().back())) continue;
    if (!merged.empty() &&
        checked_product(merged.back().extent, merged.back().stride) == leaf.stride) {
      merged.back().extent *= leaf.extent;
    } else {
      merged.push_back(leaf);
    }
  }
  return merged;
}

/// Composes leaf by leaf. That is only right while the inner layout's leaves, added together,
/// never carry out of a digit of the outer one, so the largest digit reached is tracked.
class Composer {
 public:
  explicit Composer(const Layout& outer)
      : digits_(merged_leaves(outer, true)), reached_(digits_.size(), 0) {}

  std::optional<Layout> compose(const Layout& inner) {
    if (inner.shape().is_integer()) return compose_leaf(inner.leaves()[0]);
    std::vector<Layout> modes;
    for (const Layout& mode : inner.modes()) {
      std::optional<Layout> composed = compose(mode);
      if (!composed) return std::nullopt;
      modes.push_back(std::move(*composed));
    }
    return Layout::of_modes(modes);
  }

 private:
  std::optional<Layout> compose_leaf(Layout::Leaf rest) {
    if (rest.stride == 0 || rest.extent == 1) return Layout(rest.extent, 0);
    if (rest.stride < 0 && digits_.size() > 1) return std::nullopt;
    std::vector<Layout::Leaf> result;
    for (std::size_t i = 0; i + 1 < digits_.size(); ++i) {
      const Layout::Leaf digit = digits_[i];
      if (rest.stride % digit.extent == 0) {
        rest.stride /= digit.extent;
        continue;
      }
      const bool fits = (rest.extent - 1) * rest.stride < digit.extent;
      if (!fits && digit.extent % rest.stride != 0) return std::nullopt;
      const std::int64_t taken = fits ? rest.extent : digit.extent / rest.stride;
      reached_[i] += (taken - 1) * rest.stride;
      if (rest.extent % taken != 0 || reached_[i] >= digit.extent) return std::nullopt;
      result.push_back({taken, checked_product(rest.stride, digit.stride)});
      if (fits) return Layout::of_leaves(result);
      rest = {.extent = rest.extent / taken, .stride = 1};
    }
    result.push_back({rest.extent, checked_product(rest.stride, digits_.back().stride)});
    return Layout::of_leaves(result);
  }

  std::vector<Layout::Leaf> digits_;
  std::vector<std::int64_t> reached_;
};

struct PlacedLeaf {
  std::int64_t extent;
  std::int64_t stride;
  std::int64_t index_step;
};

/// The leaves that move the offset, by increasing stride.
inline std::vector<PlacedLeaf> leaves_by_stride(const Layout& layout) {
  std::vector<PlacedLeaf> sorted;
  std::int64_t index_step = 1;
  for (const Layout::Leaf& leaf : merged_leaves(layout, false)) {
    if (leaf.stride != 0) {
      const auto after = std::ranges::upper_bound(sorted, leaf.stride, {}, &PlacedLeaf::stride);
      sorted.insert(after, {leaf.extent, leaf.stride, index_step});
    }
    index_step *= leaf.extent;
  }
  return sorted;
}

template <class Operation>
Layout by_mode(const Layout& layout, const std::vector<Layout>& tiler, Operation operation) {
  std::vector<Layout> modes = layout.modes();
  if (tiler.size() > modes.size()) {
    fail(ErrorKind::layout, "tiler <", joined(tiler, ","), "> has more modes than ", layout);
  }
  for (std::size_t i = 0; i < tiler.size(); ++i) modes[i] = operation(modes[i], tiler[i]);
  return Layout::of_modes(modes);
}

inline void slice_into(const Layout& layout, const IntTuple& coordinate, std::vector<Layout>& kept,
                       std::int64_t& offset) {
  if (!coordinate.is_integer()) {
    if (coordinate.rank() != layout.rank()) {
      fail(ErrorKind::layout, "coordinate ", coordinate, " does not match shape ", layout.shape());
    }
    for (int i = 0; i < layout.rank(); ++i) slice_into(layout.mode(i), coordinate[i], kept, offset);
  } else if (coordinate.value() == all) {
    kept.push_back(layout);
  } else if (coordinate.value() < 0 || coordinate.value() >= layout.size()) {
    fail(ErrorKind::layout, "coordinate ", coordinate, " is outside shape ", layout.shape());
  } else {
    offset += layout(coordinate);
  }
}

}  // namespace detail

/// The same function without nesting.
inline Layout flatten(const Layout& layout) { return Layout::of_leaves(layout.leaves()); }

/// The same function with the fewest leaves.
inline Layout coalesce(const Layout& layout) {
  return Layout::of_leaves(detail::merged_leaves(layout, false));
}

/// The layout with `inner`'s modes that maps i to outer(inner(i)).
inline Layout composition(const Layout& outer, const Layout& inner) {
  std::optional<Layout> result = detail::Composer(outer).compose(inner);
  if (!result) {
    detail::fail(ErrorKind::layout, "cannot compose ", outer, " with ", inner,
                 ": the second's steps do not divide the first's extents evenly");
  }
  return std::move(*result);
}

/// The increasing layout of the places where `layout` can repeat without overlap, up to `extent`.
inline Layout complement(const Layout& layout, std::int64_t extent) {
  if (extent < 1)
    detail::fail(ErrorKind::layout, "complement needs a positive extent, not ", extent);
  std::vector<Layout::Leaf> gaps;
  std::int64_t covered = 1;
  for (const detail::PlacedLeaf& leaf : detail::leaves_by_stride(layout)) {
    if (leaf.stride < covered) {
      detail::fail(ErrorKind::layout, layout,
                   " has no complement: its modes overlap, interleave or run backwards");
    }
    gaps.push_back({leaf.stride / covered, covered});
    covered = detail::checked_product(leaf.stride, leaf.extent);
  }
  gaps.push_back({ceil_div(extent, covered), covered});
  return coalesce(Layout::of_leaves(gaps));
}

inline Layout complement(const Layout& layout) { return complement(layout, layout.cosize()); }

/// (element of a tile, which tile).
inline Layout logical_divide(const Layout& layout, const Layout& tile) {
  return composition(layout, Layout::of_modes({tile, complement(tile, layout.size())}));
}

/// Mode i divided by tiler[i], regrouped as ((tile modes...), (remaining modes...)).
inline Layout zipped_divide(const Layout& layout, const std::vector<Layout>& tiler) {
  std::vector<Layout> rest = detail::by_mode(layout, tiler, logical_divide).modes();
  std::vector<Layout> tile;
  for (std::size_t i = 0; i < tiler.size(); ++i) {
    tile.push_back(rest[i].mode(0));
    rest[i] = rest[i].mode(1);
  }
  return Layout::of_modes({Layout::of_modes(tile), Layout::of_modes(rest)});
}

/// (element of `tile`, which copy), the copies arranged as `pattern`.
inline Layout logical_product(const Layout& tile, const Layout& pattern) {
  const Layout places = complement(tile, detail::checked_product(tile.size(), pattern.cosize()));
  return Layout::of_modes({tile, composition(places, pattern)});
}

namespace detail {

inline Layout zipped_product(const Layout& tile, const Layout& pattern, bool tile_first) {
  if (tile.rank() != pattern.rank()) {
    fail(ErrorKind::layout, "a product by mode needs equal ranks, not ", tile, " and ", pattern);
  }
  const Layout copies = logical_product(tile, Layout::of_modes(pattern.modes())).mode(1);
  return by_mode(tile, copies.modes(), [&](const Layout& within, const Layout& between) {
    return tile_first ? Layout::of_modes({within, between}) : Layout::of_modes({between, within});
  });
}

}  // namespace detail

/// The product mode by mode, each copy of `tile` kept together.
inline Layout blocked_product(const Layout& tile, const Layout& pattern) {
  return detail::zipped_product(tile, pattern, true);
}

/// The product mode by mode, the copies of `tile` interleaved.
inline Layout raked_product(const Layout& tile, const Layout& pattern) {
  return detail::zipped_product(tile, pattern, false);
}

/// A layout R with layout(R(i)) = i, as long as a run of offsets from 0 allows.
inline Layout right_inverse(const Layout& layout) {
  std::vector<Layout::Leaf> result;
  std::int64_t covered = 1;
  for (const detail::PlacedLeaf& leaf : detail::leaves_by_stride(layout)) {
    if (leaf.stride != covered) continue;
    result.push_back({leaf.extent, leaf.index_step});
    covered *= leaf.extent;
  }
  return coalesce(Layout::of_leaves(result));
}

/// A layout L with layout(L(layout(i))) = layout(i); so L(layout(i)) = i if no offset repeats.
inline Layout left_inverse(const Layout& layout) {
  std::vector<Layout::Leaf> result;
  detail::PlacedLeaf below{.extent = 1, .stride = 1, .index_step = 0};
  for (const detail::PlacedLeaf& leaf : detail::leaves_by_stride(layout)) {
    if (leaf.stride % below.stride != 0 || leaf.stride / below.stride < below.extent) {
      detail::fail(ErrorKind::layout, layout, " has no left inverse: each stride must be a ",
                   "multiple of the next smaller one, and step past its mode");
    }
    result.push_back({leaf.stride / below.stride, below.index_step});
    below = leaf;
  }
  result.push_back({below.extent, below.index_step});
  return coalesce(Layout::of_leaves(result));
}

struct LayoutSlice {
  Layout layout;        ///< The modes marked `all`, in order.
  std::int64_t offset;  ///< What the fixed coordinates add.
};

inline LayoutSlice slice(const Layout& layout, const IntTuple& coordinate) {
  std::vector<Layout> kept;
  std::int64_t offset = 0;
  detail::slice_into(layout, coordinate, kept, offset);
  if (kept.empty()) return {.layout = Layout(1, 0), .offset = offset};
  return {.layout = coordinate.is_integer() ? layout : Layout::of_modes(kept), .offset = offset};
}

}  // namespace lanewise::inline LANEWISE_ABI
