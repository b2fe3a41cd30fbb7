#include "levels/block/layouts.hpp"

#include "levels/block/rules.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <set>

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

TileLayout renumbered(const TileLayout& layout, const Shape& shape, int from, int by) {
  const auto moved = [&](TileLayout::Digits digits) {
    for (TileLayout::Digit& digit : digits) digit.axis += digit.axis >= from ? by : 0;
    return digits;
  };
  return {shape, moved(layout.thread_digits()), moved(layout.value_digits())};
}

int first_axis(const Shape& shape, const std::optional<Access>& access) {
  return access && access->contiguous_axis >= 0 ? access->contiguous_axis
                                                : static_cast<int>(shape.size()) - 1;
}

/// With each thread's positions along the axis in one run.
TileLayout in_runs(const TileLayout& layout, int axis) {
  TileLayout::Digits threads = layout.thread_digits();
  TileLayout::Digits values = layout.value_digits();
  std::int64_t step = 1;
  for (TileLayout::Digits* digits : {&values, &threads}) {
    for (TileLayout::Digit& digit : *digits) {
      if (digit.axis == axis && digit.step != 0)
        digit.step = std::exchange(step, step * digit.extent);
    }
  }
  return {layout.shape(), threads, values};
}

/// A coalesced layout, with threads moved from its contiguous axis to the others. Four stay, which
/// take whole sectors between them.
TileLayout in_few_threads(const TileLayout& layout, int axis) {
  const TileLayout::Digits& values = layout.value_digits();
  const bool has_vector = !values.empty() && values[0].axis == axis && values[0].step == 1;
  const std::int64_t vector = has_vector ? values[0].extent : 1;
  Shape shape = layout.shape();
  std::int64_t& extent = shape[static_cast<std::size_t>(axis)];
  const std::int64_t runs = extent / vector;
  const std::int64_t threads = layout.thread_count();
  const std::int64_t spare = threads / std::gcd(threads, detail::element_count(shape) / extent);
  const std::int64_t along = std::gcd(runs, std::lcm(spare, 4));
  extent = along * vector;
  return in_vectors(shape, layout.thread_count(), axis, static_cast<int>(vector))
      .repeated(axis, runs / along);
}

class Spreader {
 public:
  Spreader(const Steps& steps, int threads, ByStep<std::optional<TileLayout>>& layouts)
      : steps_(steps), users_(users_of(steps)), threads_(threads), layouts_(layouts) {}

  /// Layouts flow from inputs to results first, then back, and only then is a new one made up: for
  /// the largest tile that has none.
  void run() {
    std::vector<int> largest_first(steps_.size());
    std::iota(largest_first.begin(), largest_first.end(), 0);
    for (const int i : largest_first) {
      if (layouts_[i]) note_chosen(i);
    }
    std::ranges::sort(largest_first, std::greater(), [&](int i) {
      const Step& step = steps_[i];
      return std::tuple(detail::element_count(step.shape), step.access ? step.access->vector : 0,
                        -i);
    });
    for (const int i : largest_first) {
      spread();
      if (lacks_layout(i)) offer(i, made_up(steps_[i]));
    }
  }

 private:
  /// A tile that is no access gets vectors too, since its layout spreads to those that are.
  [[nodiscard]] TileLayout coalesced(const Shape& shape,
                                     const std::optional<Access>& access) const {
    if (access) return coalesced_for(shape, threads_, access);
    constexpr int longest_run = 8;
    Access flat{.argument = 0, .mode = Access::Mode::read};
    for (const Step& step : steps_)
      flat.vector = std::clamp(step.access ? step.access->vector : 1, flat.vector, longest_run);
    const std::int64_t count = detail::element_count(shape);
    const std::optional<TileLayout> layout = coalesced_for({count}, threads_, flat).reshaped(shape);
    return layout ? *layout : coalesced_for(shape, threads_, flat);
  }

  /// If such a tile is cut into equal parts, or joined from them, each thread has some of each.
  [[nodiscard]] TileLayout by_parts(const Step& step) const {
    TileLayout whole = coalesced(step.shape, step.access);
    for (const Step& cut : steps_) {
      if (cut.kind != Kind::slice && cut.kind != Kind::concatenate) continue;
      const Shape& input = steps_[cut.inputs[0]].shape;
      const Shape& part = cut.kind == Kind::slice ? cut.shape : input;
      if ((cut.kind == Kind::slice ? input : cut.shape) != step.shape) continue;
      const auto axis = static_cast<std::size_t>(cut.axis);
      // Shorter runs than this would waste part of each sector.
      constexpr std::int64_t shortest_line = 16;
      if (step.shape[axis] % part[axis] != 0 || cut.start % part[axis] != 0 ||
          part[axis] % whole.granule(cut.axis) == 0 ||
          detail::element_count(part) % threads_ != 0 ||
          (cut.axis == first_axis(step.shape, step.access) && part[axis] < shortest_line))
        continue;
      return coalesced(part, step.access).repeated(cut.axis, step.shape[axis] / part[axis]);
    }
    return whole;
  }

  /// Scans and sorts exchange much between the threads of a line, so those are kept few. A scan
  /// exchanges one total for each run.
  [[nodiscard]] TileLayout made_up(const Step& step) const {
    TileLayout layout = by_parts(step);
    const auto along = std::ranges::find_if(steps_, [&](const Step& other) {
      return other.kind == Kind::scan
                 ? other.shape == step.shape
                 : other.kind == Kind::sort && steps_[other.inputs[0]].shape == step.shape;
    });
    if (along == steps_.end()) return layout;
    const bool is_contiguous = along->axis == first_axis(step.shape, step.access);
    const bool reduces_across = std::ranges::any_of(steps_, [&](const Step& other) {
      return other.kind == Kind::reduce && other.axis != along->axis &&
             steps_[other.inputs[0]].shape == step.shape;
    });
    layout = coalesced_for(step.shape, threads_, step.access);
    const TileLayout few =
        is_contiguous && !reduces_across ? in_few_threads(layout, along->axis) : layout;
    // Longer runs than this would scatter a warp's accesses.
    constexpr std::int64_t longest_run = 16;
    const bool stays_coalesced =
        !is_contiguous || !step.access ||
        few.value_count() / few.reduced(along->axis).value_count() <= longest_run;
    return along->kind == Kind::scan && stays_coalesced ? in_runs(few, along->axis) : few;
  }

  [[nodiscard]] bool lacks_layout(int step) const {
    return !layouts_[step] && rule_of(steps_[step].kind).has_layout;
  }

  void offer(int step, const std::optional<TileLayout>& layout) {
    if (!layout || !lacks_layout(step)) return;
    layouts_[step] = layout;
    note_chosen(step);
    if (rule_of(steps_[step].kind).binds_last_input) offer(steps_[step].inputs.back(), layout);
  }

  void note_chosen(int step) {
    forwards_.insert(users_[step].begin(), users_[step].end());
    backwards_.insert(step);
  }

  void spread() {
    while (!forwards_.empty() || !backwards_.empty()) {
      while (!forwards_.empty()) from_inputs(forwards_.extract(forwards_.begin()).value());
      for (const int i : std::exchange(backwards_, {})) to_inputs(i);
    }
  }

  void from_inputs(int i) {
    for (const int input : steps_[i].inputs) {
      if (layouts_[input] && lacks_layout(i))
        offer(i, rule_of(steps_[i].kind).forward(steps_[i], *layouts_[input]));
    }
  }

  void to_inputs(int i) {
    const Step& step = steps_[i];
    for (std::size_t place = 0; place < step.inputs.size(); ++place) {
      const int input = step.inputs[place];
      if (lacks_layout(input))
        offer(input, rule_of(step.kind).backward(step, *layouts_[i], place, steps_[input].shape));
    }
  }

  const Steps& steps_;
  ByStep<std::vector<int>> users_;
  int threads_;
  ByStep<std::optional<TileLayout>>& layouts_;
  /// Steps that have news from an input, and for their inputs.
  std::set<int> forwards_;
  std::set<int> backwards_;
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

std::optional<TileLayout> sliced_in_place(const TileLayout& layout, int axis, std::int64_t start,
                                          std::int64_t extent) {
  const std::int64_t unit = layout.granule(axis);
  if (start < 0 || start + extent > layout.shape()[static_cast<std::size_t>(axis)] ||
      start % unit != 0 || extent % unit != 0)
    return std::nullopt;
  return layout.sliced(axis, start, extent);
}

std::optional<TileLayout> reshaped_in_place(const TileLayout& layout, const Shape& shape) {
  if (detail::element_count(shape) != detail::element_count(layout.shape())) return std::nullopt;
  return layout.reshaped(shape);
}

TileLayout coalesced_for(const Shape& shape, int threads, const std::optional<Access>& access) {
  const int first = first_axis(shape, access);
  std::int64_t vector =
      std::gcd(shape[static_cast<std::size_t>(first)], access ? access->vector : 1);
  while (vector > 1 && detail::element_count(shape) / vector % threads != 0 &&
         (detail::element_count(shape) / vector < threads || vector > 2))
    vector /= 2;
  return in_vectors(shape, threads, first, static_cast<int>(vector));
}

TileLayout in_vectors(const Shape& shape, int threads, int axis, int vector) {
  std::vector<int> order{axis};
  for (int other = static_cast<int>(shape.size()); other-- > 0;) {
    if (other != axis) order.push_back(other);
  }
  TileLayout::Digits thread_digits;
  TileLayout::Digits value_digits{{vector, axis, 1}};
  std::int64_t left = threads;
  for (const int along : order) {
    const std::int64_t run = along == axis ? vector : 1;
    const std::int64_t runs = shape[static_cast<std::size_t>(along)] / run;
    const std::int64_t across = std::gcd(left, runs);
    thread_digits.push_back({across, along, run});
    value_digits.push_back({runs / across, along, across * run});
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
  std::int64_t work = 0;
  for (const Step& step : steps) {
    if (!rule_of(step.kind).has_layout) continue;
    // An input may be a pattern, which has no layout of its own.
    std::int64_t largest = detail::element_count(step.shape);
    for (const int input : step.inputs)
      largest = std::max(largest, detail::element_count(steps[input].shape));
    elements = std::max(elements, largest);
    work += largest;
  }
  // About 32 elements for each thread keep enough loads in flight, in few enough registers.
  std::int64_t threads = std::clamp<std::int64_t>(elements / 32, 32, elements > 32768 ? 1024 : 512);
  threads = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(threads)));
  // Each thread's share is unrolled, so a very long body is spread more thinly.
  constexpr std::int64_t most_work = 1 << 15;
  while (threads < 1024 && work / threads > most_work) threads *= 2;
  while (threads > warp_threads && elements % (threads * 4) != 0) threads /= 2;
  return static_cast<int>(threads);
}

void spread_layouts(const Steps& steps, int threads, ByStep<std::optional<TileLayout>>& layouts) {
  Spreader(steps, threads, layouts).run();
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
