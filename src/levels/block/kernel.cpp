// From a launch's arguments to what its kernel may assume.

#include "levels/block/pairing.hpp"
#include "levels/block/tracing.hpp"
#include "support/staging.hpp"
#include "support/tensor_cores.hpp"

#include <algorithm>
#include <numeric>

namespace lanewise::inline LANEWISE_ABI {
namespace levels {
namespace {

using ParameterKind = detail::BlockParameter::Kind;

TensorFacts facts_of(const TensorView& view, Target target, int place) {
  const auto [begin, end] = view.addresses();
  TensorFacts facts{
      .type = view.dtype(),
      .rank = view.rank(),
      .contiguous_axis = -1,
      .vector = 1,
      .is_ragged = false,
      .suits_tma = false,
      .straddles_lines = false,
      .is_long = std::ranges::any_of(view.shape(), [](auto n) { return n > INT32_MAX; }),
      .is_compact = std::cmp_less_equal(end - begin, bytes_of(view.dtype(), INT32_MAX)),
      .storage = 0,
      .place = place};
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.stride(axis) == 1 && (view.extent(axis) > 1 || facts.contiguous_axis < 0))
      facts.contiguous_axis = axis;
  }
  const int axis = facts.contiguous_axis;
  if (axis < 0) return facts;
  const auto bytes = [&](int elements) {
    return static_cast<int>(bytes_of(view.dtype(), elements));
  };
  int aligned = elements_in(view.dtype(), 16);
  while (aligned > 1 && !view.has_aligned_lines(axis, bytes(aligned))) aligned /= 2;
  const auto whole = static_cast<int>(std::gcd(view.extent(axis), aligned));
  // The threads at a ragged edge take single elements, so they must be few among the rest.
  constexpr int ample_vectors = 8;
  facts.is_ragged = whole < aligned && bytes(whole) < 8 && !detail::is_nibble(view.dtype()) &&
                    view.extent(axis) >= std::int64_t{ample_vectors} * aligned;
  facts.vector = facts.is_ragged ? aligned : whole;
  facts.suits_tma = target != Target::sm_80 && view.rank() <= 5 && view.size() > 0 &&
                    !facts.is_long && support::tma_can_load(view, axis);
  facts.straddles_lines =
      facts.suits_tma && target == Target::sm_90a && straddles_lines(view, axis);
  return facts;
}

bool fits_i32(const LaunchArgument::Content& integer) {
  const auto* is_signed = std::get_if<std::int64_t>(&integer);
  return is_signed != nullptr ? std::in_range<std::int32_t>(*is_signed)
                              : std::in_range<std::int32_t>(std::get<std::uint64_t>(integer));
}

}  // namespace

BlockCall::BlockCall(const std::shared_ptr<const detail::BlockDefinition>& definition,
                     Target target, const std::vector<LaunchArgument>& given,
                     const DeviceLimits& limits)
    : variant{definition, target,
              std::min(support::portable_shared_bytes(target), limits.shared_bytes),
              target != Target::sm_80 && definition->options.cluster <= limits.cluster_blocks
                  ? definition->options.cluster.value_or(1)
                  : 1} {
  const support::Checks checks(definition->label);
  const auto& parameters = definition->parameters;
  const bool takes_more = !parameters.empty() && parameters.back().kind == ParameterKind::rest;
  const std::size_t named = parameters.size() - (takes_more ? 1 : 0);
  if (given.size() < named || (given.size() > named && !takes_more))
    checks.refuse("it takes {}{} arguments but got {}", takes_more ? "at least " : "", named,
                  given.size());
  for (std::size_t i = 0; i < given.size(); ++i) {
    const LaunchArgument::Content& content = given[i].content();
    const auto* view = std::get_if<TensorView>(&content);
    const auto [parameter, declared_type] =
        i < named ? parameters[i]
                  : detail::BlockParameter{view != nullptr ? ParameterKind::tensor
                                                           : ParameterKind::scalar};
    const bool is_real = std::holds_alternative<double>(content);
    if ((view != nullptr) != (parameter == ParameterKind::tensor) ||
        (is_real && parameter == ParameterKind::constant)) {
      constexpr std::array kinds{"a tensor", "a number", "an integer"};
      checks.refuse("argument {}, counting from 0, must be {}", i,
                    kinds.at(static_cast<std::size_t>(parameter)));
    }
    if (parameter == ParameterKind::constant) {
      const auto* is_signed = std::get_if<std::int64_t>(&content);
      variant.constants.push_back(
          is_signed != nullptr ? *is_signed
                               : static_cast<std::int64_t>(std::get<std::uint64_t>(content)));
      continue;
    }
    if (view != nullptr && (view->rank() == 0 || view->dtype() == boolean))
      checks.refuse("argument {} needs at least one axis, and a type other than boolean", i);
    const int place = static_cast<int>(i);
    if (view == nullptr && !is_real && !declared_type && !fits_i32(content))
      checks.refuse(
          "argument {} does not fit a Value, which is an i32; declare it as Scalar<i64> or "
          "Scalar<u64>",
          i);
    const DType type = declared_type.value_or(is_real ? f32 : i32);
    variant.facts.push_back(
        view != nullptr ? facts_of(*view, target, place)
                        : TensorFacts{type, 0, -1, 1, false, false, false, false, false, 0, place});
    arguments.push_back(given[i]);
    note_overlaps();
  }
}

void BlockCall::note_overlaps() {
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

}  // namespace levels

BlockKernel::Definition BlockKernel::define(std::string name,
                                            std::vector<detail::BlockParameter> parameters,
                                            std::function<void(const Arguments&)> body,
                                            const BlockOptions& options, CallSite site) {
  std::string label = detail::text(site.file, ':', site.line, ": ", name);
  if (const auto n = options.threads;
      n && (*n < warp_threads || *n > 1024 || *n % warp_threads != 0))
    support::Checks(label).refuse("threads must be a multiple of 32 up to 1024, not {}", *n);
  for (std::size_t i = 0; i + 1 < parameters.size(); ++i) {
    if (parameters[i].kind == detail::BlockParameter::Kind::rest)
      support::Checks(label).refuse("only its last parameter can be BlockArguments");
  }
  if (const int blocks = options.cluster.value_or(1); blocks < 1 || blocks > 8)
    support::Checks(label).refuse("a cluster has 1 to 8 blocks, not {}", blocks);
  return std::make_shared<const detail::BlockDefinition>(detail::BlockDefinition{
      std::move(name), std::move(parameters), std::move(body), options, site, std::move(label)});
}

void BlockKernel::launch(const Stream& stream, Grid grid,
                         const std::vector<LaunchArgument>& arguments) const {
  levels::BlockCall call(definition_, stream.device().target(), arguments,
                         stream.device().limits());
  // Even where there are no clusters, so that a launch is refused everywhere or nowhere.
  if (const int cluster = definition_->options.cluster.value_or(1); grid.x % cluster != 0) {
    support::Checks(definition_->label)
        .refuse("the grid's axis 0 must be a multiple of the cluster's {} blocks, not {}", cluster,
                grid.x);
  }
  call.variant.may_pair = !definition_->options.cluster && grid.x % 2 == 0 &&
                          stream.device().limits().cluster_blocks >= 2 &&
                          levels::is_worth_pairing(call.arguments, call.variant.facts);
  call.variant.lease = lease_;
  stream.device().load(levels::trace_variant, call.variant).launch(stream, grid, call.arguments);
}

Kernel BlockKernel::kernel(Target target, const std::vector<LaunchArgument>& arguments) const {
  return levels::trace_variant(levels::BlockCall(definition_, target, arguments).variant);
}

}  // namespace lanewise::inline LANEWISE_ABI
