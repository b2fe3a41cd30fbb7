#include "levels/block/fetching_code.hpp"

#include "levels/block/addresses.hpp"

#include <lanewise/dsl.hpp>

#include <algorithm>
#include <set>

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

using ir::Family;
using ir::Opcode;

bool is_mark(const ir::Op& op) { return op.opcode == Opcode::mark; }

/// What the computing threads may do without the fetching one.
bool is_theirs_alone(const ir::Op& op) {
  const ir::OpRow& row = ir::row(op.opcode);
  return row.effect == ir::Effect::writes &&
         (row.family == Family::memory || row.family == Family::warp || row.family == Family::mma ||
          row.family == Family::user || op.opcode == Opcode::span_mark ||
          op.opcode == Opcode::barrier_sync || op.opcode == Opcode::barrier_arrive);
}

void erase_ops(ir::Region& region, const std::function<bool(const ir::Op&)>& is_unwanted) {
  std::erase_if(region, is_unwanted);
  for (ir::Op& op : region) {
    for (ir::Region& nested : op.regions) erase_ops(nested, is_unwanted);
  }
}

ir::Region fetching_part(ir::Region region) {
  ir::Module part;
  part.values = detail::at().module.values;
  part.body = std::move(region);
  erase_ops(part.body, is_theirs_alone);
  ir::DeadCodeRemoval::run(part);
  return std::move(part.body);
}

}  // namespace

void mark_fetch(const GlobalTensor& view, int step) {
  detail::emit(Opcode::mark, {view_of(view).address()}, {step});
}

bool can_run_ahead(const Plan& plan, const std::vector<TensorFacts>& tensors) {
  detail::Tracer& tracer = detail::at();
  ir::Region body = tracer.current_ops();
  erase_ops(body,
            [&](const ir::Op& op) { return is_mark(op) && !plan.of[op.attribute<int>(0)].ring; });
  const Addresses addresses(body, tensors);
  Storages changing = 0;
  for (const Step& step : plan.steps) {
    if (step.access && step.access->mode != Access::Mode::read)
      changing |= storages_of(tensors[static_cast<std::size_t>(step.access->argument)]);
  }
  std::set<ir::ValueId> lost;
  ir::for_each_op(body, [&](const ir::Op& op) {
    if (!is_theirs_alone(op)) return;
    if (op.opcode != Opcode::copy_async) changing |= addresses.of(op);
    lost.insert(op.results.begin(), op.results.end());
  });
  bool can = true;
  ir::for_each_op(fetching_part(body), [&](const ir::Op& op) {
    const bool reads = op.opcode == Opcode::load || is_mark(op);
    can = can && is_uniform(op) &&
          std::ranges::none_of(op.operands, [&](ir::ValueId id) { return lost.contains(id); }) &&
          (!reads || (addresses.of(op) & changing) == 0);
  });
  return can;
}

void trace_fetching(int threads, const std::function<void()>& body) {
  detail::Tracer& tracer = detail::at();
  ir::Module& module = tracer.module;
  const detail::Team team = std::exchange(tracer.team, {0, threads, 0});
  // Whatever the body allocates here is for the code that is dropped.
  const auto before = std::tuple(module.shared, module.shared_bytes, module.barrier_names,
                                 tracer.first_warpgroup_barrier);
  tracer.open_region();
  body();
  for (ir::Op& op : fetching_part(detail::at().close_region()))
    tracer.current_ops().push_back(std::move(op));
  std::tie(module.shared, module.shared_bytes, module.barrier_names,
           tracer.first_warpgroup_barrier) = before;
  tracer.team = team;
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
