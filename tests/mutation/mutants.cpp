#include "mutation/mutants.hpp"

#include <algorithm>
#include <array>
#include <ranges>

namespace lanewise::test {
namespace {

namespace ir = detail::ir;
using enum ir::Opcode;

struct Change {
  std::string_view name;
  bool (*applies)(const ir::Op&);
  /// Changes `region[at]`.
  void (*apply)(ir::Module&, ir::Region& region, std::size_t at);
};

template <int Delta>
void shift_attribute(ir::Module& /*module*/, ir::Region& region, std::size_t at) {
  region[at].attributes[0].value += Delta;
}

template <ir::Opcode With, int Constant>
void alter_second_operand(ir::Module& module, ir::Region& region, std::size_t at) {
  const auto constant = static_cast<ir::ValueId>(module.values.size());
  module.values.push_back({u32, ir::ValueKind::constant, Constant});
  module.values.push_back({u32, ir::ValueKind::result});
  const ir::ValueId before = std::exchange(region[at].operands[1], constant + 1);
  region.insert(region.begin() + static_cast<std::ptrdiff_t>(at),
                {.opcode = With, .operands = {before, constant}, .results = {constant + 1}});
}

bool expects_bytes(const ir::Op& op) {
  return op.opcode == mbarrier_arrive && op.operands.size() == 2;
}
bool counts_threads(const ir::Op& op) {
  return op.opcode == barrier_sync || op.opcode == barrier_arrive;
}

constexpr auto changes = std::to_array<Change>({
    {"removed", [](const ir::Op&) { return true; },
     [](ir::Module&, ir::Region& region, std::size_t at) {
       region.erase(region.begin() + static_cast<std::ptrdiff_t>(at));
     }},
    {"with the other parity", [](const ir::Op& op) { return op.opcode == mbarrier_wait; },
     alter_second_operand<bit_xor, 1>},
    {"expecting 16 bytes more", expects_bytes, alter_second_operand<add, 16>},
    {"expecting half the bytes", expects_bytes, alter_second_operand<shr, 1>},
    {"with one more arrival", [](const ir::Op& op) { return op.opcode == mbarrier_init; },
     shift_attribute<1>},
    {"with one arrival fewer",
     [](const ir::Op& op) { return op.opcode == mbarrier_init && op.attribute(0) > 1; },
     shift_attribute<-1>},
    {"leaving one more group pending",
     [](const ir::Op& op) {
       return op.opcode == wgmma_wait || op.opcode == tma_wait || op.opcode == copy_wait;
     },
     shift_attribute<1>},
    {"with one more warp", counts_threads, shift_attribute<32>},
    {"with one warp fewer", counts_threads, shift_attribute<-32>},
    {"relaxed",
     [](const ir::Op& op) { return op.opcode == cluster_arrive && op.attribute(0) == 0; },
     shift_attribute<1>},
    {"with 32 more registers", [](const ir::Op& op) { return op.opcode == set_registers; },
     shift_attribute<32>},
});

/// Returns whether the op was in this region. `skip` counts down the ops before it.
bool apply_within(ir::Module& module, ir::Region& region, const Change& change, std::size_t& skip) {
  for (std::size_t at = 0; at < region.size(); ++at) {
    if (synchronises(region[at]) && skip-- == 0) {
      change.apply(module, region, at);
      return true;
    }
    for (ir::Region& nested : region[at].regions) {
      if (apply_within(module, nested, change, skip)) return true;
    }
  }
  return false;
}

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

/// Whether anything but the block's own threads can signal its mbarriers.
bool is_signalled_from_outside(const Kernel& kernel) {
  return kernel.cluster() > 1 || std::ranges::any_of(hardware_ops(kernel), [](const ir::Op* op) {
           return op->opcode == tma_load || op->opcode == tcgen05_commit;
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

}  // namespace

bool synchronises(const ir::Op& op) {
  constexpr std::array opcodes{fence,
                               copy_commit,
                               copy_wait,
                               warp_sync,
                               barrier_sync,
                               barrier_arrive,
                               cluster_arrive,
                               cluster_wait,
                               set_registers,
                               mbarrier_init,
                               mbarrier_arrive,
                               mbarrier_wait,
                               fence_mbarrier_init,
                               tma_commit,
                               tma_wait,
                               fence_proxy_async,
                               wgmma_fence,
                               wgmma_commit,
                               wgmma_wait,
                               tmem_free,
                               tmem_wait,
                               tmem_fence,
                               tcgen05_commit};
  return std::ranges::find(opcodes, op.opcode) != opcodes.end();
}

std::vector<Mutation> mutations(const Kernel& kernel) {
  std::vector<Mutation> all;
  std::size_t position = 0;
  ir::for_each_op(detail::module_of(kernel).body, [&](const ir::Op& op) {
    if (!synchronises(op)) return;
    for (const Change& change : changes) {
      if (change.applies(op)) all.push_back({position, &op, change.name});
    }
    ++position;
  });
  return all;
}

Kernel mutated(const Kernel& kernel, const Mutation& mutation) {
  ir::Module module = detail::module_of(kernel);
  std::size_t skip = mutation.position;
  apply_within(module, module.body, *std::ranges::find(changes, mutation.change, &Change::name),
               skip);
  return detail::make_kernel(std::move(module));
}

std::string to_string(const Mutation& mutation) {
  return detail::text(mutation.op->location, ": '", ir::row(mutation.op->opcode).name, "' (op ",
                      mutation.position, ") ", mutation.change);
}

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
  if (op.opcode == warp_sync && (precedes_stmatrix(kernel, op) || follows_ldmatrix(kernel, op)))
    return "ldmatrix and stmatrix themselves wait for the whole warp";
  if (op.opcode == fence_mbarrier_init && !is_signalled_from_outside(kernel))
    return "only the block's own threads use its mbarriers, after a block barrier";
  if (op.opcode == tmem_fence && op.attribute<bool>(0) && precedes_product(kernel, op))
    return "a product has another fence before it, or only TMA had signalled the barrier";
  return std::nullopt;
}

}  // namespace lanewise::test
