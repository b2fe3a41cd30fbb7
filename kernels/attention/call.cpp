#include "attention/call.hpp"

#include "support/argument_list.hpp"

#include <lanewise/layout/int_tuple.hpp>

#include <algorithm>
#include <bit>
#include <cmath>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {
namespace {

/// The kernels add two positions, and count tiles, in 32 bits.
constexpr std::int64_t most_positions = (std::int64_t{1} << 30) - 1024;

TensorView as_heads(Named tensor, bool packed, std::string_view dense_axes) {
  const TensorView& view = tensor.view;
  checks.rank(tensor, packed ? 3 : 4, packed ? "[rows,H,D], since offsets are given" : dense_axes);
  if (!packed) return view;
  return {view.data(),
          view.dtype(),
          {1, view.extent(1), view.extent(0), view.extent(2)},
          {0, view.stride(1), view.stride(0), view.stride(2)}};
}

/// The view with one more axis, of extent 1.
TensorView as_column(const TensorView& view) {
  std::array<std::int64_t, 4> shape{1, 1, 1, 1};
  std::array<std::int64_t, 4> strides{};
  std::ranges::copy(view.shape(), shape.begin());
  std::ranges::copy(view.strides(), strides.begin());
  const auto rank = static_cast<std::size_t>(view.rank()) + 1;
  return {view.data(), view.dtype(), Dims(std::span(shape).first(rank)),
          Dims(std::span(strides).first(rank))};
}

void check_table(std::string_view name, const std::optional<TensorView>& table, int rank,
                 std::int64_t rows, std::string_view axes) {
  if (!table) return;
  checks.rank({name, *table}, rank, axes);
  if (table->dtype() != i32 || !table->has_aligned_lines(-1, 4) || table->extent(0) != rows) {
    checks.refuse("'{}' is {} but must be contiguous i32, {}, with {} along its first axis", name,
                  to_string(*table), axes, rows);
  }
}

std::int64_t window_side(const std::optional<std::int64_t>& side) {
  return std::min(side.value_or(most_positions), most_positions);
}

}  // namespace

template <class Visit>
void AttentionCall::for_each_input(const Visit& visit) const {
  visit({"q", q_});
  visit({"k", k_});
  visit({"v", v_});
  if (options_->query_offsets) visit({"query_offsets", *options_->query_offsets});
  if (options_->key_offsets) visit({"key_offsets", *options_->key_offsets});
  if (options_->kv_lengths) visit({"kv_lengths", *options_->kv_lengths});
  if (options_->page_table) visit({"page_table", *options_->page_table});
  for (const ScoreModifier& modifier : options_->modifiers) {
    for (const LaunchArgument& input : modifier.inputs()) {
      if (const auto* view = std::get_if<TensorView>(&input.content()))
        visit({modifier.name(), *view});
    }
  }
}

AttentionCall::AttentionCall(const TensorView& q, const TensorView& k, const TensorView& v,
                             const TensorView& out, const Device& device,
                             const AttentionOptions& options)
    : device_(&device),
      options_(&options),
      q_(as_heads({"q", q}, options.query_offsets.has_value(), "[B,H,Sq,D]")),
      k_(as_heads({"k", k}, options.key_offsets.has_value(), "[B,Hkv,Sk,D]")),
      v_(as_heads({"v", v}, options.key_offsets.has_value(), "[B,Hkv,Sk,D]")),
      out_(as_heads({"out", out}, options.query_offsets.has_value(), "[B,H,Sq,D]")) {
  if (options.query_offsets) checks.rank({"query_offsets", *options.query_offsets}, 1, "[B+1]");
  shape_.sequences = options.query_offsets
                         ? std::max<std::int64_t>(options.query_offsets->size() - 1, 0)
                         : q.extent(0);
  check_tensors(q, k, v, out);
  check_tables();
  if (options.lse) {
    const Dims shape(std::span(out.shape().begin(), out.shape().end() - 1));
    checks.shape({"lse", *options.lse}, shape, "the shape of 'out' less its last axis");
    if (options.lse->dtype() != f32)
      checks.refuse("'lse' is {} but must be f32", to_string(options.lse->dtype()));
    lse_ = as_heads({"lse", as_column(*options.lse)}, options.query_offsets.has_value(), "");
    checks.writable({"lse", *lse_});
    checks.apart({"lse", *lse_}, {"out", out_});
  }
  checks.writable({"out", out});
  for_each_input([&](Named input) {
    checks.apart({"out", out_}, input);
    if (lse_) checks.apart({"lse", *lse_}, input);
  });

  describe_options();
  describe_modifiers();
  choose();
}

void AttentionCall::check_tensors(const TensorView& q, const TensorView& k, const TensorView& v,
                                  const TensorView& out) const {
  checks.half_type(q.dtype());
  for (const Named& other : {Named{"k", k}, {"v", v}, {"out", out}})
    checks.same_type(other, {"q", q});
  const std::int64_t head_dim = q.extent(-1);
  check_head_dimension(head_dim);
  Dims key_shape = k.shape();
  key_shape[k.rank() - 1] = head_dim;
  if (!options_->key_offsets && !options_->page_table) key_shape[0] = shape_.sequences;
  checks.shape({"k", k}, key_shape, options_->key_offsets ? "[rows,Hkv,D]" : "[B,Hkv,Sk,D]");
  checks.shape({"v", v}, key_shape, "the shape of 'k'");
  checks.shape({"out", out}, q.shape(), "the shape of 'q'");
  if (q.extent(1) > 0 && (k.extent(1) == 0 || q.extent(1) % k.extent(1) != 0))
    checks.refuse("'q' has {} heads, which is no multiple of the {} of 'k'", q.extent(1),
                  k.extent(1));
}

void AttentionCall::check_tables() const {
  const AttentionOptions& options = *options_;
  check_table("query_offsets", options.query_offsets, 1, shape_.sequences + 1, "[B+1]");
  check_table("key_offsets", options.key_offsets, 1, shape_.sequences + 1, "[B+1]");
  check_table("kv_lengths", options.kv_lengths, 1, shape_.sequences, "[B]");
  check_table("page_table", options.page_table, 2, shape_.sequences, "[B,pages]");
  if (!options.page_table) return;
  if (options.key_offsets)
    checks.refuse("keys are packed or paged, so give 'key_offsets' or 'page_table', not both");
  if (k_.extent(2) % 8 != 0)
    checks.refuse("a page has {} keys but must have a multiple of 8", k_.extent(2));
}

void AttentionCall::describe_options() {
  const AttentionOptions& options = *options_;
  scale_ = options.scale.value_or(1 / std::sqrt(static_cast<float>(q_.extent(3))));
  if (std::isnan(scale_) || scale_ < 0x1p-30F || scale_ > 0x1p60F)
    checks.refuse("the scale is {} but must be from 2^-30 to 2^60", scale_);
  const std::int64_t left = window_side(options.window_left);
  const std::int64_t right = window_side(options.window_right);
  if (std::min(left, right) < 0)
    checks.refuse("a side of the window is {} but cannot be negative; leave it unset for no limit",
                  std::min(left, right));
  config_.target = device_->target();
  shape_.cores = preferred_cores(*device_, options.portable);
  config_.dtype = q_.dtype();
  config_.head_dim = tuned_head_dim(q_.extent(3));
  config_.limits_left = options.window_left.has_value();
  config_.limits_right = options.causal || options.window_right;
  config_.top_left = options.top_left;
  config_.writes_lse = lse_.has_value();
  config_.has_query_offsets = options.query_offsets.has_value();
  config_.has_key_offsets = options.key_offsets.has_value();
  config_.has_key_lengths = options.kv_lengths.has_value();
  config_.has_page_table = options.page_table.has_value();

  const std::int64_t keys =
      k_.extent(2) *
      (options.page_table ? std::min(options.page_table->extent(1), most_positions) : 1);
  shape_.heads = std::max<std::int64_t>(q_.extent(1), 1);
  shape_.key_heads = std::clamp<std::int64_t>(k_.extent(1), 1, shape_.heads);
  const std::int64_t rows =
      (q_.extent(0) * ceil_div(q_.extent(2), 64) + shape_.sequences) * shape_.heads;
  if (std::max({rows, q_.extent(2), keys, q_.extent(2) * (shape_.heads / shape_.key_heads)}) >
      most_positions) {
    checks.refuse(
        "'q' is {} and has {} keys, but lengths and the number of query tiles must be below 2^30 - "
        "1024",
        to_string(q_.shape()), keys);
  }
  shape_.sequences = std::max<std::int64_t>(shape_.sequences, 1);
  shape_.queries = std::max<std::int64_t>(
      options.query_offsets ? ceil_div(q_.extent(2), shape_.sequences) : q_.extent(2), 1);
  shape_.keys =
      std::max<std::int64_t>(options.key_offsets ? ceil_div(keys, shape_.sequences) : keys, 1);
  shape_.visible_keys = std::min(shape_.keys, left + 1 + (options.causal ? 0 : right));
}

void AttentionCall::describe_modifiers() {
  if (options_->modifiers.size() > config_.modifiers.size())
    checks.refuse("there are {} modifiers, but at most {} are taken", options_->modifiers.size(),
                  config_.modifiers.size());
  for (std::size_t i = 0; i < options_->modifiers.size(); ++i) {
    const ScoreModifier& modifier = options_->modifiers[i];
    ModifierKind& kind = config_.modifiers.at(i).emplace(ModifierKind{modifier.without_inputs()});
    if (!modifier.function() || modifier.inputs().size() > kind.inputs.size())
      checks.refuse("modifier '{}' needs a function, and at most {} inputs", modifier.name(),
                    kind.inputs.size());
    if (modifier.check() && !is_empty())
      modifier.check()(modifier.inputs(), shape_.sequences, shape_.heads);
    for (const LaunchArgument& input : modifier.inputs()) {
      const auto* view = std::get_if<TensorView>(&input.content());
      if (view != nullptr && view->rank() == 0)
        checks.refuse("a tensor of modifier '{}' has no axes", modifier.name());
      kind.inputs.at(kind.input_count++) =
          view != nullptr
              ? ModifierKind::Input{view->dtype(), view->rank()}
              : ModifierKind::Input{std::holds_alternative<double>(input.content()) ? f32 : i32};
    }
  }
}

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
          .head_dim = config_.head_dim,
          .writes_lse = config_.writes_lse,
          .has_query_offsets = config_.has_query_offsets};
}

void AttentionCall::want_other_lengths(WantedKernels& wanted) const {
  if (options_->tuning) return;
  for (const AttentionTuning& tuning : tunings_for_any_shape(config_, shape_.cores)) {
    AttentionConfig config = config_;
    apply_tuning(config, tuning, shape_.cores, k_.extent(2));
    wanted.add(*device_, attention_kernel, config);
  }
  wanted.add(*device_, combine_kernel, combine_config());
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
    plan.workspace_bytes += Scratch::bytes_for(parts(q_.extent(3))) + Scratch::bytes_for(parts(2));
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
}

/// As QueryScheduler counts them.
std::int64_t AttentionCall::prefill_tiles() const {
  const std::int64_t rows = tuning_.tile_queries;
  return shape_.heads * (config_.has_query_offsets
                             ? q_.extent(2) / rows + shape_.sequences
                             : shape_.sequences * ceil_div(q_.extent(2), rows));
}

bool AttentionCall::is_empty() const {
  return out_.size() == 0 || (options_->query_offsets && options_->query_offsets->size() == 1);
}

void AttentionCall::combine_parts(const TensorView& partial, const TensorView& totals,
                                  const TensorView& result, const Stream& stream) const {
  const Function function = device_->load(combine_kernel, combine_config());
  auto& arguments = emptied_arguments<CombineConfig>();
  arguments.assign({partial, totals, result, options_->modifiers.empty() ? scale_ : 1.0F});
  if (lse_) arguments.emplace_back(*lse_);
  if (options_->query_offsets) arguments.emplace_back(*options_->query_offsets);
  function.launch(stream, out_.size() / out_.extent(3), arguments);
}

void AttentionCall::run(const Stream& stream) const {
  if (is_empty()) return;
  if (k_.size() == 0 && config_.has_query_offsets) {
    // Combining no parts gives zeros, and only in the sequences' own rows.
    combine_parts(parts(q_.extent(3)).slice(0, 0, 0), parts(2).slice(0, 0, 0), out_, stream);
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

  // No more blocks than it takes to finish in the same number of rounds: idle ones save power.
  const std::int64_t room = function.resident_blocks();
  const auto blocks_for = [&](std::int64_t shares) {
    return ceil_div(shares, ceil_div(shares, room));
  };
  if (!config_.decodes() && config_.cores == TensorCores::mma_sync) {
    function.launch(stream, prefill_tiles(), arguments);
  } else if (!config_.decodes()) {
    const bool paired = config_.limits_right && !config_.limits_left && prefill_tiles() > room;
    arguments.emplace_back(paired ? 1 : 0);
    const std::int64_t shares = ceil_div(prefill_tiles(), paired ? 2 : 1);
    function.launch(stream, blocks_for(shares), arguments);
  } else if (tuning_.splits == 1) {
    function.launch(stream, blocks_for(shape_.sequences * shape_.key_heads), arguments);
  } else {
    const TensorView partial = scratch.like(parts(q_.extent(3)));
    const TensorView totals = scratch.like(parts(2));
    arguments.insert(arguments.end(), {partial, totals});
    function.launch(stream, blocks_for(shape_.sequences * shape_.key_heads * tuning_.splits),
                    arguments);
    combine_parts(partial, totals, result, stream);
  }
  if (repacks_out) copy(result, out_, stream);
}

ProblemName AttentionCall::name() const {
  return ProblemName(
      "attention {} sequences={} heads={}/{} queries={} keys={} visible={} depth={}{}{}{}{}{}{}",
      to_string(config_.dtype), shape_.sequences, shape_.heads, shape_.key_heads, shape_.queries,
      shape_.keys, shape_.visible_keys, q_.extent(3), config_.limits_right ? " causal" : "",
      config_.has_query_offsets || config_.has_key_offsets ? " packed" : "",
      config_.has_key_lengths ? " lengths" : "", config_.has_page_table ? " paged" : "",
      options_->modifiers.empty() ? "" : " modified",
      shape_.cores != best_tensor_cores(config_.target) ? " portable" : "");
}

std::vector<AttentionTuning> AttentionCall::candidates() const {
  return candidate_tunings(config_, shape_, device_->multiprocessors());
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
