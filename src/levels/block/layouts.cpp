#include "levels/block/layouts.hpp"

#include "levels/block/padding.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

TileLayout renumbered(const TileLayout& layout, const Shape& shape, int from, int by) {
  const auto moved = [&](TileLayout::Digits digits) {
    for (TileLayout::Digit& digit : digits) digit.axis += digit.axis >= from ? by : 0;
    return digits;
  };
  return {shape, moved(layout.thread_digits()), moved(layout.value_digits())};
}

bool needs_layout(const Step& step) {
  return step.kind != Kind::pattern && step.kind != Kind::moved_dot;
}

class Spreader {
 public:
  Spreader(const Steps& steps, int threads, ByStep<std::optional<TileLayout>>& layouts)
      : steps_(steps), threads_(threads), layouts_(layouts) {}

  /// Layouts flow from inputs to results first, then back, and only then is a new one made up.
  void run() {
    while (sweep(&Spreader::from_inputs) || sweep(&Spreader::to_inputs) || start_largest()) {
    }
  }

 private:
  bool sweep(void (Spreader::*rule)(int)) {
    changed_ = false;
    for (int i = 0; i < steps_.count(); ++i) (this->*rule)(i);
    return changed_;
  }

  void offer(int step, const TileLayout& layout) {
    if (layouts_[step] || !needs_layout(steps_[step])) return;
    layouts_[step] = layout;
    changed_ = true;
  }

  void from_inputs(int i) {
    const Step& step = steps_[i];
    if (step.kind == Kind::write && layouts_[i]) offer(step.inputs[1], *layouts_[i]);
    for (const int input : step.inputs) {
      if (!layouts_[input] || step.kind == Kind::dot) continue;
      const TileLayout given = *layouts_[input];
      if (step.kind == Kind::reduce) {
        offer(i, given.reduced(step.axis));
      } else if (step.kind == Kind::transpose) {
        offer(i, given.transposed());
      } else if (step.kind == Kind::unsqueeze) {
        offer(i, with_axis(given, step.axis));
      } else if (given.shape() == step.shape || step.kind == Kind::from_tile) {
        offer(i, narrowed(given, step.shape));
      }
    }
  }

  void to_inputs(int i) {
    const Step& step = steps_[i];
    if (!layouts_[i] || step.kind == Kind::reduce || step.kind == Kind::from_tile) return;
    const TileLayout own = *layouts_[i];
    // The plan has seen to a dot's factors.
    for (const int input : std::span(step.inputs).subspan(step.kind == Kind::dot ? 2 : 0)) {
      if (step.kind == Kind::transpose) {
        offer(input, own.transposed());
      } else if (step.kind == Kind::unsqueeze) {
        offer(input, without_axis(own, step.axis));
      } else {
        offer(input, narrowed(own, steps_[input].shape));
      }
    }
  }

  bool start_largest() {
    const auto rank = [](const Step& step) {
      return std::pair(detail::element_count(step.shape), step.access ? step.access->vector : 0);
    };
    std::optional<int> best;
    for (int i = 0; i < steps_.count(); ++i) {
      if (!layouts_[i] && needs_layout(steps_[i]) &&
          (!best || rank(steps_[i]) > rank(steps_[*best])))
        best = i;
    }
    if (best) offer(*best, coalesced_for(steps_[*best].shape, threads_, steps_[*best].access));
    return best.has_value();
  }

  const Steps& steps_;
  int threads_;
  ByStep<std::optional<TileLayout>>& layouts_;
  bool changed_ = false;
};

}  // namespace

TileLayout with_axis(const TileLayout& layout, int axis) {
  Shape shape = layout.shape();
  shape.insert(shape.begin() + axis, 1);
  return renumbered(layout, shape, axis, 1);
}

TileLayout without_axis(const TileLayout& layout, int axis) {
  Shape shape = layout.shape();
  shape.erase(shape.begin() + axis);
  return renumbered(layout, shape, axis + 1, -1);
}

TileLayout narrowed(TileLayout layout, const Shape& shape) {
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (shape[static_cast<std::size_t>(axis)] == 1) layout = layout.reduced(axis);
  }
  return layout;
}

TileLayout coalesced_for(const Shape& given, int threads, const std::optional<Access>& access) {
  const Shape shape = padded(given);
  const int last = static_cast<int>(shape.size()) - 1;
  const int first = access && access->contiguous_axis >= 0 ? access->contiguous_axis : last;
  std::int64_t vector =
      std::gcd(shape[static_cast<std::size_t>(first)], access ? access->vector : 1);
  while (vector > 1 && detail::element_count(shape) / vector % threads != 0 &&
         (detail::element_count(shape) / vector < threads || vector > 2))
    vector /= 2;
  std::vector<int> order{first};
  for (int axis = last; axis >= 0; --axis) {
    if (axis != first) order.push_back(axis);
  }
  TileLayout::Digits thread_digits;
  TileLayout::Digits value_digits{{vector, first, 1}};
  std::int64_t left = threads;
  for (const int axis : order) {
    const std::int64_t run = axis == first ? vector : 1;
    const std::int64_t runs = shape[static_cast<std::size_t>(axis)] / run;
    const std::int64_t across = std::gcd(left, runs);
    thread_digits.push_back({across, axis, run});
    value_digits.push_back({runs / across, axis, across * run});
    left /= across;
  }
  thread_digits.push_back({left, 0, 0});
  return {shape, thread_digits, value_digits};
}

bool suits(const TileLayout& layout, const Access& access) {
  const int axis = access.contiguous_axis;
  if (axis < 0 || layout.shape()[static_cast<std::size_t>(axis)] == 1) return true;
  if (detail::element_count(layout.shape()) <= 2 * std::int64_t{layout.thread_count()}) return true;
  const auto leads = [&](const TileLayout::Digits& digits) {
    return !digits.empty() && digits[0].axis == axis && digits[0].step == 1;
  };
  return leads(layout.value_digits()) || leads(layout.thread_digits());
}

int threads_for(const Steps& steps) {
  std::int64_t elements = 1;
  for (const Step& step : steps) {
    if (needs_layout(step)) elements = std::max(elements, detail::element_count(step.shape));
  }
  // About 32 elements for each thread keep enough loads in flight, in few enough registers.
  std::int64_t threads = std::clamp<std::int64_t>(elements / 32, 32, elements > 32768 ? 1024 : 512);
  threads = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(threads)));
  while (threads > warp_threads && elements % (threads * 4) != 0) threads /= 2;
  return static_cast<int>(threads);
}

void spread_layouts(const Steps& steps, int threads, ByStep<std::optional<TileLayout>>& layouts) {
  Spreader(steps, threads, layouts).run();
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
