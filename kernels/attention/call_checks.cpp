// Checks a call to attention, and puts it in the kernels' terms.

#include "attention/call.hpp"

#include <lanewise/layout/int_tuple.hpp>

#include <algorithm>
#include <cmath>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {
namespace {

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
                 std::int64_t rows, std::string_view axes, bool may_repeat = false) {
  if (!table) return;
  checks.rank({name, *table}, rank, axes);
  const bool is_dense = table->has_aligned_lines(-1, 4) || (may_repeat && table->stride(0) == 0);
  if (table->dtype() != i32 || !is_dense || table->extent(0) != rows) {
    checks.refuse("'{}' is {} but must be contiguous i32, {}, with {} along its first axis", name,
                  to_string(*table), axes, rows);
  }
}

/// Whether `part` is the first columns of `whole`, given that their other extents agree.
bool is_start_of(const TensorView& part, const TensorView& whole) {
  for (int axis = 0; axis < whole.rank(); ++axis) {
    if (whole.extent(axis) > 1 && part.stride(axis) != whole.stride(axis)) return false;
  }
  return part.data() == whole.data() && part.extent(-1) <= whole.extent(-1);
}

ScoreTensorKind kind_of(const TensorView& scores) {
  return {.dtype = scores.dtype(),
          .pairs = scores.extent(3) % 2 == 0 &&
                   scores.has_aligned_lines(3, 2 * byte_width(scores.dtype()))};
}

}  // namespace

TensorView as_heads(Named tensor, bool packed, std::string_view dense_axes) {
  const TensorView& view = tensor.view;
  checks.rank(tensor, packed ? 3 : 4, packed ? "[rows,H,D], since offsets are given" : dense_axes);
  if (!packed) return view;
  return {view.data(),
          view.dtype(),
          {1, view.extent(1), view.extent(0), view.extent(2)},
          {0, view.stride(1), view.stride(0), view.stride(2)}};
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

  describe_dropout();
  describe_options();
  describe_cache();
  describe_modifiers();
  describe_score_tensors();
  choose();
  if (config_.drops && config_.cores != TensorCores::mma_sync)
    checks.refuse("only the portable kernel has dropout, and it does not take the tuning '{}'",
                  to_string(tuning_));
}

void AttentionCall::check_tensors(const TensorView& q, const TensorView& k, const TensorView& v,
                                  const TensorView& out) const {
  checks.half_type(q.dtype());
  if (!is_fp8(k.dtype())) checks.same_type({"k", k}, {"q", q});
  checks.same_type({"v", v}, is_fp8(k.dtype()) ? Named{"k", k} : Named{"q", q});
  checks.same_type({"out", out}, {"q", q});
  const std::int64_t head_dim = q.extent(-1);
  check_head_dimension(head_dim);
  Dims key_shape = k.shape();
  key_shape[k.rank() - 1] = head_dim;
  if (!options_->key_offsets && !options_->page_table) key_shape[0] = shape_.sequences;
  checks.shape({"k", k}, key_shape, options_->key_offsets ? "[rows,Hkv,D]" : "[B,Hkv,Sk,D]");
  const auto as_wide_as_v = [&](Dims shape) {
    shape[shape.size() - 1] = v.extent(-1);
    return shape;
  };
  checks.shape({"v", v}, as_wide_as_v(key_shape), "the shape of 'k', but for its last axis");
  check_head_dimension(v.extent(-1), "v", widest_values);
  checks.shape({"out", out}, as_wide_as_v(q.shape()),
               "the shape of 'q', with the last axis of 'v'");
  if (q.extent(1) > 0 && (k.extent(1) == 0 || q.extent(1) % k.extent(1) != 0))
    checks.refuse("'q' has {} heads, which is no multiple of the {} of 'k'", q.extent(1),
                  k.extent(1));
}

void AttentionCall::check_tables() const {
  const AttentionOptions& options = *options_;
  check_table("query_offsets", options.query_offsets, 1, shape_.sequences + 1, "[B+1]");
  check_table("key_offsets", options.key_offsets, 1, shape_.sequences + 1, "[B+1]");
  check_table("kv_lengths", options.kv_lengths, 1, shape_.sequences, "[B]", true);
  check_table("page_table", options.page_table, 2, shape_.sequences, "[B,pages]");
  if (options.page_table && options.key_offsets)
    checks.refuse("keys are packed or paged, so give 'key_offsets' or 'page_table', not both");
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
  shape_.cores = preferred_cores(*device_, options.portable || config_.drops);
  config_.batch_invariant = options.batch_invariant;
  // Blackwell decodes with the portable kernel, which adds in another order than its own does.
  if (options.batch_invariant && shape_.cores == TensorCores::tcgen05)
    shape_.cores = TensorCores::mma_sync;
  config_.dtype = q_.dtype();
  config_.head_dim = tuned_head_dim(q_.extent(3));
  config_.value_dim = tuned_value_dim(v_.extent(3));
  config_.values_in_keys = config_.is_wide() && shape_.cores == TensorCores::wgmma &&
                           config_.value_dim % panel_columns == 0 &&
                           config_.value_dim <= config_.head_dim && is_start_of(v_, k_);
  config_.limits_left = options.window_left.has_value();
  config_.limits_right = options.causal || options.window_right;
  config_.top_left = options.top_left;
  config_.writes_lse = lse_.has_value();
  config_.has_query_offsets = options.query_offsets.has_value();
  config_.has_key_offsets = options.key_offsets.has_value();
  config_.has_key_lengths = options.kv_lengths.has_value();
  config_.has_page_table = options.page_table.has_value();
  shape_.has_one_length =
      options.kv_lengths && (options.kv_lengths->size() == 1 || options.kv_lengths->stride(0) == 0);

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

void AttentionCall::describe_cache() {
  const bool is_narrow = is_fp8(k_.dtype());
  if (is_narrow) config_.cache_dtype = k_.dtype();
  if (is_narrow && (config_.is_wide() || k_.extent(3) % 16 != 0 || v_.extent(3) % 16 != 0)) {
    checks.refuse(
        "the head dimensions are {} and {}, but an FP8 cache's must be multiples of 16 up to {}; "
        "dequantize it first",
        k_.extent(3), v_.extent(3), widest_accumulator);
  }
  const std::array<MaybeNamed, 2> scales{
      {{"k_scale", options_->k_scale}, {"v_scale", options_->v_scale}}};
  for (std::size_t i = 0; i < scales.size(); ++i) {
    const auto [name, view] = scales.at(i);
    if (view == nullptr) continue;
    if (!is_narrow)
      checks.refuse("'{}' is for an FP8 cache, but 'k' is {}", name, to_string(k_.dtype()));
    if (view->dtype() != f32)
      checks.refuse("'{}' is {} but must be f32", name, to_string(view->dtype()));
    if (view->size() != 1) checks.shape({name, *view}, {k_.extent(1)}, "one number, or [Hkv]");
    config_.cache_scales.at(i) = true;
  }
}

void AttentionCall::describe_dropout() {
  // Any nearer 1, and a weight that is kept could overflow f16.
  if (const float chance = options_->dropout; std::isnan(chance) || chance < 0 || chance > 0.999F)
    checks.refuse("dropout is {} but must be from 0 to 0.999", chance);
  config_.drops = options_->dropout > 0;
  const std::optional<TensorView>& seed = options_->dropout_seed;
  if (config_.drops && (!seed || seed->size() != 1 || bit_width(seed->dtype()) != 64))
    checks.refuse("dropout needs a 'dropout_seed' of one i64 or u64, but it is {}",
                  seed ? to_string(*seed) : "missing");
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

TensorView AttentionCall::spread_over_scores(Named tensor) const {
  const TensorView& view = tensor.view;
  // A length that the tables decide is unknown here.
  const auto length = [&](int axis, bool is_in_tables, std::int64_t known) {
    if (!is_in_tables) return known;
    return view.rank() < -axis || view.extent(axis) == 1 ? most_positions : view.extent(axis);
  };
  const Dims shape{is_empty() ? q_.extent(0) : shape_.sequences, q_.extent(1),
                   length(-2, config_.has_query_offsets, q_.extent(2)),
                   length(-1, config_.has_key_tables(), k_.extent(2))};
  if (!can_broadcast(view.shape(), shape)) {
    checks.refuse("'{}' has shape {}, which does not broadcast to [B,H,Sq,Sk] = [{}, {}, {}, {}]",
                  tensor.name, to_string(view.shape()), shape[0], shape[1],
                  config_.has_query_offsets ? "any" : std::to_string(shape[2]),
                  config_.has_key_tables() ? "any" : std::to_string(shape[3]));
  }
  return broadcast(view, shape);
}

void AttentionCall::describe_score_tensors() {
  if (const std::optional<TensorView>& sinks = options_->sinks) {
    checks.float_type({"sinks", *sinks});
    checks.shape({"sinks", *sinks}, {q_.extent(1)}, "[H]");
    config_.sinks = sinks->dtype();
  }
  if (const std::optional<TensorView>& bias = options_->bias) {
    checks.float_type({"bias", *bias});
    bias_ = spread_over_scores({"bias", *bias});
    config_.bias = kind_of(*bias_);
  }
  if (const std::optional<TensorView>& mask = options_->mask) {
    if (mask->dtype() != boolean && mask->dtype() != u8) {
      checks.refuse("'mask' is {} but must be boolean or u8; numbers to add go in 'bias'",
                    to_string(mask->dtype()));
    }
    mask_ = spread_over_scores({"mask", {mask->data(), u8, mask->shape(), mask->strides()}});
    config_.mask = kind_of(*mask_);
  }
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
