// Which reads are fetched ahead, into which stages, and where those are released.

#include "levels/block/plan.hpp"
#include "levels/block/uses.hpp"

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

bool is_swizzled(const Step& step) {
  const auto axis = static_cast<std::size_t>(step.access->contiguous_axis);
  return step.shape.size() == 2 && step.shape[axis] % elements_in(step.type, 16) == 0 &&
         step.shape[1 - axis] % 8 == 0;
}

SharedLayout stage_layout(const Step& step) {
  const int axis = step.access->contiguous_axis;
  if (is_swizzled(step)) return SharedLayout::swizzled(step.type, step.shape, axis);
  // Row-major, but with the contiguous axis innermost.
  std::vector<Layout> modes;
  std::int64_t stride = step.shape[static_cast<std::size_t>(axis)];
  for (int each = static_cast<int>(step.shape.size()); each-- > 0;) {
    const std::int64_t extent = step.shape[static_cast<std::size_t>(each)];
    modes.insert(modes.begin(),
                 Layout(extent, each == axis ? 1 : std::exchange(stride, stride * extent)));
  }
  return {.dtype = step.type, .layout = Layout::of_modes(modes)};
}

Filler filler_of(const Step& step, int cluster) {
  const Access& access = *step.access;
  const std::int64_t line = step.shape[static_cast<std::size_t>(access.contiguous_axis)];
  if (!access.suits_tma) return Filler::cp_async;
  const bool divides =
      is_swizzled(step) && detail::element_count(step.shape) / line % (8L * cluster) == 0;
  return cluster > 1 && access.is_cluster_wide && divides ? Filler::multicast : Filler::tma;
}

/// cp.async takes more threads, which one tile or a small one does not repay.
bool repays_copying(const Step& step) {
  constexpr std::int64_t least_bytes = 256;
  return step.in_loop && bytes_of(step.type, detail::element_count(step.shape)) >= least_bytes;
}

void give_ring(Plan& plan, int load, const Uses& uses, int parameter, Filler filler) {
  const Step& step = plan.steps[load];
  // A release must happen exactly once for each load, so it belongs to a step in the same region.
  int release = uses.last;
  while (release < plan.steps.count() && plan.steps[release].region != step.region) ++release;
  const bool is_prompt = release < plan.steps.count();
  const bool only_by_wgmma =
      uses.only_as_factor && !uses.products.empty() &&
      std::ranges::all_of(uses.products, [&](int dot) {
        const Product& product = *plan.of[dot].product;
        // Threads may have to transpose it.
        return product.cores() == TensorCores::wgmma && !product.needs_k_contiguous();
      });
  Ring ring{.parameter = parameter,
            .filler = filler,
            .layout = stage_layout(step),
            .reader = only_by_wgmma ? Reader::wgmma : Reader::warps,
            .most_stages = step.stages > 0 ? step.stages : 1 + static_cast<int>(step.in_loop),
            .is_pipelined = step.stages > 0,
            .free_from = is_prompt ? std::optional(release) : std::nullopt,
            .is_refilled = step.in_loop || filler == Filler::multicast};
  const auto shared = std::ranges::find_if(plan.rings, [&](const Ring& other) {
    return is_prompt && other.parameter == ring.parameter && other.filler == ring.filler &&
           other.reader == ring.reader && other.layout.layout == ring.layout.layout &&
           other.layout.swizzle == ring.layout.swizzle && other.free_from.value_or(load) < load;
  });
  const auto index = static_cast<std::size_t>(shared - plan.rings.begin());
  if (shared == plan.rings.end()) {
    plan.rings.push_back(ring);
  } else {
    shared->most_stages = std::max(shared->most_stages, ring.most_stages);
    shared->is_pipelined = shared->is_pipelined || ring.is_pipelined;
    shared->free_from = release;
    shared->is_refilled = true;
  }
  plan.of[load].ring = index;
  for (const int dot : uses.products) plan.of[dot].rings_read.push_back(index);
  if (is_prompt) {
    StepPlan& at = plan.of[release];
    (release == uses.last ? at.releases_after : at.releases_before).push_back(index);
  }
}

}  // namespace

std::vector<int> worth_fetching(const Steps& steps) {
  const ByStep<std::vector<int>> users = users_of(steps);
  std::vector<int> reads;
  for (int i = 0; i < steps.count(); ++i) {
    const Step& step = steps[i];
    if (!step.access || step.access->mode != Access::Mode::read) continue;
    if ((step.stages > 0 || !uses_of(steps, users, i).products.empty()) &&
        (step.access->suits_tma || repays_copying(step)))
      reads.push_back(i);
  }
  return reads;
}

void choose_rings(Plan& plan, const std::vector<TensorFacts>& tensors, int cluster) {
  Steps& steps = plan.steps;
  std::vector<int> reads = worth_fetching(steps);
  std::erase_if(reads, [&](int i) { return !steps[i].access->is_foreseeable; });
  // The fetching threads work out coordinates and masks for themselves.
  for (const int i : reads) {
    if (!steps[i].access->refills) steps[i].inputs.clear();
  }
  drop_unused(steps);
  const ByStep<std::vector<int>> users = users_of(steps);
  for (const int i : reads) {
    if (steps[i].kind == Kind::unused) continue;
    const Access& access = *steps[i].access;
    // To put in another fill, the load itself takes the stage into registers.
    give_ring(plan, i, access.refills ? Uses{.last = i} : uses_of(steps, users, i),
              tensors[static_cast<std::size_t>(access.argument)].place,
              filler_of(steps[i], cluster));
  }
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
