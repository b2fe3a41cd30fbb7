#include "levels/block/plan.hpp"

#include "levels/block/layouts.hpp"
#include "levels/block/uses.hpp"

#include <algorithm>
#include <map>
#include <numeric>

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

constexpr int most_tmem_columns = 512;

DType factor_type(const Steps& steps, const Step& dot) { return steps[dot.inputs[0]].type; }

/// No barrier orders what TMA does against the block's other accesses, so there must be none.
bool tma_can_add(const Step& step, const TensorFacts& tensor) {
  return step.is_addition && (is_half(step.type) || step.type == f32) && step.access->suits_tma &&
         step.access->is_whole_tile && tensor.has_one_user && !tensor.is_ragged;
}

/// Registers of each computing thread: for all the products' sums, and for those of the widest
/// wgmma.
struct SumRegisters {
  std::int64_t all = 0;
  std::int64_t widest_wgmma = 0;

  explicit SumRegisters(const Plan& plan) {
    for (int i = 0; i < plan.steps.count(); ++i) {
      if (plan.steps[i].kind != Kind::dot) continue;
      const Product& product = *plan.of[i].product;
      all += product.values_per_thread() * (product.is_short() ? 2 : 1);
      if (product.cores() == TensorCores::wgmma)
        widest_wgmma = std::max(widest_wgmma, product.band_shape()[1] / 2);
    }
  }

  /// Four warpgroups start with 128 registers each, and every instruction must fit in those.
  [[nodiscard]] bool allow_four_warpgroups(bool copies) const {
    return widest_wgmma > 0 && widest_wgmma <= 64 && all <= (copies ? 128 : 192);
  }
};

class Planner {
 public:
  Planner(Plan& plan, Target target)
      : plan_(plan), steps_(plan.steps), users_(users_of(steps_)), target_(target) {}

  /// `c + dot(a, b)` becomes one step, so that the sums need registers only once. A short
  /// accumulator would lose the low bits of `c`.
  void move_dots_to_additions() {
    for (int i = 0; i < steps_.count(); ++i) {
      if (steps_[i].kind != Kind::dot || steps_[i].inputs.size() != 2) continue;
      const std::vector<int>& all = users_[i];
      const DType factors = factor_type(steps_, steps_[i]);
      if (all.size() != 1 || ir::has_short_accumulator(kit::best_tensor_cores(target_), factors))
        continue;
      Step& sum = steps_[all[0]];
      if (!sum.is_addition || sum.kind != Kind::elementwise || sum.inputs.size() != 2 ||
          sum.inputs[0] == sum.inputs[1] || sum.shape != steps_[i].shape ||
          sum.region != steps_[i].region)
        continue;
      const int other = sum.inputs[sum.inputs[0] == i ? 1 : 0];
      sum.kind = Kind::dot;
      sum.inputs = std::exchange(steps_[i].inputs, {});
      sum.inputs.push_back(other);
      steps_[i].kind = Kind::moved_dot;
    }
    users_ = users_of(steps_);
    for (int i = 0; i < steps_.count(); ++i) plan_.of[i].has_one_user = users_[i].size() == 1;
  }

  void choose_products() {
    int resident = 0;
    int passing = 0;
    std::vector<int> passing_dots;
    for (int i = 0; i < steps_.count(); ++i) {
      if (steps_[i].kind != Kind::dot) continue;
      const int warps = plan_.threads / warp_threads;
      const DType factors = factor_type(steps_, steps_[i]);
      Product product(steps_[i].shape, warps, kit::best_tensor_cores(target_, factors), factors);
      if (product.cores() == TensorCores::tcgen05) {
        const std::optional<int> variable = accumulates_into(i);
        const int columns = product.tmem_columns();
        const bool is_placed = variable && plan_.of[*variable].tmem_column;
        const int needed = variable ? resident + (is_placed ? 0 : columns) + passing
                                    : resident + std::max(passing, columns);
        if (needed > most_tmem_columns) {
          product = Product(steps_[i].shape, warps, TensorCores::mma_sync, factors);
        } else if (variable) {
          if (!is_placed) place(*variable, product, std::exchange(resident, resident + columns));
          plan_.of[i].tmem_column = plan_.of[*variable].tmem_column;
          for (const int step : {i - 1, i, i + 1}) plan_.of[step].in_place = true;
        } else {
          passing = std::max(passing, columns);
          passing_dots.push_back(i);
        }
      }
      plan_.of[i].product = product;
      plan_.layouts[i] = product.layout();
    }
    for (const int dot : passing_dots) plan_.of[dot].tmem_column = resident;
    plan_.tmem_columns = resident + passing;
  }

  void choose_layouts() {
    for (int i = 0; i < steps_.count(); ++i) {
      const Step& step = steps_[i];
      if (step.layout) plan_.layouts[i] = step.layout;
    }
    for (int i = 0; i < steps_.count(); ++i) {
      const std::optional<Product>& product = plan_.of[i].product;
      if (steps_[i].kind != Kind::dot || product->cores() == TensorCores::tcgen05) continue;
      const Step& a = steps_[steps_[i].inputs[0]];
      std::optional<TileLayout>& layout = plan_.layouts[steps_[i].inputs[0]];
      if (!layout && a.kind != Kind::pattern) layout = product->a_layout(a.shape[1], a.type);
    }
    spread_layouts(steps_, plan_.threads, plan_.layouts);
  }

  void choose_banded_accesses(const std::vector<TensorFacts>& tensors) {
    for (int i = 0; i < steps_.count(); ++i) {
      const Step& step = steps_[i];
      const bool is_unmasked = step.kind == Kind::store
                                   ? step.inputs.size() == 1
                                   : step.kind == Kind::load && step.inputs.empty();
      if (!is_unmasked || plan_.of[i].ring || step.access->contiguous_axis != 1 ||
          step.access->vector != elements_in(step.type, 16))
        continue;
      const bool adds = step.access->mode == Access::Mode::update;
      if (adds && !tma_can_add(step, tensors[static_cast<std::size_t>(step.access->argument)]))
        continue;
      for (const StepPlan& other : plan_.of) {
        if (other.product && (adds || !other.product->has_copies()) &&
            other.product->layout() == plan_.layouts[i] &&
            other.product->band_shape()[1] % elements_in(step.type, adds ? 128 : 32) == 0)
          plan_.of[i].product = other.product;
      }
    }
  }

  void find_invariant_factors() {
    const ByStep<std::vector<int>> users = users_of(steps_);
    for (int i = 0; i < steps_.count(); ++i) {
      const Step& step = steps_[i];
      if (step.kind == Kind::transpose || (plan_.of[i].ring && !step.access->refills)) continue;
      const Uses uses = uses_of(steps_, users, i);
      const auto reads_it_again = [&](int dot) {
        return steps_[dot].in_loop && steps_[dot].region != step.region &&
               !plan_.of[dot].product->needs_k_contiguous() &&
               (uses.is_second_factor || plan_.of[dot].product->cores() != TensorCores::mma_sync);
      };
      plan_.of[i].is_invariant_factor = uses.only_as_factor && !uses.products.empty() &&
                                        std::ranges::all_of(uses.products, reads_it_again);
    }
  }

 private:
  /// The variable, if this dot is all of `variable += dot(a, b)`.
  [[nodiscard]] std::optional<int> accumulates_into(int dot) const {
    const Step& step = steps_[dot];
    if (step.inputs.size() != 3 || step.inputs[2] != dot - 1 ||
        users_[dot] != std::vector{dot + 1} || users_[dot - 1].size() != 1)
      return std::nullopt;
    const Step& read = steps_[dot - 1];
    const Step& write = steps_[dot + 1];
    const bool matches = read.kind == Kind::read && write.kind == Kind::write &&
                         read.inputs[0] == write.inputs.back() && read.shape == step.shape &&
                         read.region == step.region && write.region == step.region;
    return matches ? std::optional(read.inputs[0]) : std::nullopt;
  }

  void place(int variable, const Product& product, int column) {
    plan_.of[variable].product = product;
    plan_.of[variable].tmem_column = column;
    plan_.layouts[variable] = product.layout();
  }

  Plan& plan_;
  Steps& steps_;
  ByStep<std::vector<int>> users_;
  Target target_;
};

}  // namespace

Plan::Plan(Steps surveyed, const std::vector<TensorFacts>& tensors, Target target, int thread_count,
           int cluster, bool can_fetch)
    : steps(std::move(surveyed)), threads(thread_count), layouts(steps.size()), of(steps.size()) {
  Planner planner(*this, target);
  planner.move_dots_to_additions();
  planner.choose_products();
  if (can_fetch) choose_rings(*this, tensors, cluster);
  planner.choose_layouts();
  planner.choose_banded_accesses(tensors);
  planner.find_invariant_factors();
  if (rings.empty()) return;
  // Registers can move only between whole warpgroups, and it takes several to need that.
  moves_registers = multiplies() && kit::best_tensor_cores(target) != TensorCores::mma_sync &&
                    threads % warpgroup_threads == 0 && threads > warpgroup_threads;
  fetching = moves_registers ? warpgroup_threads
             : copies()      ? std::min(threads, warpgroup_threads)
                             : warp_threads;
  // Narrow products are over before one warpgroup has worked out the next addresses.
  if (copies() && threads == 2 * warpgroup_threads &&
      SumRegisters(*this).allow_four_warpgroups(true))
    fetching = threads;
}

bool Plan::multiplies() const {
  return std::ranges::any_of(of, [](const StepPlan& step) { return step.product.has_value(); });
}

int Plan::fetching_registers() const {
  const bool has_two_warpgroups = threads == 2 * warpgroup_threads;
  const std::int64_t sums = SumRegisters(*this).all;
  if (fetching == threads) return !copies() ? 24 : sums <= 64 ? 104 : 80;
  if (!copies()) return !has_two_warpgroups ? 32 : sums <= 192 ? 40 : 24;
  // Each thread keeps the addresses of its rows, so it gets what the sums leave over.
  return has_two_warpgroups && sums <= 128 ? 120 : 56;
}

bool Plan::pair_up() {
  const SumRegisters sums(*this);
  // With fewer, two blocks fit as they are.
  constexpr int many_sums = 128;
  if (threads != warpgroup_threads || rings.empty() || sums.all < many_sums ||
      !sums.allow_four_warpgroups(copies()))
    return false;
  resident_blocks = 2;
  moves_registers = true;
  fetching = warpgroup_threads;
  return true;
}

bool Plan::copies() const {
  return std::ranges::any_of(rings,
                             [](const Ring& ring) { return ring.filler == Filler::cp_async; });
}

BandBuffer Plan::band_buffer(int step) const {
  const Shape band = of[step].product->band_shape();
  const DType type = steps[step].type;
  // TMA holds on to its buffer for longer, so it gets more at once.
  const bool adds = steps[step].is_addition;
  const int line_bytes = adds && band[0] == 16 ? 256 : 128;
  const Shape shape{band[0], std::gcd(band[1], elements_in(type, line_bytes))};
  return {detail::text(adds ? "added " : "", "bands of ", type, detail::shape_text(shape)),
          SharedLayout::swizzled(type, shape).repeated(threads / warp_threads)};
}

bool Plan::moves_bands(int step) const {
  return has_band_buffers && steps[step].access && of[step].product;
}

bool Plan::ends_straight_code(int step) const {
  return step + 1 == steps.count() || steps[step + 1].region != steps[step].region ||
         steps[step + 1].is_past_exit != steps[step].is_past_exit;
}

bool Plan::grow(std::int64_t spare_bytes) {
  // Each buffer's alignment could cost this much.
  constexpr std::int64_t padding = 1024;
  spare_bytes -= padding;
  const std::int64_t before = spare_bytes;
  const auto affords = [&](std::int64_t bytes) {
    if (bytes > spare_bytes) return false;
    spare_bytes -= bytes;
    return true;
  };
  const auto deepen = [&](bool pipelined, int stages) {
    for (Ring& ring : rings) {
      if (ring.is_pipelined == pipelined && ring.stages == stages - 1 &&
          stages <= ring.most_stages &&
          affords(bytes_of(ring.layout.dtype, ring.layout.repeated(2).layout.mode(0)(1)) + 16))
        ring.stages = stages;
    }
  };
  deepen(true, 2);
  std::map<std::string, std::int64_t> band_buffers;
  for (int i = 0; i < steps.count(); ++i) {
    const Step& step = steps[i];
    if (step.access && of[i].product)
      band_buffers[band_buffer(i).name] = band_buffer(i).layout.bytes() + padding;
    of[i].stays_in_shared =
        of[i].is_invariant_factor &&
        affords(bytes_of(step.type, detail::element_count(step.shape)) + padding);
  }
  std::int64_t band_bytes = 0;
  for (const auto& [name, bytes] : band_buffers) band_bytes += bytes;
  has_band_buffers = affords(band_bytes);
  for (int i = 0; i < steps.count(); ++i) {
    const Step& step = steps[i];
    // A transposing buffer has 16 bytes more for every few lines.
    if (step.access && !of[i].ring &&
        (step.access->vector > 1 || step.kind == Kind::load || step.kind == Kind::store) &&
        !suits(*layouts[i], *step.access))
      of[i].coalesces = affords(bytes_of(step.type, detail::element_count(step.shape)) +
                                4 * std::ranges::max(step.shape) + padding);
  }
  for (int stages = 3; stages <= 16; ++stages) deepen(true, stages);
  deepen(false, 2);
  return spare_bytes != before;
}

int choose_threads(const Steps& steps, Target target) {
  const auto size = [](const Step& step) {
    return step.kind == Kind::dot ? detail::element_count(step.shape) : 0;
  };
  const auto largest = std::ranges::max_element(steps, {}, size);
  if (largest == steps.end() || largest->kind != Kind::dot) return threads_for(steps);
  const TensorCores cores = kit::best_tensor_cores(target);
  const auto largest_share = [&](int warps) {
    std::int64_t most = 0;
    for (const Step& step : steps) {
      if (step.kind == Kind::unused) continue;
      const std::int64_t elements = detail::element_count(step.shape);
      most = std::max(
          most,
          step.kind == Kind::dot
              ? Product(step.shape, warps, cores, factor_type(steps, step)).values_per_thread()
              : elements / std::gcd(elements, warps * warp_threads));
    }
    return most;
  };
  int best = Product::warps_for(largest->shape, cores);
  // Warps that do not divide a tile hold copies. Where that overfills them, another count may not.
  constexpr std::int64_t ample_share = 128;
  constexpr int most_warps = 16;
  for (int warps = 4; warps <= most_warps && largest_share(best) > ample_share; ++warps) {
    if (largest_share(warps) < largest_share(best)) best = warps;
  }
  return warp_threads * best;
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
