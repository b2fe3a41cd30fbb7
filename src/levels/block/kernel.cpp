// From a body and a launch's arguments to a kernel.

#include "levels/block/divergence.hpp"
#include "levels/block/fetching_code.hpp"
#include "levels/block/ordering.hpp"
#include "levels/block/pass.hpp"
#include "support/staging.hpp"
#include "support/tensor_cores.hpp"

#include <lanewise/levels/block_kernel.hpp>

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI {

struct detail::BlockDefinition {
  std::string name;
  std::vector<BlockParameter> parameters;
  std::function<void(const std::vector<BlockArgument>&)> body;
  BlockOptions options;
  CallSite site;
};

namespace levels {
namespace {

using detail::BlockParameter;

/// All that a traced kernel depends on.
struct Variant {
  std::shared_ptr<const detail::BlockDefinition> definition;
  Target target;
  /// What the plan may spend.
  std::int64_t shared_bytes;
  /// One for each argument of the launch; a scalar has rank 0.
  std::vector<TensorFacts> facts{};
  std::vector<std::int64_t> constants{};
  detail::Lease lease{};

  std::array<detail::Lease*, 1> leases() { return {&lease}; }
  bool operator==(const Variant&) const = default;
};

TensorFacts facts_of(const TensorView& view, Target target) {
  TensorFacts facts{
      .type = view.dtype(),
      .rank = view.rank(),
      .contiguous_axis = -1,
      .vector = 1,
      .suits_tma = false,
      .is_long = std::ranges::any_of(view.shape(), [](auto n) { return n > INT32_MAX; }),
      .storage = 0};
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.stride(axis) == 1 && (view.extent(axis) > 1 || facts.contiguous_axis < 0))
      facts.contiguous_axis = axis;
  }
  const int axis = facts.contiguous_axis;
  if (axis < 0) return facts;
  const int element = byte_width(view.dtype());
  for (facts.vector = 16 / element; facts.vector > 1; facts.vector /= 2) {
    if (view.extent(axis) % facts.vector == 0 &&
        view.has_aligned_lines(axis, facts.vector * element))
      break;
  }
  facts.suits_tma = target != Target::sm_80 && view.rank() <= 5 && view.size() > 0 &&
                    !facts.is_long && support::tma_can_load(view, axis);
  return facts;
}

/// A launch, with its constants taken out.
struct Call {
  Call(const std::shared_ptr<const detail::BlockDefinition>& definition, Target target,
       const std::vector<LaunchArgument>& given, int device_shared_bytes = INT32_MAX)
      : variant{definition, target,
                std::min(support::portable_shared_bytes(target), device_shared_bytes)} {
    const support::Checks checks(definition->name);
    if (given.size() != definition->parameters.size())
      checks.refuse("it takes {} arguments but got {}", definition->parameters.size(),
                    given.size());
    for (std::size_t i = 0; i < given.size(); ++i) {
      const BlockParameter parameter = definition->parameters[i];
      const LaunchArgument::Content& content = given[i].content();
      const auto* view = std::get_if<TensorView>(&content);
      const bool is_real = std::holds_alternative<double>(content);
      if ((view != nullptr) != (parameter == BlockParameter::tensor) ||
          (is_real && parameter == BlockParameter::constant)) {
        constexpr std::array kinds{"a tensor", "a number", "an integer"};
        checks.refuse("argument {}, counting from 0, must be {}", i,
                      kinds.at(static_cast<std::size_t>(parameter)));
      }
      if (parameter == BlockParameter::constant) {
        const auto* is_signed = std::get_if<std::int64_t>(&content);
        variant.constants.push_back(
            is_signed != nullptr ? *is_signed
                                 : static_cast<std::int64_t>(std::get<std::uint64_t>(content)));
        continue;
      }
      if (view != nullptr && (view->rank() == 0 || view->dtype() == boolean))
        checks.refuse("argument {} needs at least one axis, and a type other than boolean", i);
      variant.facts.push_back(view != nullptr
                                  ? facts_of(*view, target)
                                  : TensorFacts{is_real ? f32 : i32, 0, -1, 1, false, false, 0});
      arguments.push_back(given[i]);
      note_overlaps();
    }
  }

  Variant variant;
  std::vector<LaunchArgument> arguments;

 private:
  /// Of the newest argument.
  void note_overlaps() {
    const int own = variant.facts.back().storage = static_cast<int>(arguments.size()) - 1;
    const auto* view = std::get_if<TensorView>(&arguments.back().content());
    for (std::size_t i = 0; view != nullptr && i + 1 < arguments.size(); ++i) {
      const auto* other = std::get_if<TensorView>(&arguments[i].content());
      if (other == nullptr || view->data() == nullptr || !support::may_overlap(*view, *other))
        continue;
      const int theirs = variant.facts[i].storage;
      for (TensorFacts& facts : variant.facts)
        facts.storage = facts.storage == theirs ? own : facts.storage;
    }
  }
};

class Tracing {
 public:
  explicit Tracing(const Variant& variant) : variant_(variant), definition_(*variant.definition) {}

  Kernel run() {
    const std::optional<int> fixed = definition_.options.threads;
    int threads = fixed.value_or(128);
    survey(threads);
    if (padding_.widen_for(steps_)) survey(threads);
    if (!fixed && choose_threads(steps_, variant_.target) != threads)
      survey(threads = choose_threads(steps_, variant_.target));
    Plan plan(steps_, variant_.facts, variant_.target, threads, can_fetch_ && threads <= 768);
    // Where shared memory is short, speed is given up a step at a time.
    std::optional<Kernel> least = if_it_fits(plan);
    if (!least && !plan.rings.empty())
      least = if_it_fits(plan = Plan(steps_, variant_.facts, variant_.target, threads, false));
    if (!least) {
      plan.converts_in_parts = true;
      least = traced(plan);
    }
    return plan.grow(variant_.shared_bytes - least->shared_bytes()) ? traced(plan) : *least;
  }

 private:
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
    for (const BlockParameter parameter : definition_.parameters) {
      const std::string name = detail::text("parameter ", declared.size());
      if (parameter == BlockParameter::constant) {
        declared.emplace_back(*constant++);
      } else if (parameter == BlockParameter::scalar) {
        declared.emplace_back(args.scalar(name, (facts++)->type));
      } else {
        TensorOptions options{.contiguous_axis = std::nullopt,
                              .vector = facts->vector,
                              .index_type = facts->is_long ? i64 : i32};
        if (facts->contiguous_axis >= 0) options.contiguous_axis = facts->contiguous_axis;
        declared.emplace_back(args.tensor(name, facts->type, facts->rank, options));
        ++facts;
      }
    }
    return declared;
  }

  void survey(int threads) {
    const auto body = [&](Arguments& args) {
      Pass pass(variant_.facts, padding_, threads);
      definition_.body(declare(args));
      Divergence(detail::at().current_ops(), pass.items).refuse_repeated_writes();
      steps_ = pass.steps();
      // Only the fetches that would be wanted have to be possible.
      const Plan hoped(steps_, variant_.facts, variant_.target, threads, true);
      can_fetch_ = can_run_ahead(hoped, variant_.facts);
    };
    trace(definition_.name, {.target = variant_.target, .threads = threads}, body,
          definition_.site);
  }

  Kernel traced(const Plan& plan) {
    // Registers can move only between whole warpgroups, and it takes several to need that.
    const bool moves_registers = kit::best_tensor_cores(variant_.target) != TensorCores::mma_sync &&
                                 plan.threads % warpgroup_threads == 0 &&
                                 plan.threads > warpgroup_threads;
    const int fetching = plan.rings.empty() ? 0
                         : moves_registers  ? warpgroup_threads
                                            : warp_threads;
    const bool only_streams =
        fetching == 0 && std::ranges::none_of(plan.of, [](const StepPlan& step) {
          return step.product.has_value();
        });
    const KernelOptions options{.target = variant_.target,
                                .threads = plan.threads + fetching,
                                .min_blocks_per_sm = only_streams ? 0 : 1,
                                .allow_advisories = true};
    const auto body = [&](Arguments& args) {
      const std::vector<detail::BlockArgument> arguments = declare(args);
      Storage storage(plan);
      std::set<ir::ValueId> items;
      ir::Region barrier;
      const auto run = [&](Pass::Mode mode) {
        const int whole = std::exchange(detail::at().block_threads, plan.threads);
        Pass pass(variant_.facts, padding_, mode, plan, storage);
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
      if (fetching == 0) {
        if (plan.tmem_columns > 0) block::sync();
        run(Pass::Mode::compute);
      } else {
        const auto fetch = [&] {
          when(role::elect(),
               [&] { trace_fetching(plan.threads, [&] { run(Pass::Mode::fetch); }); });
        };
        const int for_fetching = plan.threads == 2 * warpgroup_threads ? 40 : 32;
        const int left =
            detail::at().module.entry_registers() * options.threads - fetching * for_fetching;
        block::specialize({{.warps = plan.threads / warp_threads,
                            .registers = moves_registers ? left / plan.threads / 8 * 8 : 0,
                            .body = [&] { run(Pass::Mode::compute); },
                            .name = "computing"},
                           {.warps = fetching / warp_threads,
                            .registers = moves_registers ? for_fetching : 0,
                            .body = fetch,
                            .name = "fetching"}});
      }
      storage.finish();
      order_accesses(variant_.facts, items, barrier.back());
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
    return trace(definition_.name, options, watched, definition_.site);
  }

  const Variant& variant_;
  const detail::BlockDefinition& definition_;
  Padding padding_;
  Steps steps_;
  /// The last trace failed, and had taken too much shared memory.
  bool is_overfull_ = false;
  bool can_fetch_ = false;
};

Kernel trace_variant(const Variant& variant) { return Tracing(variant).run(); }

}  // namespace
}  // namespace levels

BlockKernel::Definition BlockKernel::define(std::string name,
                                            std::vector<detail::BlockParameter> parameters,
                                            std::function<void(const Arguments&)> body,
                                            const BlockOptions& options, CallSite site) {
  if (const auto n = options.threads;
      n && (*n < warp_threads || *n > 1024 || *n % warp_threads != 0))
    support::Checks(name).refuse("threads must be a multiple of 32 up to 1024, not {}", *n);
  return std::make_shared<const detail::BlockDefinition>(detail::BlockDefinition{
      std::move(name), std::move(parameters), std::move(body), options, site});
}

void BlockKernel::launch(const Stream& stream, Grid grid,
                         const std::vector<LaunchArgument>& arguments) const {
  levels::Call call(definition_, stream.device().target(), arguments,
                    stream.device().limits().shared_bytes);
  call.variant.lease = lease_;
  stream.device().load(levels::trace_variant, call.variant).launch(stream, grid, call.arguments);
}

Kernel BlockKernel::kernel(Target target, const std::vector<LaunchArgument>& arguments) const {
  return levels::trace_variant(levels::Call(definition_, target, arguments).variant);
}

}  // namespace lanewise::inline LANEWISE_ABI
