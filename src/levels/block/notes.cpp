#include "levels/block/notes.hpp"

#include "levels/scalar_functions.hpp"

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

using detail::text;

std::string why_not_fetched(const Plan& plan, const Step& step, const TensorFacts& tensor) {
  const Access& access = *step.access;
  if (tensor.is_written) {
    return text("the kernel writes parameter ", tensor.place,
                ", or one that overlaps it; read from a tensor that it does not write");
  }
  if (!access.suits_tma && !access.suits_cp_async) {
    if (!access.narrowed_by.empty()) return access.narrowed_by;
    if (step.kind == Kind::gather) {
      return "its elements are not in runs; let the coordinate of the contiguous axis alone vary "
             "along one axis";
    }
    if (bytes_of(step.type, access.vector) < 4) {
      return "the tile has under 4 bytes along the tensor's contiguous axis; lay the tensor out "
             "along the tile's long axis";
    }
    return "its mask can cut a vector; mask whole rows, clip the view, or use where() after the "
           "load";
  }
  if (!step.is_replayable) {
    return "its coordinates or mask come from a map, a reduction, a variable or a tensor that the "
           "kernel writes; compute them from loads, arange and operators";
  }
  if (!access.is_foreseeable) {
    return "its place, or some loop's count, depends on a thread's index, an atomic, a Tile or "
           "memory "
           "that the kernel writes, or the kernel drives TMA itself; take such a value through "
           "item()";
  }
  return plan.threads > most_threads_beside_fetching
             ? text("no threads are left to fetch; use at most ", most_threads_beside_fetching)
             : "the kernel's tiles do not fit in shared memory; use smaller ones";
}

void note_ring(const Plan& plan, const Step& step, const Ring& ring) {
  const std::string means = ring.filler == Filler::cp_async
                                ? text("cp.async from ", plan.fetching, " threads")
                            : ring.filler == Filler::multicast ? "TMA, multicast to the cluster"
                                                               : "TMA";
  note(text("parameter ", ring.parameter, " is fetched ahead by ", means, ", into ", ring.stages,
            ring.stages == 1 ? " stage" : " stages"));
  if (ring.stages < step.stages) {
    note(text("only ", ring.stages, " of ", step.stages,
              " stages fit in shared memory; use smaller tiles"),
         ring.stages < 3);
  }
  if (step.stages == 0 && step.in_loop)
    note("its loop is not pipelined, so it is at most one pass ahead; write pipelined(range(...))",
         true);
  if (ring.filler == Filler::tma && cluster::blocks() > 1 && !step.access->is_cluster_wide)
    note("each block of the cluster fetches its own");
}

void note_product(const Plan& plan, const Step& step, const Product& product) {
  const TensorCores best = kit::best_tensor_cores(detail::at().module.target);
  if (product.cores() != best) {
    note(text("a product of ", detail::shape_text(step.shape), " over ", plan.threads,
              " threads takes mma.sync; ",
              best == TensorCores::wgmma ? "wgmma needs rows in multiples of 64, threads of 128, "
                                           "and sums that fit in registers. With few rows, "
                                           "multiply the transposes in the other order"
                                         : "tcgen05 needs rows in multiples of 128, columns of 16 "
                                           "up to 256, and room in tensor memory"),
         true);
  } else if (product.has_copies()) {
    note("it is too small to divide among all the warps, so some repeat it");
  }
}

}  // namespace

void note_plan(const Plan& plan, const std::vector<TensorFacts>& tensors, bool threads_were_given) {
  note(text(
      plan.threads, " threads compute",
      threads_were_given  ? ""
      : plan.multiplies() ? ", to suit the largest product"
                          : ", to suit the largest tile",
      plan.fetching == 0 ? "" : text("; ", plan.copies() ? plan.fetching : 1, " more to fetch")));
  const std::vector<int> wanted = worth_fetching(plan.steps);
  const detail::ir::Location definition = detail::at().location;
  for (int i = 0; i < plan.steps.count(); ++i) {
    const Step& step = plan.steps[i];
    const StepPlan& of = plan.of[i];
    detail::at().location = step.location;
    if (step.kind == Kind::dot) note_product(plan, step, *of.product);
    if (!step.access) continue;
    if (of.ring) note_ring(plan, step, plan.rings[*of.ring]);
    if (!of.ring && std::ranges::find(wanted, i) != wanted.end()) {
      const TensorFacts& tensor = tensors[static_cast<std::size_t>(step.access->argument)];
      note("it is not fetched ahead: " + why_not_fetched(plan, step, tensor), true);
    }
    if (of.ring && plan.rings[*of.ring].filler == Filler::tma && plan.multiplies() &&
        detail::at().module.cluster == 1 &&
        tensors[static_cast<std::size_t>(step.access->argument)].straddles_lines) {
      note(
          "its rows do not start on 128 bytes, which slows TMA unless blocks share tiles. A launch "
          "pairs them if the grid is even and the kernel cannot tell; otherwise set "
          "BlockOptions::cluster, or pad the rows",
          true);
    }
    const bool is_by_tma = of.ring && plan.rings[*of.ring].filler != Filler::cp_async;
    const bool has_no_vectors = step.access->mode == Access::Mode::update && !is_float(step.type);
    if (!is_by_tma && !has_no_vectors && !step.access->narrowed_by.empty() &&
        detail::element_count(step.shape) > plan.threads) {
      note(text("it moves ", bytes_of(step.type, step.access->vector),
                " bytes at a time: ", step.access->narrowed_by),
           true);
    }
  }
  detail::at().location = definition;
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
