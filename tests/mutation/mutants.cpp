#include "mutation/mutants.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <map>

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

}  // namespace

std::string barrier_of(const Kernel& kernel, const ir::Op& op) {
  if (ir::row(op.opcode).family != ir::Family::mbarrier || op.operands.empty()) return "";
  const ir::Module& module = detail::module_of(kernel);
  std::map<ir::ValueId, const ir::Op*> sums;
  ir::for_each_op(module.body, [&](const ir::Op& each) {
    if (each.opcode == add) sums[each.results[0]] = &each;
  });
  const std::function<std::int64_t(ir::ValueId)> fixed_part = [&](ir::ValueId id) -> std::int64_t {
    if (module.values[id].kind == ir::ValueKind::constant)
      return static_cast<std::int64_t>(module.values[id].bits);
    const auto sum = sums.find(id);
    return sum == sums.end()
               ? 0
               : fixed_part(sum->second->operands[0]) + fixed_part(sum->second->operands[1]);
  };
  return module.allocation_before(fixed_part(op.operands[0]))->name;
}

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

std::string to_string(const Kernel& kernel, const Mutation& mutation) {
  const std::string barrier = barrier_of(kernel, *mutation.op);
  return detail::text(mutation.op->location, ": '", ir::row(mutation.op->opcode).name, "' (op ",
                      mutation.position, barrier.empty() ? "" : ", on ", barrier, ") ",
                      mutation.change);
}

}  // namespace lanewise::test
