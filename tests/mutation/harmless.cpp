#include "mutation/harmless.hpp"

#include <algorithm>
#include <array>
#include <ranges>

namespace lanewise::test {
namespace {

namespace ir = detail::ir;
using enum ir::Opcode;

/// In program order, less those that only compute.
std::vector<const ir::Op*> hardware_ops(const Kernel& kernel) {
  std::vector<const ir::Op*> ops;
  ir::for_each_op(detail::module_of(kernel).body, [&](const ir::Op& op) {
    if (ir::row(op.opcode).family >= ir::Family::memory) ops.push_back(&op);
  });
  return ops;
}

/// Whether it follows a main loop's last wait, in a GEMM whose blocks have one tile each.
bool is_last_release_of_split(const Kernel& kernel, const ir::Op& arrival) {
  if (!kernel.name().starts_with("gemm") || kernel.threads() % 128 == 0) return false;
  const std::vector<const ir::Op*> ops = hardware_ops(kernel);
  const auto last_wait = std::ranges::find(ops | std::views::reverse, wgmma_wait, &ir::Op::opcode);
  const auto release =
      std::ranges::find(last_wait.base(), ops.end(), mbarrier_arrive, &ir::Op::opcode);
  return last_wait != ops.rend() && release != ops.end() && *release == &arrival;
}

/// Whether a warpgroup stores its pieces together, through a ring of more than two buffers.
bool has_deep_shared_ring(const Kernel& kernel) {
  const std::vector<const ir::Op*> ops = hardware_ops(kernel);
  return std::ranges::adjacent_find(ops, [](const ir::Op* wait, const ir::Op* next) {
           return wait->opcode == tma_wait && wait->attribute(0) > 0 &&
                  next->opcode == barrier_sync;
         }) != ops.end();
}

/// Whether it is such a ring's last wait for a free buffer, or the commit that only that wait
/// needs.
bool ends_shared_ring(const Kernel& kernel, const ir::Op& op) {
  const std::vector<const ir::Op*> ops = hardware_ops(kernel);
  const auto sync =
      std::adjacent_find(ops.rbegin(), ops.rend(), [](const ir::Op* next, const ir::Op* wait) {
        return wait->opcode == tma_wait && next->opcode == barrier_sync;
      });
  if (sync == ops.rend()) return false;
  const auto commit = std::ranges::find(sync, ops.rend(), tma_commit, &ir::Op::opcode);
  return sync[1] == &op || (commit != ops.rend() && *commit == &op);
}

bool precedes_stmatrix(const Kernel& kernel, const ir::Op& op) {
  const std::vector<const ir::Op*> ops = hardware_ops(kernel);
  const auto next = std::ranges::find(ops, &op) + 1;
  return next < ops.end() && (*next)->opcode == store_matrix;
}

/// Whether only a fence is between it and an ldmatrix before it.
bool follows_ldmatrix(const Kernel& kernel, const ir::Op& op) {
  const std::vector<const ir::Op*> ops = hardware_ops(kernel);
  const auto at = std::ranges::find(ops, &op);
  return at - ops.begin() >= 2 && at[-2]->opcode == load_matrix &&
         at[-1]->opcode == fence_proxy_async;
}

/// Whether another block or another proxy can signal its mbarriers. tcgen05.commit uses the generic
/// one.
bool is_signalled_from_outside(const Kernel& kernel) {
  return kernel.cluster() > 1 || std::ranges::any_of(hardware_ops(kernel), [](const ir::Op* op) {
           return op->opcode == tma_load;
         });
}

bool is_last_of_its_kind(const Kernel& kernel, const ir::Op& op) {
  const std::vector<const ir::Op*> ops = hardware_ops(kernel);
  return std::none_of(std::ranges::find(ops, &op) + 1, ops.end(),
                      [&](const ir::Op* later) { return later->opcode == op.opcode; });
}

/// Whether it is in the thread that issues products, with only waits and fences before the next.
bool precedes_product(const Kernel& kernel, const ir::Op& fence) {
  const std::vector<const ir::Op*> ops = hardware_ops(kernel);
  const auto next = std::find_if(std::ranges::find(ops, &fence), ops.end(), [](const ir::Op* op) {
    return op->opcode != tmem_fence && op->opcode != mbarrier_wait;
  });
  return next != ops.end() && ir::row((*next)->opcode).family == ir::Family::tcgen05;
}

/// Whether it is in a loop that takes turns at the tensor cores, but multiplies nothing.
bool only_stands_by(const Kernel& kernel, const ir::Op& wait) {
  bool stands_by = false;
  ir::for_each_op(detail::module_of(kernel).body, [&](const ir::Op& outer) {
    for (const ir::Region& region : outer.regions) {
      const auto has = [&](ir::Opcode opcode) {
        return std::ranges::find(region, opcode, &ir::Op::opcode) != region.end();
      };
      if (std::ranges::any_of(region, [&](const ir::Op& op) { return &op == &wait; }))
        stands_by = has(barrier_arrive) && !has(wgmma_commit);
    }
  });
  return stands_by;
}

/// The nearest op of one of these kinds before it, in program order.
const ir::Op* previous_of(const Kernel& kernel, const ir::Op& op,
                          std::initializer_list<ir::Opcode> kinds) {
  const ir::Op* found = nullptr;
  for (const ir::Op* each : hardware_ops(kernel)) {
    if (each == &op) break;
    if (std::ranges::count(kinds, each->opcode) > 0) found = each;
  }
  return found;
}

/// Whether no loop waits on this mbarrier.
bool is_awaited_once(const Kernel& kernel, const std::string& barrier) {
  bool repeats = false;
  ir::for_each_op(detail::module_of(kernel).body, [&](const ir::Op& outer) {
    if (outer.opcode != loop) return;
    ir::for_each_op(outer.regions[0], [&](const ir::Op& op) {
      repeats = repeats || (op.opcode == mbarrier_wait && barrier_of(kernel, op) == barrier);
    });
  });
  return !repeats;
}

/// Whether a loop also waits for some other ring's stages to be free.
bool has_other_rings(const Kernel& kernel, const std::string& barrier) {
  return std::ranges::any_of(detail::module_of(kernel).shared,
                             [&](const ir::SharedAllocation& other) {
                               return other.name != barrier && other.name.ends_with(" empty") &&
                                      !is_awaited_once(kernel, other.name);
                             });
}

std::optional<std::string_view> why_harmless_in_sm90_backward(const Kernel& kernel,
                                                              const ir::Op& op) {
  const std::string barrier = barrier_of(kernel, op);
  if (op.opcode == mbarrier_wait || op.opcode == mbarrier_init) {
    if (barrier == "items empty")
      return "the held tile's one stage already keeps the loader within an item of the others";
    if (barrier.ends_with(" empty") && barrier.find_first_of("qkvd") == 0 && barrier != "dQ empty")
      return "two streams are fetched in turn, and the release of one follows that of the other";
    if (barrier == "q full") return "the warpgroup that handed P over has waited for those queries";
  }
  const ir::Op* before = previous_of(kernel, op, {wgmma_wait, wgmma_commit});
  if (op.opcode == wgmma_fence && before != nullptr && before->opcode == wgmma_commit)
    return "the fence of the product before came after every write to these registers";
  const bool is_loaders = before == nullptr;
  const bool fences_global =
      op.opcode == fence_proxy_async && op.attribute<ir::Space>(0) == ir::Space::global;
  if (is_loaders && (fences_global || (op.opcode == tma_wait && !op.attribute<bool>(1))))
    return "additions to dQ are atomic, so this only fixes their order";
  if (is_loaders && (op.opcode == fence_proxy_async || op.opcode == warp_sync))
    return "the next tensor's rows are cleared and fenced too, before the held tiles arrive";
  before = previous_of(kernel, op, {warp_sync, ir::Opcode::store, store_matrix});
  if (op.opcode == warp_sync && before != nullptr && before->opcode == warp_sync)
    return "nothing has been stored since the warp last met";
  return std::nullopt;
}

/// Of the GEMM that unpacks its weights in pieces.
std::optional<std::string_view> why_harmless_in_unpacking(const ir::Op& op) {
  if (op.opcode == wgmma_wait || op.opcode == wgmma_commit)
    return "a piece's wait only frees registers early; the step's last covers its product too";
  if (op.opcode == fence_proxy_async || op.opcode == warp_sync)
    return "the first step releases no stage, and the second orders the reads of both";
  return std::nullopt;
}

/// Each step of the upper levels, and each collective, orders its own accesses without knowing of
/// its neighbours. The report of a missing one is tested where it is the only one of its kind.
std::optional<std::string_view> why_harmless_at_upper_levels(const Kernel& kernel,
                                                             const ir::Op& op) {
  const std::string barrier = barrier_of(kernel, op);
  if (barrier.ends_with(" empty") && is_awaited_once(kernel, barrier))
    return "a tile that is fetched once is never overwritten";
  if (barrier.ends_with(" empty") && op.opcode != mbarrier_arrive &&
      has_other_rings(kernel, barrier))
    return "two streams are fetched in turn, and the release of one follows that of the other";
  if ((op.opcode == copy_wait || op.opcode == copy_commit) && is_last_of_its_kind(kernel, op))
    return "every copy that is read was awaited before; this is for a thread to outlive the rest";
  constexpr std::array orders{fence_mbarrier_init, warp_sync, barrier_sync, fence_proxy_async,
                              tmem_fence,          tmem_wait, wgmma_commit, wgmma_wait};
  if (std::ranges::count(orders, op.opcode) > 0 &&
      std::ranges::count(hardware_ops(kernel), op.opcode, &ir::Op::opcode) > 1)
    return "a neighbouring step of the upper levels has the same barrier, fence or wait";
  return std::nullopt;
}

}  // namespace

std::optional<std::string_view> why_harmless(const Kernel& kernel, const Mutation& mutation) {
  const ir::Op& op = *mutation.op;
  if (op.opcode == set_registers && op.attribute<bool>(1) && mutation.change == "removed") {
    return "nothing waits on a register increase; without it the assembler spills, which compile() "
           "reports";
  }
  // Ops lie side by side in their region, and neither of these kinds ends one.
  const ir::Op& next =
      op.opcode == mbarrier_init || op.opcode == wgmma_fence ? *std::next(&op) : op;
  if (kernel.name() == "softmax" && op.opcode == mbarrier_init && next.opcode != mbarrier_init) {
    return "a gather's second barrier is used only when the gather repeats, and softmax gathers "
           "once";
  }
  if (op.opcode == wgmma_fence && next.opcode == wgmma_shared &&
      detail::module_of(kernel).values[next.operands[4]].bits == 1) {
    return "a product that only adds to the one before needs no fence";
  }
  if (op.opcode == mbarrier_arrive && mutation.change == "removed" &&
      is_last_release_of_split(kernel, op)) {
    return "a split-K block has one tile, so nothing waits for its last stage to be released";
  }
  if (op.opcode == mbarrier_wait && kernel.name() == "attention_mixed" &&
      only_stands_by(kernel, op))
    return "a warpgroup with no rows reads nothing, and its turns keep it in step with the other";
  if (op.opcode == copy_wait && kernel.name().starts_with("gemm") &&
      is_last_of_its_kind(kernel, op))
    return "the portable GEMM's last wait covers only zeros past the end of K, which nothing reads";
  if ((op.opcode == tma_wait || op.opcode == tma_commit) && has_deep_shared_ring(kernel) &&
      !is_last_of_its_kind(kernel, op))
    return "a deep ring of output buffers comes round only after a later wait or commit";
  if (ends_shared_ring(kernel, op))
    return "the last piece of all frees a buffer that nothing takes";
  if (op.opcode == warp_sync && (precedes_stmatrix(kernel, op) || follows_ldmatrix(kernel, op)))
    return "ldmatrix and stmatrix themselves wait for the whole warp";
  if (op.opcode == fence_mbarrier_init && !is_signalled_from_outside(kernel))
    return "only the block's own threads use its mbarriers, after a block barrier";
  if (op.opcode == tmem_fence && op.attribute<bool>(0) && precedes_product(kernel, op))
    return "a product has another fence before it, or only TMA had signalled the barrier";
  if (op.opcode == mbarrier_wait && kernel.name().starts_with("gemm") &&
      kernel.threads() % 128 != 0 && barrier_of(kernel, op) == "operands empty" &&
      previous_of(kernel, op, {tma_load}) != nullptr)
    return "every copy that is read was awaited before; this is for a thread to outlive the rest";
  const auto& arguments = detail::module_of(kernel).arguments;
  if (kernel.name() == "gemm_4bit") return why_harmless_in_unpacking(op);
  if (op.opcode == barrier_sync && arguments.size() > 3 && arguments[3].name == "groups" &&
      kernel.cluster() > 1 && previous_of(kernel, op, {barrier_sync, mbarrier_wait}) == nullptr)
    return "only a load comes before the roles start, so the cluster's barrier is enough";
  if (kernel.name() == "attention_backward_items" || kernel.name() == "gemm_groups" ||
      arguments[0].name == "parameter 0" || arguments[0].name == "input 0")
    return why_harmless_at_upper_levels(kernel, op);
  if (kernel.name() == "attention_backward") return why_harmless_in_sm90_backward(kernel, op);
  return std::nullopt;
}

}  // namespace lanewise::test
