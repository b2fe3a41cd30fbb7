#include "levels/block/fetching_code.hpp"

#include <lanewise/dsl.hpp>

#include <algorithm>
#include <set>

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

namespace ir = detail::ir;
using ir::Family;
using ir::Opcode;

/// The author's own lines always end with a newline.
bool is_mark(const ir::Op& op) { return op.opcode == Opcode::print && op.text.empty(); }

/// What the computing threads may do without the fetching one.
bool is_theirs_alone(const ir::Op& op) {
  const ir::OpRow& row = ir::row(op.opcode);
  return row.effect == ir::Effect::writes && !is_mark(op) &&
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

/// Which tensors' storage each value may point into.
class Addresses {
 public:
  Addresses(const ir::Region& body, const std::vector<TensorFacts>& tensors)
      : into_(detail::at().module.values.size()) {
    const ir::Module& module = detail::at().module;
    // Twice, for variables that a loop carries.
    for (int pass = 0; pass < 2; ++pass) {
      ir::for_each_op(body, [&](const ir::Op& op) {
        if (op.opcode == Opcode::parameter) {
          const ir::Parameter& parameter = module.parameters[op.attribute<std::size_t>(0)];
          if (parameter.kind == ir::Parameter::Kind::address)
            into_[op.results[0]] = {tensors[static_cast<std::size_t>(parameter.source)].storage};
        } else if (op.opcode == Opcode::write) {
          into_[op.operands[0]].merge(of(op));
        } else if (ir::row(op.opcode).family <= Family::math) {
          for (const ir::ValueId result : op.results) into_[result].merge(of(op));
        }
      });
    }
  }

  [[nodiscard]] std::set<int> of(const ir::Op& op) const {
    std::set<int> all;
    for (const ir::ValueId operand : op.operands)
      all.insert(into_[operand].begin(), into_[operand].end());
    return all;
  }

 private:
  std::vector<std::set<int>> into_;
};

bool is_uniform(const ir::Op& op) {
  if (op.opcode == Opcode::special) return op.attribute<ir::Special>(0) != ir::Special::thread;
  if (op.opcode == Opcode::load) return op.attribute<ir::Space>(0) == ir::Space::global;
  return is_mark(op) ||
         (op.opcode != Opcode::clock && ir::row(op.opcode).family <= Family::fast_math);
}

}  // namespace

Value unknown_value(DType type) { return detail::emit(Opcode::clock, {}, {}, {u32})[0].to(type); }

void mark_fetch(const GlobalTensor& view, int step) {
  detail::emit(Opcode::print, {constant(i64, step), view_of(view).address()});
}

bool can_run_ahead(const Plan& plan, const std::vector<TensorFacts>& tensors) {
  detail::Tracer& tracer = detail::at();
  ir::Region body = tracer.current_ops();
  erase_ops(body, [&](const ir::Op& op) {
    return is_mark(op) &&
           !plan.of[static_cast<int>(tracer.module.values[op.operands[0]].bits)].ring;
  });
  const Addresses addresses(body, tensors);
  std::set<int> changing;
  for (const Step& step : plan.steps) {
    if (step.access && step.access->mode != Access::Mode::read)
      changing.insert(tensors[static_cast<std::size_t>(step.access->argument)].storage);
  }
  std::set<ir::ValueId> lost;
  ir::for_each_op(body, [&](const ir::Op& op) {
    if (!is_theirs_alone(op)) return;
    if (op.opcode != Opcode::copy_async) changing.merge(addresses.of(op));
    lost.insert(op.results.begin(), op.results.end());
  });
  bool can = true;
  ir::for_each_op(fetching_part(body), [&](const ir::Op& op) {
    const bool reads = op.opcode == Opcode::load || is_mark(op);
    can = can && is_uniform(op) &&
          std::ranges::none_of(op.operands, [&](ir::ValueId id) { return lost.contains(id); }) &&
          (!reads ||
           std::ranges::none_of(addresses.of(op), [&](int s) { return changing.contains(s); }));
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
