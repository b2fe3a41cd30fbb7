#include "attention/call.hpp"

#include "support/argument_list.hpp"

#include <lanewise/layout/int_tuple.hpp>

#include <algorithm>
#include <bit>
#include <cmath>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {
namespace {

/// No more than it takes to finish in the same number of rounds: idle blocks save power.
std::int64_t blocks_for(std::int64_t shares, std::int64_t room) {
  return ceil_div(shares, ceil_div(shares, room));
}

}  // namespace

void AttentionCall::choose() {
  std::optional<AttentionTuning> tuning = options_->tuning;
  if (!tuning) tuning = stored_tuning<AttentionTuning>(checks, *device_, [&] { return name(); });
  if (tuning) check_tuning(*tuning, config_, shape_.cores);
  tuning_ = tuning ? *tuning : choose_tuning(config_, shape_, device_->multiprocessors());
  apply_tuning(config_, tuning_, shape_.cores, k_.extent(2));
}

CombineConfig AttentionCall::combine_config() const {
  return {.target = config_.target,
          .dtype = config_.dtype,
          .value_dim = config_.value_dim,
          .writes_lse = config_.writes_lse,
          .has_query_offsets = config_.has_query_offsets,
          .sinks = config_.sinks};
}

void AttentionCall::want_other_lengths(WantedKernels& wanted) const {
  if (options_->tuning) return;
  for (const AttentionTuning& tuning : tunings_for_any_shape(config_, shape_.cores)) {
    AttentionConfig config = config_;
    apply_tuning(config, tuning, shape_.cores, k_.extent(2));
    wanted.add(*device_, attention_kernel, config);
  }
  if (!config_.batch_invariant) wanted.add(*device_, combine_kernel, combine_config());
}

TensorView AttentionCall::parts(std::int64_t width) const {
  return {nullptr, f32, {tuning_.splits, q_.extent(0), q_.extent(1), q_.extent(2), width}};
}

AttentionPlan AttentionCall::plan() const {
  AttentionPlan plan{.tuning = tuning_,
                     .repacks = false,
                     .workspace_bytes = 0,
                     .portable = config_.cores == TensorCores::mma_sync};
  if (is_empty() || k_.size() == 0) return plan;
  for (const TensorView* view : {&q_, &k_, &v_, &out_})
    plan.workspace_bytes += tma_can_load(*view) ? 0 : Scratch::bytes_for(*view);
  plan.repacks = plan.workspace_bytes > 0;
  if (tuning_.splits > 1)
    plan.workspace_bytes += Scratch::bytes_for(parts(v_.extent(3))) + Scratch::bytes_for(parts(2));
  return plan;
}

void AttentionCall::append_options(std::vector<LaunchArgument>& arguments) const {
  const AttentionOptions& options = *options_;
  arguments.emplace_back(scale_);
  if (config_.limits_left) arguments.emplace_back(window_side(options.window_left));
  if (config_.limits_right)
    arguments.emplace_back(options.causal ? 0 : window_side(options.window_right));
  for (const auto* tensor : {&lse_, &options.query_offsets, &options.key_offsets,
                             &options.kv_lengths, &options.page_table}) {
    if (*tensor) arguments.emplace_back(**tensor);
  }
  for (const ScoreModifier& modifier : options.modifiers)
    arguments.insert(arguments.end(), modifier.inputs().begin(), modifier.inputs().end());
  for (const auto* tensor : {&bias_, &mask_, &options.sinks}) {
    if (*tensor) arguments.emplace_back(**tensor);
  }
}

/// As QueryScheduler counts them.
std::int64_t AttentionCall::prefill_tiles() const {
  const std::int64_t rows = tuning_.tile_queries;
  return shape_.heads * (config_.has_query_offsets
                             ? q_.extent(2) / rows + shape_.sequences
                             : shape_.sequences * ceil_div(q_.extent(2), rows));
}

/// As `for_each_decoding_tile` deals them.
std::int64_t AttentionCall::decoding_blocks(std::int64_t room) const {
  const std::int64_t items = shape_.sequences * shape_.key_heads * tuning_.splits;
  if (!config_.is_wide()) return blocks_for(items, room);
  const std::int64_t tiles =
      ceil_div(q_.extent(2) * (shape_.heads / shape_.key_heads), config_.tile_rows());
  return items < room ? items * std::min(tiles, room / items) : blocks_for(items, room);
}

bool AttentionCall::is_empty() const {
  return out_.size() == 0 || (options_->query_offsets && options_->query_offsets->size() == 1);
}

void AttentionCall::combine_parts(const TensorView& partial, const TensorView& totals,
                                  const TensorView& result, const Stream& stream) const {
  const Function function = device_->load(combine_kernel, combine_config());
  auto& arguments = emptied_arguments<CombineConfig>();
  arguments.assign({partial, totals, result, config_.scales_scores() ? 1.0F : scale_});
  if (lse_) arguments.emplace_back(*lse_);
  if (options_->sinks) arguments.emplace_back(*options_->sinks);
  if (options_->query_offsets) arguments.emplace_back(*options_->query_offsets);
  function.launch(stream, out_.size() / out_.extent(3), arguments);
}

void AttentionCall::run(const Stream& stream) const {
  if (is_empty()) return;
  if (k_.size() == 0 && (config_.has_query_offsets || config_.sinks)) {
    // Combining no parts gives zeros, and only in the sequences' own rows.
    combine_parts(parts(v_.extent(3)).slice(0, 0, 0), parts(2).slice(0, 0, 0), out_, stream);
    return;
  }
  if (k_.size() == 0) {
    if (lse_) fill(*lse_, std::bit_cast<std::uint32_t>(-HUGE_VALF), stream);
    fill(out_, 0, stream);
    return;
  }
  if (WantedKernels* wanted = WantedKernels::current()) want_other_lengths(*wanted);
  const Function function = device_->load(attention_kernel, config_);
  const AttentionPlan planned = plan();
  Scratch scratch(checks, stream, options_->workspace, planned.workspace_bytes, {{"out", out_}});
  if (lse_) scratch.require_apart({"lse", *lse_});
  for_each_input([&](Named input) { scratch.require_apart(input); });

  auto& arguments = emptied_arguments<AttentionCall>();
  for (const TensorView* view : {&q_, &k_, &v_})
    arguments.emplace_back(planned.repacks && !tma_can_load(*view) ? scratch.copy_of(*view)
                                                                   : *view);
  const bool repacks_out = planned.repacks && !tma_can_load(out_);
  // Rows that belong to no packed sequence must keep what they hold.
  const TensorView result = !repacks_out                ? out_
                            : config_.has_query_offsets ? scratch.copy_of(out_)
                                                        : scratch.like(out_);
  arguments.emplace_back(result);
  append_options(arguments);

  const std::int64_t room = function.resident_blocks();
  if (!config_.decodes() && config_.cores == TensorCores::mma_sync) {
    function.launch(stream, prefill_tiles(), arguments);
  } else if (!config_.decodes()) {
    const bool paired = config_.limits_right && !config_.limits_left && prefill_tiles() > room;
    arguments.emplace_back(paired ? 1 : 0);
    const std::int64_t shares = ceil_div(prefill_tiles(), paired ? 2 : 1);
    function.launch(stream, blocks_for(shares, room), arguments);
  } else if (tuning_.splits == 1) {
    function.launch(stream, decoding_blocks(room), arguments);
  } else {
    const TensorView partial = scratch.like(parts(v_.extent(3)));
    const TensorView totals = scratch.like(parts(2));
    arguments.insert(arguments.end(), {partial, totals});
    function.launch(stream, decoding_blocks(room), arguments);
    combine_parts(partial, totals, result, stream);
  }
  if (repacks_out) copy(result, out_, stream);
}

ProblemName AttentionCall::name() const {
  const ProblemName values =
      v_.extent(3) == q_.extent(3) ? ProblemName("") : ProblemName("/{}", v_.extent(3));
  return ProblemName(
      "attention {} sequences={} heads={}/{} queries={} keys={} visible={} "
      "depth={}{}{}{}{}{}{}{}{}{}",
      to_string(config_.dtype), shape_.sequences, shape_.heads, shape_.key_heads, shape_.queries,
      shape_.keys, shape_.visible_keys, q_.extent(3), values.text(),
      config_.values_in_keys ? " shared" : "", config_.limits_right ? " causal" : "",
      config_.has_query_offsets || config_.has_key_offsets ? " packed" : "",
      config_.has_key_lengths ? " lengths" : "", config_.has_page_table ? " paged" : "",
      config_.changes_scores() || config_.sinks ? " modified" : "",
      shape_.cores != best_tensor_cores(config_.target) ? " portable" : "",
      config_.batch_invariant ? " invariant" : "");
}

std::vector<AttentionTuning> AttentionCall::candidates() const {
  return candidate_tunings(config_, shape_, device_->multiprocessors());
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
