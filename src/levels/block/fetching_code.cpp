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

/// What the computing threads may do without the fetching ones.
bool is_theirs_alone(const ir::Op& op) {
  const ir::OpRow& row = ir::row(op.opcode);
  return row.effect == ir::Effect::writes &&
         (row.family == Family::memory || row.family == Family::warp || row.family == Family::mma ||
          row.family == Family::user || op.opcode == Opcode::span_mark ||
          op.opcode == Opcode::barrier_sync || op.opcode == Opcode::barrier_arrive);
}

/// Leaves alone what `as_one_step` has bracketed, and drops the brackets.
void erase_ops(ir::Region& region, const std::function<bool(const ir::Op&)>& is_unwanted) {
  ir::Region kept;
  bool in_fetch = false;
  for (ir::Op& op : region) {
    const bool is_bracket = is_mark(op) && op.operands.empty();
    in_fetch = in_fetch != is_bracket;
    if (is_bracket || (!in_fetch && is_unwanted(op))) continue;
    for (ir::Region& nested : op.regions) {
      if (!in_fetch) erase_ops(nested, is_unwanted);
    }
    kept.push_back(std::move(op));
  }
  region = std::move(kept);
}

ir::Region fetching_part(ir::Region region) {
  ir::Module part;
  part.values = detail::at().module.values;
  part.body = std::move(region);
  erase_ops(part.body, is_theirs_alone);
  ir::DeadCodeRemoval::run(part);
  return std::move(part.body);
}

bool is_alike_in_cluster(const ir::Op& op) {
  if (op.opcode != Opcode::special) return is_uniform(op);
  const auto special = op.attribute<ir::Special>(0);
  return is_uniform(op) && special != ir::Special::block_x && special != ir::Special::cluster_rank;
}

Storages with_one_user(const Steps& steps, const std::vector<TensorFacts>& tensors,
                       const Addresses& addresses) {
  Storages used = 0;
  Storages shared = 0;
  for (const Step& step : steps) {
    if (!step.access) continue;
    const Storages own = storages_of(tensors[static_cast<std::size_t>(step.access->argument)]);
    shared |= std::exchange(used, used | own) & own;
  }
  ir::for_each_op(detail::at().current_ops(), [&](const ir::Op& op) {
    const bool only_computes = is_uniform(op) && op.opcode != Opcode::load;
    if (!only_computes) shared |= addresses.of(op);
  });
  for (const ir::TensorMap& map : detail::at().module.tensor_maps)
    shared |= storages_of(tensors[static_cast<std::size_t>(map.argument)]);
  return used & ~shared;
}

class Foresight {
 public:
  Foresight(Steps& steps, const std::vector<TensorFacts>& tensors,
            const std::map<ir::ValueId, int>& items)
      : body_(detail::at().current_ops()),
        addresses_(body_, tensors),
        steps_(steps),
        items_(items) {
    for (const TensorFacts& tensor : tensors)
      written_ |= tensor.is_written ? storages_of(tensor) : 0;
    ir::for_each_op(body_, [&](const ir::Op& op) {
      if (is_theirs_alone(op)) lost_.insert(op.results.begin(), op.results.end());
    });
  }

  /// Of all of these reads or none.
  bool attempt(const std::vector<int>& reads) {
    ir::Region body = body_;
    erase_ops(body, [&](const ir::Op& op) {
      return is_mark(op) && std::ranges::find(reads, op.attribute<int>(0)) == reads.end();
    });
    std::vector<int> posted;
    bool can = true;
    ir::for_each_op(fetching_part(body), [&](const ir::Op& op) {
      if (op.opcode == Opcode::undefined && items_.contains(op.results[0]))
        return posted.push_back(items_.at(op.results[0]));
      const bool touches = op.opcode == Opcode::load || is_mark(op);
      can = can && is_uniform(op) &&
            std::ranges::none_of(op.operands, [&](ir::ValueId id) { return lost_.contains(id); }) &&
            (!touches || (addresses_.of(op) & written_) == 0);
    });
    if (!can) return false;
    for (const int read : reads) steps_[read].access->is_foreseeable = true;
    for (const int item : posted) steps_[item].is_posted = true;
    return true;
  }

 private:
  const ir::Region& body_;
  Addresses addresses_;
  Steps& steps_;
  const std::map<ir::ValueId, int>& items_;
  Storages written_ = 0;
  std::set<ir::ValueId> lost_;
};

}  // namespace

void mark_fetch(const std::vector<Value>& scalars, int step) {
  detail::emit(Opcode::mark, scalars, {step});
}

bool find_written(const Steps& steps, std::vector<TensorFacts>& tensors) {
  const ir::Region& body = detail::at().current_ops();
  const Addresses addresses(body, tensors);
  const auto tensor_of = [&](const Step& step) -> const TensorFacts& {
    return tensors[static_cast<std::size_t>(step.access->argument)];
  };
  Storages written = 0;
  for (const Step& step : steps) {
    if (step.access && step.access->mode != Access::Mode::read)
      written |= storages_of(tensor_of(step));
  }
  ir::for_each_op(body, [&](const ir::Op& op) {
    if ((is_theirs_alone(op) && op.opcode != Opcode::copy_async) || op.opcode == Opcode::bulk_store)
      written |= addresses.of(op);
  });
  for (const ir::TensorMap& map : detail::at().module.tensor_maps)
    written |= map.stores ? storages_of(tensors[static_cast<std::size_t>(map.argument)]) : 0;
  const Storages alone = with_one_user(steps, tensors, addresses);
  for (TensorFacts& tensor : tensors) {
    tensor.is_written = tensor.is_written || (storages_of(tensor) & written) != 0;
    tensor.has_one_user = (storages_of(tensor) & alone) != 0;
  }
  return std::ranges::any_of(steps, [&](const Step& step) {
    return step.access && step.is_replayable && tensor_of(step).is_written;
  });
}

void foresee(Steps& steps, const std::vector<TensorFacts>& tensors,
             const std::map<ir::ValueId, int>& items, const Value& cluster_index) {
  std::vector<int> reads = worth_fetching(steps);
  std::erase_if(reads, [&](int i) {
    const Access& access = *steps[i].access;
    return !steps[i].is_replayable || (!access.suits_tma && !access.suits_cp_async);
  });
  if (reads.empty()) return;
  Foresight foresight(steps, tensors, items);
  if (!foresight.attempt(reads) && reads.size() > 1) {
    for (const int read : reads) foresight.attempt({read});
  }
  if (cluster::blocks() == 1) return;
  const ir::Region& body = detail::at().current_ops();
  const std::set alike{detail::Access::id(cluster_index)};
  const Divergence among_blocks(body, alike, is_alike_in_cluster);
  ir::for_each_op(body, [&](const ir::Op& op) {
    if (is_mark(op) && steps[op.attribute<int>(0)].access)
      steps[op.attribute<int>(0)].access->is_cluster_wide = among_blocks.agrees_at(op);
  });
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
