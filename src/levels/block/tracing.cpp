// Runs a block kernel's body as often as it takes: to survey it, and then under a plan.

#include "levels/block/tracing.hpp"

#include "levels/block/divergence.hpp"
#include "levels/block/fetching_code.hpp"
#include "levels/block/notes.hpp"
#include "levels/block/ordering.hpp"
#include "levels/block/pairing.hpp"
#include "levels/block/pass.hpp"

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

using detail::BlockParameter;

class Tracing {
 public:
  explicit Tracing(const Variant& variant)
      : variant_(variant), definition_(*variant.definition), facts_(variant.facts) {}

  Kernel run() {
    while (true) {
      Kernel kernel = planned();
      if (!alignment_.refuted) return kernel;
    }
  }

  bool is_blind() {
    survey(definition_.options.threads.value_or(128));
    return is_blind_;
  }

  /// The kernel that was traced last.
  [[nodiscard]] bool multicasts() const { return multicasts_; }

 private:
  Kernel planned() {
    const std::optional<int> fixed = definition_.options.threads;
    int threads = fixed.value_or(128);
    survey(threads);
    if (padding_.widen_for(steps_)) survey(threads);
    if (!fixed && choose_threads(steps_, variant_.target) != threads)
      survey(threads = choose_threads(steps_, variant_.target));
    const auto plan_for = [&](bool can_fetch) {
      return Plan(steps_, facts_, variant_.target, threads, variant_.cluster, can_fetch);
    };
    Plan plan = plan_for(threads <= most_threads_beside_fetching);
    // Where shared memory is short, speed is given up a step at a time.
    std::optional<Kernel> least = if_it_fits(plan);
    if (!least && !plan.rings.empty()) least = if_it_fits(plan = plan_for(false));
    if (!least) {
      plan.converts_in_parts = true;
      least = traced(plan);
    }
    const Kernel grown =
        plan.grow(variant_.shared_bytes - least->shared_bytes()) ? traced(plan) : *least;
    // The system takes this much of each block's shared memory.
    constexpr std::int64_t reserved = 1024;
    return 2 * grown.shared_bytes() + reserved <= variant_.shared_bytes && plan.pair_up()
               ? traced(plan)
               : grown;
  }

  std::optional<Kernel> if_it_fits(const Plan& plan) {
    try {
      Kernel kernel = traced(plan);
      if (kernel.shared_bytes() <= variant_.shared_bytes) return kernel;
    } catch (const Error&) {
      if (!is_overfull_) throw;
    }
    return std::nullopt;
  }

  [[nodiscard]] std::vector<detail::BlockArgument> declare(Arguments& args) const {
    std::vector<detail::BlockArgument> declared;
    auto facts = variant_.facts.begin();
    auto constant = variant_.constants.begin();
    const auto next = [&](std::size_t place) -> BlockArguments::value_type {
      const TensorFacts& own = *facts++;
      const std::string name = detail::text("parameter ", place);
      if (own.rank == 0) return args.scalar(name, own.type);
      TensorOptions options{.contiguous_axis = std::nullopt,
                            .vector = own.vector,
                            .index_type = own.is_long ? i64 : i32,
                            .ragged = own.is_ragged};
      if (own.contiguous_axis >= 0) options.contiguous_axis = own.contiguous_axis;
      detail::GlobalView view = view_of(args.tensor(name, own.type, own.rank, options));
      view.is_ragged = own.is_ragged;
      return GlobalTensor(std::move(view));
    };
    for (const BlockParameter& parameter : definition_.parameters) {
      if (parameter.kind == BlockParameter::Kind::constant) {
        declared.emplace_back(*constant++);
      } else if (parameter.kind == BlockParameter::Kind::rest) {
        BlockArguments rest;
        while (facts != variant_.facts.end()) rest.push_back(next(declared.size() + rest.size()));
        declared.emplace_back(std::move(rest));
      } else {
        std::visit([&](const auto& each) { declared.emplace_back(each); }, next(declared.size()));
      }
    }
    return declared;
  }

  /// A survey assumes the best of variables and of memory, and is made again until that holds.
  void survey(int threads) {
    bool holds = false;
    const auto body = [&](Arguments& args) {
      alignment_.refuted = false;
      detail::at().alignment = &alignment_;
      const Value cluster_index = cluster::index();
      Pass pass(facts_, padding_, threads);
      if (variant_.may_pair) detail::at().pairing.emplace();
      definition_.body(declare(args));
      Divergence(detail::at().current_ops(), pass.items).refuse_repeated_writes();
      steps_ = pass.steps();
      holds = !find_written(steps_, facts_) && !alignment_.refuted;
      is_blind_ = variant_.may_pair && is_blind_to_pairs(steps_, facts_);
      drop_unused(steps_);
      if (holds) foresee(steps_, facts_, pass.computed_items, cluster_index);
    };
    while (!holds) {
      trace(definition_.name,
            {.target = variant_.target, .threads = threads, .cluster = variant_.cluster}, body,
            definition_.site);
    }
  }

  static void specialize(const Plan& plan, const std::function<void(Pass::Mode)>& run) {
    const auto run_ahead = [&] { trace_fetching(plan.threads, [&] { run(Pass::Mode::fetch); }); };
    const auto fetch = [&] {
      if (!plan.copies()) return when(role::elect(), run_ahead);
      run_ahead();
      // A thread must outlive its copies.
      cp_async::commit();
      cp_async::wait();
    };
    const int for_fetching = plan.fetching_registers();
    const ir::Module& module = detail::at().module;
    const int left = module.entry_registers() * module.threads - plan.fetching * for_fetching;
    block::specialize({{.warps = plan.threads / warp_threads,
                        .registers = plan.moves_registers ? left / plan.threads / 8 * 8 : 0,
                        .body = [&] { run(Pass::Mode::compute); },
                        .name = "computing"},
                       {.warps = plan.fetching / warp_threads,
                        .registers = plan.moves_registers ? for_fetching : 0,
                        .body = fetch,
                        .name = "fetching"}});
  }

  Kernel traced(const Plan& plan) {
    const KernelOptions options{.target = variant_.target,
                                .threads = plan.threads + plan.fetching,
                                .cluster = variant_.cluster,
                                .min_blocks_per_sm = plan.multiplies() ? plan.resident_blocks : 0,
                                .allow_advisories = true};
    const auto body = [&](Arguments& args) {
      const std::vector<detail::BlockArgument> arguments = declare(args);
      detail::at().alignment = &alignment_;
      if (variant_.may_pair) detail::at().pairing.emplace();
      note_plan(plan, facts_, definition_.options.threads.has_value());
      Storage storage(plan);
      std::set<ir::ValueId> items;
      ir::Region barrier;
      const auto run = [&](Pass::Mode mode) {
        const int whole = std::exchange(detail::at().block_threads, plan.threads);
        Pass pass(facts_, padding_, mode, plan, storage);
        definition_.body(arguments);
        pass.finish();
        detail::at().block_threads = whole;
        if (mode == Pass::Mode::fetch) return;
        items = pass.items;
        detail::at().open_region();
        role::sync();
        barrier = detail::at().close_region();
      };
      grid::wait_for_previous();
      grid::allow_next();
      if (plan.fetching > 0) {
        specialize(plan, run);
      } else {
        if (plan.tmem_columns > 0) block::sync();
        run(Pass::Mode::compute);
      }
      storage.finish();
      order_accesses(facts_, items, barrier.back());
    };
    const auto watched = [&](Arguments& args) {
      const ir::Module& module = detail::at().module;
      try {
        body(args);
      } catch (const Error&) {
        is_overfull_ = module.shared_bytes > variant_.shared_bytes;
        throw;
      }
    };
    is_overfull_ = false;
    multicasts_ =
        std::ranges::count(plan.rings, Filler::multicast, &Ring::filler) > 0 && plan.multiplies();
    return trace(definition_.name, options, watched, definition_.site);
  }

  const Variant& variant_;
  const detail::BlockDefinition& definition_;
  std::vector<TensorFacts> facts_;
  detail::VariableAlignment alignment_;
  Padding padding_;
  Steps steps_;
  /// The last trace failed, and had taken too much shared memory.
  bool is_overfull_ = false;
  bool is_blind_ = false;
  bool multicasts_ = false;
};

}  // namespace

Kernel trace_variant(const Variant& variant) {
  Variant other = variant;
  if (variant.may_pair && Tracing(variant).is_blind()) {
    other.cluster = 2;
    Tracing paired(other);
    if (Kernel kernel = paired.run(); paired.multicasts()) return kernel;
  }
  other.cluster = variant.cluster;
  other.may_pair = false;
  return Tracing(other).run();
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
