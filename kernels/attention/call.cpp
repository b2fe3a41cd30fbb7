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
  if (tuning) check_tuning(*tuning, config_, shape_);
  const auto settle = [&] {
    tuning_ = tuning ? *tuning : choose_tuning(config_, shape_, device_->multiprocessors());
    apply_tuning(config_, tuning_, shape_.cores, k_.extent(2));
  };
  settle();
  // Released programs may pass only what an even division needs, which for prefill is nothing.
  const std::optional<Workspace>& workspace = options_->workspace;
  if (config_.balances && workspace && workspace->bytes < plan().workspace_bytes) {
    shape_.can_balance = false;
    settle();
  }
}

CombineConfig AttentionCall::combine_config(bool balances) const {
  return {.target = config_.target,
          .dtype = config_.dtype,
          .value_dim = config_.value_dim,
          .writes_lse = config_.writes_lse,
          .has_query_offsets = config_.has_query_offsets,
          .sinks = config_.sinks,
          .balances = balances};
}

void AttentionCall::want_other_lengths(WantedKernels& wanted) const {
  if (options_->tuning) return;
  for (const AttentionTuning& tuning : tunings_for_any_shape(config_, shape_.cores)) {
    AttentionConfig config = config_;
    apply_tuning(config, tuning, shape_.cores, k_.extent(2));
    wanted.add(*device_, attention_kernel, config);
    if (config.balances) wanted.add(*device_, schedule_kernel, config);
    if (config.splits_keys) wanted.add(*device_, combine_kernel, combine_config(config.balances));
  }
}

/// How many work at once. Only the smaller kernels fit twice in a multiprocessor.
std::int64_t AttentionCall::balanced_blocks() const {
  const bool is_small = config_.decodes() && config_.decodes_in_pairs();
  return std::int64_t{device_->multiprocessors()} * (is_small ? 2 : 1);
}

std::int64_t AttentionCall::most_parts() const {
  if (!config_.splits_keys || k_.size() == 0) return 0;
  const std::int64_t rows = q_.extent(0) * q_.extent(1) * q_.extent(2);
  if (!config_.balances) return rows * tuning_.splits;
  if (config_.batch_invariant) {
    return std::min(rows * invariant_splits(config_, shape_),
                    shape_.sequences * shape_.key_heads * most_invariant_parts);
  }
  // A schedule that needs more takes fewer splits.
  constexpr std::int64_t whole_tiles_per_block = 4;
  const std::int64_t in_a_tile = q_.extent(2) * (shape_.heads / shape_.key_heads);
  return std::min(rows * most_key_splits,
                  balanced_blocks() * std::min(whole_tiles_per_block * config_.tile_rows(),
                                               most_schedule_rounds * in_a_tile));
}

AttentionCall::Buffers AttentionCall::buffers() const {
  const std::int64_t parts = most_parts();
  return {.parts = {nullptr, f32, {parts, v_.extent(3)}},
          .totals = {nullptr, f32, {parts, 2}},
          .schedule = {nullptr, i32, {config_.balances ? shape_.sequences : 0, schedule_columns}},
          .counts = {nullptr, i32, {config_.balances ? schedule_counts : 0}}};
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
  if (!config_.balances && !config_.splits_keys) return plan;
  Buffers shapes = buffers();
  for (const TensorView* view : shapes.all()) plan.workspace_bytes += Scratch::bytes_for(*view);
  return plan;
}

void AttentionCall::append_options(std::vector<LaunchArgument>& arguments) const {
  const AttentionOptions& options = *options_;
  arguments.emplace_back(scale_);
  append_window(arguments);
  for (const auto* tensor : {&lse_, &options.query_offsets, &options.key_offsets,
                             &options.kv_lengths, &options.page_table}) {
    if (*tensor) arguments.emplace_back(**tensor);
  }
  for (const ScoreModifier& modifier : options.modifiers)
    arguments.insert(arguments.end(), modifier.inputs().begin(), modifier.inputs().end());
  for (const auto* tensor : {&bias_, &mask_, &options.sinks}) {
    if (*tensor) arguments.emplace_back(**tensor);
  }
  append_dropout(arguments);
  for (const auto* scale : {&options.k_scale, &options.v_scale}) {
    if (!*scale) continue;
    const TensorView& given = scale->value();
    arguments.emplace_back(given.size() == 1 ? TensorView(given.data(), f32, {k_.extent(1)}, {0})
                                             : given);
  }
}

void AttentionCall::append_window(std::vector<LaunchArgument>& arguments) const {
  if (config_.limits_left) arguments.emplace_back(window_side(options_->window_left));
  if (config_.limits_right)
    arguments.emplace_back(options_->causal ? 0 : window_side(options_->window_right));
}

void AttentionCall::append_dropout(std::vector<LaunchArgument>& arguments) const {
  if (config_.drops)
    arguments.insert(
        arguments.end(),
        {options_->dropout, TensorView(options_->dropout_seed.value().data(), u64, {1})});
}

/// As QueryScheduler counts them.
std::int64_t AttentionCall::prefill_tiles() const {
  const std::int64_t rows = tuning_.tile_queries;
  return shape_.heads * (config_.has_query_offsets
                             ? q_.extent(2) / rows + shape_.sequences
                             : shape_.sequences * ceil_div(q_.extent(2), rows));
}

/// As RowScheduler deals them.
std::int64_t AttentionCall::row_blocks(std::int64_t room) const {
  if (config_.balances) {
    if (config_.cores != TensorCores::mma_sync) return room;
    // With a block for each item, the GPU's own queue deals them.
    const std::int64_t rows = q_.extent(0) * q_.extent(1) * q_.extent(2);
    return rows / config_.tile_rows() + shape_.sequences * shape_.key_heads +
           (config_.splits_keys ? most_schedule_rounds * balanced_blocks() : 0);
  }
  const std::int64_t items = shape_.sequences * shape_.key_heads * tuning_.splits;
  if (!config_.is_wide()) return blocks_for(items, room);
  const std::int64_t tiles =
      ceil_div(q_.extent(2) * (shape_.heads / shape_.key_heads), config_.tile_rows());
  return items < room ? items * std::min(tiles, room / items) : blocks_for(items, room);
}

bool AttentionCall::is_empty() const {
  return out_.size() == 0 || (options_->query_offsets && options_->query_offsets->size() == 1);
}

/// Adds it to the attention kernel's arguments.
void AttentionCall::make_schedule(const Buffers& buffers, std::vector<LaunchArgument>& arguments,
                                  const Stream& stream) const {
  arguments.insert(arguments.end(),
                   {buffers.schedule, buffers.counts, balanced_blocks(), buffers.parts.extent(0)});
  device_->load(schedule_kernel, config_).launch(stream, 1, arguments);
  arguments.erase(arguments.end() - 2, arguments.end());
}

/// Without `splits`, as the schedule says.
void AttentionCall::combine_parts(const Buffers& buffers, std::optional<int> splits,
                                  const TensorView& result, const Stream& stream) const {
  const Function function = device_->load(combine_kernel, combine_config(!splits));
  auto& arguments = emptied_arguments<CombineConfig>();
  arguments.assign(
      {buffers.parts, buffers.totals, result, config_.scales_scores() ? 1.0F : scale_});
  if (lse_) arguments.emplace_back(*lse_);
  if (options_->sinks) arguments.emplace_back(*options_->sinks);
  if (options_->query_offsets) arguments.emplace_back(*options_->query_offsets);
  const std::int64_t rows = out_.size() / out_.extent(3);
  if (splits) {
    arguments.emplace_back(*splits);
    function.launch(stream, rows, arguments);
    return;
  }
  arguments.insert(arguments.end(), {buffers.schedule, buffers.counts});
  const int rows_in_a_block = combine_threads / combine_config(true).threads_per_row();
  function.launch(
      stream, std::min<std::int64_t>(ceil_div(rows, rows_in_a_block), function.resident_blocks()),
      arguments);
}

/// For the kernels that take their tiles from a RowScheduler.
void AttentionCall::run_by_rows(const Function& function, std::vector<LaunchArgument>& arguments,
                                const TensorView& result, Scratch& scratch,
                                const Stream& stream) const {
  Buffers passed = buffers();
  for (TensorView* view : passed.all()) {
    if (view->size() > 0) *view = scratch.like(*view);
  }
  const std::optional<int> splits = config_.balances ? std::nullopt : std::optional(tuning_.splits);
  if (config_.balances) make_schedule(passed, arguments, stream);
  if (splits > 1) arguments.emplace_back(*splits);
  if (config_.splits_keys) arguments.insert(arguments.end(), {passed.parts, passed.totals});
  function.launch(stream, row_blocks(function.resident_blocks()), arguments);
  if (config_.splits_keys) combine_parts(passed, splits, result, stream);
}

void AttentionCall::run(const Stream& stream) const {
  if (is_empty()) return;
  if (k_.size() == 0 && (config_.has_query_offsets || config_.sinks)) {
    // Combining no parts gives zeros, and only in the sequences' own rows.
    combine_parts(buffers(), 0, out_, stream);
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

  if (config_.decodes() || config_.balances) {
    run_by_rows(function, arguments, result, scratch, stream);
  } else if (config_.cores == TensorCores::mma_sync) {
    function.launch(stream, prefill_tiles(), arguments);
  } else {
    const std::int64_t room = function.resident_blocks();
    const bool paired = config_.limits_right && !config_.limits_left && prefill_tiles() > room;
    arguments.emplace_back(paired ? 1 : 0);
    const std::int64_t shares = ceil_div(prefill_tiles(), paired ? 2 : 1);
    function.launch(stream, blocks_for(shares, room), arguments);
  }
  if (repacks_out) copy(result, out_, stream);
}

ProblemName AttentionCall::name() const {
  const ProblemName values =
      v_.extent(3) == q_.extent(3) ? ProblemName("") : ProblemName("/{}", v_.extent(3));
  return ProblemName(
      "attention {} sequences={} heads={}/{} queries={} keys={} visible={} "
      "depth={}{}{}{}{}{}{}{}{}{}{}",
      to_string(config_.dtype), shape_.sequences, shape_.heads, shape_.key_heads, shape_.queries,
      shape_.keys, shape_.visible_keys, q_.extent(3), values.text(),
      config_.values_in_keys ? " shared" : "", config_.limits_right ? " causal" : "",
      config_.has_query_offsets || config_.has_key_offsets ? " packed" : "",
      config_.has_key_lengths ? " lengths" : "", config_.has_page_table ? " paged" : "",
      config_.changes_scores() || config_.sinks ? " modified" : "",
      shape_.cores != best_tensor_cores(config_.target) ? " portable" : "",
      config_.batch_invariant ? " invariant" : "", config_.cache_dtype ? " fp8" : "");
}

std::vector<AttentionTuning> AttentionCall::candidates() const {
  return candidate_tunings(config_, shape_, device_->multiprocessors());
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
