#include "attention/backward.hpp"
#include "attention/call.hpp"

#include <map>
#include <mutex>

namespace lanewise::inline LANEWISE_ABI {
namespace kernels::attention {
namespace {

constexpr int widest_backward_head = 256;

BlockKernel kept_backward_kernel(const BackwardConfig& config,
                                 const std::vector<ScoreModifier>& modifiers) {
  // A kernel keeps its modifiers alive, so their addresses stay their own.
  using Key = std::pair<BackwardConfig, std::vector<std::pair<const void*, std::size_t>>>;
  constexpr std::size_t most_kept = 1024;
  static std::mutex mutex;
  static std::map<Key, BlockKernel> kept;
  Key key{config, {}};
  BackwardModifiers bare;
  for (const ScoreModifier& modifier : modifiers) {
    key.second.emplace_back(&modifier.function(), modifier.inputs().size());
    bare.emplace_back(modifier.without_inputs(), modifier.inputs().size());
  }
  const std::scoped_lock lock(mutex);
  if (const auto found = kept.find(key); found != kept.end()) return found->second;
  if (kept.size() >= most_kept)
    std::erase_if(kept, [](const auto& entry) { return !entry.first.second.empty(); });
  return kept.emplace(key, backward_kernel(config, bare)).first->second;
}

/// So that the sums fit in registers, and the factors in shared memory.
void choose_tiles(BackwardConfig& config, Target target) {
  const int depth = std::max(config.head_dim, config.value_dim);
  const bool has_room = target == Target::sm_90a || has_tensor_memory(target);
  const bool is_plain = !config.has_bias && !config.has_mask && !config.drops;
  const bool holds_many =
      is_plain && depth > 64 && (target == Target::sm_90a || (has_room && depth <= 128));
  const int held = holds_many ? 128 : !has_room && depth > 192 ? 32 : 64;
  const bool streams_many = depth <= 128 || (config.pass == BackwardPass::values && holds_many);
  const int streamed = has_room ? (streams_many ? 64 : 32) : depth > 96 ? 16 : 32;
  const bool keeps_queries = config.pass == BackwardPass::queries;
  config.tile_queries = keeps_queries ? held : streamed;
  config.tile_keys = keeps_queries ? streamed : held;
}

}  // namespace

/// It borrows the forward call's checks, and its views.
class BackwardCall {
 public:
  BackwardCall(const AttentionCall& forward, const TensorView& d_out,
               const AttentionGradients& gradients, const AttentionBackwardOptions& options,
               const Stream& stream)
      : forward_(forward),
        given_(*forward.options_),
        options_(options),
        stream_(stream),
        temporaries_(stream),
        d_out_(as_heads({"d_out", d_out}, given_.query_offsets.has_value(), "")),
        d_{as_heads({"d_q", gradients.q}, given_.query_offsets.has_value(), ""),
           as_heads({"d_k", gradients.k}, given_.key_offsets.has_value(), ""),
           as_heads({"d_v", gradients.v}, given_.key_offsets.has_value(), ""), gradients.bias,
           gradients.sinks} {
    if (depth() > widest_backward_head) {
      own_checks.refuse(
          "the head dimensions are {} and {}, but a gradient needs both to be at most {}",
          d_.k.extent(3), d_.v.extent(3), widest_backward_head);
    }
    forward.for_each_input([&](Named input) {
      own_checks.outputs(
          {{"d_q", d_.q}, {"d_k", d_.k}, {"d_v", d_.v}, {"d_bias", d_.bias}, {"d_sinks", d_.sinks}},
          {{input.name, input.view}});
    });
  }

  void run() {
    if (forward_.is_empty() || d_.k.size() == 0) {
      for (const TensorView& gradient : {d_.q, d_.k, d_.v}) fill(gradient, 0, stream_);
      if (d_.bias) fill(padded(*d_.bias), 0, stream_);
      if (!forward_.is_empty()) prepare_rows();
      if (d_.sinks) forward_.is_empty() ? fill(*d_.sinks, 0, stream_) : write_sinks();
      return;
    }
    prepare_rows();
    suits_sm90_kernel() ? run_on_sm90() : run_at_block_level();
    if (d_.bias) launch(BackwardPass::bias, {padded(*d_.bias)});
    if (d_.sinks) write_sinks();
  }

  static constexpr Checks own_checks{"attention_backward"};

 private:
  [[nodiscard]] std::int64_t depth() const { return std::max(d_.k.extent(3), d_.v.extent(3)); }

  [[nodiscard]] bool is_ordered() const { return options_.deterministic || given_.batch_invariant; }

  [[nodiscard]] bool suits_sm90_kernel() const {
    const AttentionConfig& config = forward_.config_;
    return forward_.shape_.cores == TensorCores::wgmma && depth() <= 128 &&
           !config.has_query_offsets && !config.has_key_tables() && !hides_keys() &&
           !config.changes_scores() &&
           std::ranges::all_of(std::array{forward_.q_, forward_.k_, forward_.v_, d_.k, d_.v},
                               tma_can_store);
  }

  /// Whether a sequence can have keys that none of its queries sees.
  [[nodiscard]] bool hides_keys() const {
    const AttentionConfig& config = forward_.config_;
    const bool is_square =
        !config.has_query_offsets && !config.has_key_tables() && d_.q.extent(2) == d_.k.extent(2);
    return config.limits_left || (config.limits_right && config.top_left && !is_square);
  }

  [[nodiscard]] std::int64_t right_side() const {
    return given_.causal ? 0 : window_side(given_.window_right);
  }

  /// For dQ in f32, with its heads where dQ has them.
  TensorView cleared_sums() {
    const bool heads_inside = d_.q.stride(1) < d_.q.stride(2);
    const TensorView sums =
        temporaries_.dense(f32, (heads_inside ? d_.q.transposed(1, 2) : d_.q).shape());
    fill(sums, 0, stream_);
    return heads_inside ? sums.transposed(1, 2) : sums;
  }

  void run_on_sm90() {
    // Such as a sum's gradient, which is one element repeated.
    if (!tma_can_store(d_out_)) {
      const TensorView given =
          std::exchange(d_out_, temporaries_.aligned(d_out_.dtype(), d_out_.shape()));
      copy(given, d_out_, stream_);
    }
    const Sm90BackwardConfig config{d_.q.dtype(), depth() <= 64 ? 64 : 128,
                                    forward_.config_.limits_right, is_ordered()};
    const TensorView sums = cleared_sums();
    // As many as keep their queries, dO and sums in the L2 cache.
    constexpr std::int64_t cache_bytes = std::int64_t{32} << 20;
    const std::int64_t key_heads = d_.k.extent(0) * d_.k.extent(1);
    const std::int64_t together =
        std::clamp<std::int64_t>(cache_bytes / (8 * d_.q.size() / key_heads), 1, key_heads);
    const std::int64_t key_tiles = ceil_div(d_.k.extent(2), Sm90BackwardConfig::tile_keys);
    const std::int64_t query_tiles = ceil_div(d_.q.extent(2), config.tile_queries());
    const std::int64_t turns =
        config.is_ordered ? 2 * d_.q.extent(0) * d_.q.extent(1) * query_tiles : 0;
    const TensorView counters = temporaries_.dense(i32, {1 + turns});
    fill(counters, 0, stream_);
    const Function function = stream_.device().load(sm90_backward_kernel, config);
    function.launch(
        stream_, std::min(key_heads * key_tiles, function.resident_blocks()),
        {forward_.q_, forward_.k_, forward_.v_, d_out_, rows_[0], rows_[1], forward_.scale_,
         std::min(d_.k.extent(2) - d_.q.extent(2) + right_side(), most_positions), key_tiles,
         query_tiles, d_.q.extent(1) / d_.k.extent(1), key_heads * key_tiles, together, counters,
         sums, d_.k, d_.v});
    scaled()({sums, forward_.scale_}, {d_.q}, stream_);
  }

  void run_at_block_level() {
    const AttentionConfig& config = forward_.config_;
    // A block holds two gradients up to 128, and all three up to 96.
    const bool is_wide = depth() > 128;
    const bool is_unordered = !is_ordered() && depth() <= 96;
    const TensorView sums = is_unordered ? cleared_sums() : d_.q;
    std::vector<TensorView> first{d_.k};
    if (is_unordered) first.insert(first.begin(), sums);
    if (!is_wide) first.push_back(d_.v);
    const BackwardPass pass = is_unordered ? BackwardPass::everything
                              : is_wide    ? BackwardPass::keys
                                           : BackwardPass::keys_and_values;
    // A modifier that has no derivative is refused before anything is written.
    if (!given_.modifiers.empty()) launch(pass, first, false);
    if (config.has_key_tables() || hides_keys()) {
      fill(d_.k, 0, stream_);
      fill(d_.v, 0, stream_);
    }
    if (!is_unordered && config.has_query_offsets) fill(d_.q, 0, stream_);
    launch(pass, first);
    if (is_wide) launch(BackwardPass::values, {d_.v});
    is_unordered ? scaled()({sums, 1}, {d_.q}, stream_) : launch(BackwardPass::queries, {d_.q});
  }

  static TensorView padded(TensorView view) {
    while (view.rank() < 4) view = view.unsqueeze(0);
    return view;
  }

  void prepare_rows() {
    const Dims shape{d_.q.extent(0), d_.q.extent(1), d_.q.extent(2)};
    for (int i = 0; i < 2; ++i) rows_.push_back(temporaries_.aligned(f32, shape));
    std::optional<TensorView> d_lse;
    if (options_.d_lse)
      d_lse =
          as_heads({"d_lse", options_.d_lse->unsqueeze(-1)}, given_.query_offsets.has_value(), "");
    row_terms()({forward_.out_, d_out_, forward_.lse_.value(), or_number(d_lse, 0)}, rows_,
                stream_);
  }

  void write_sinks() const {
    const auto offset = [&](std::int64_t i, double otherwise) {
      return or_number(
          given_.query_offsets ? std::optional(given_.query_offsets->slice(0, i, 1)) : std::nullopt,
          otherwise);
    };
    sink_gradients()({given_.sinks.value().unsqueeze(-1), rows_[0], rows_[1], offset(0, 0),
                      offset(forward_.shape_.sequences, most_positions)},
                     {d_.sinks.value()}, stream_);
  }

  [[nodiscard]] BackwardConfig config_for(BackwardPass pass) const {
    const AttentionConfig& of = forward_.config_;
    BackwardConfig config{pass,
                          0,
                          0,
                          tuned_head_dim(d_.k.extent(3)),
                          tuned_head_dim(d_.v.extent(3)),
                          of.limits_left,
                          of.limits_right,
                          of.top_left,
                          of.has_query_offsets,
                          of.has_key_offsets,
                          of.has_key_lengths,
                          of.bias.has_value(),
                          of.mask.has_value(),
                          of.drops};
    choose_tiles(config, of.target);
    return config;
  }

  void launch(BackwardPass pass, const std::vector<TensorView>& gradients, bool runs = true) const {
    BackwardConfig config = config_for(pass);
    const TensorView& kept = gradients.back();
    const bool keeps_queries = pass == BackwardPass::queries;
    std::int64_t tiles =
        ceil_div(kept.extent(2), keeps_queries || pass == BackwardPass::bias ? config.tile_queries
                                                                             : config.tile_keys);
    if (pass == BackwardPass::bias) {
      tiles *= ceil_div(kept.extent(3), config.tile_keys);
      config.sums_queries = kept.extent(2) == 1;
      config.sums_keys = kept.extent(3) == 1;
    } else if (keeps_queries ? config.has_query_offsets : config.has_key_offsets) {
      tiles += forward_.shape_.sequences;
    }
    std::vector<LaunchArgument> arguments{forward_.q_, forward_.k_, forward_.v_,     d_out_,
                                          rows_[0],    rows_[1],    forward_.scale_, tiles};
    if (config.limits_left) arguments.emplace_back(window_side(given_.window_left));
    if (config.limits_right) arguments.emplace_back(right_side());
    for (const auto& view : {given_.query_offsets, given_.key_offsets, given_.kv_lengths,
                             forward_.bias_, forward_.mask_}) {
      if (view) arguments.emplace_back(*view);
    }
    forward_.append_dropout(arguments);
    for (const ScoreModifier& modifier : given_.modifiers)
      arguments.insert(arguments.end(), modifier.inputs().begin(), modifier.inputs().end());
    arguments.insert(arguments.end(), gradients.begin(), gradients.end());
    kept_backward_kernel(config, given_.modifiers)
        .launch(stream_, runs ? tiles * kept.extent(0) * kept.extent(1) : 0, arguments);
  }

  const AttentionCall& forward_;
  const AttentionOptions& given_;
  const AttentionBackwardOptions& options_;
  const Stream& stream_;
  Temporaries temporaries_;
  TensorView d_out_;
  AttentionGradients d_;
  /// The log-sum-exp in base 2, and delta.
  std::vector<TensorView> rows_;
};

}  // namespace kernels::attention

void attention_backward(const TensorView& q, const TensorView& k, const TensorView& v,
                        const TensorView& out, const TensorView& d_out,
                        const AttentionGradients& gradients, const Stream& stream,
                        const AttentionOptions& forward, const AttentionBackwardOptions& options) {
  using namespace kernels::attention;
  const support::Checks& own = BackwardCall::own_checks;
  if (!forward.lse)
    own.refuse(
        "it needs the log-sum-exp; give the forward call an 'lse', and pass its options here");
  if (forward.page_table) own.refuse("a paged cache has no gradient");
  const AttentionCall call(q, k, v, out, stream.device(), forward);
  const auto check = [&](Named gradient, Named of) {
    own.gradient({gradient.name, gradient.view}, {of.name, of.view});
    own.same_type(gradient, of);
  };
  check({"d_out", d_out}, {"out", out});
  check({"d_q", gradients.q}, {"q", q});
  check({"d_k", gradients.k}, {"k", k});
  check({"d_v", gradients.v}, {"v", v});
  own.gradient({"d_lse", options.d_lse}, {"lse", forward.lse});
  own.gradient({"d_bias", gradients.bias}, {"bias", forward.bias});
  own.gradient({"d_sinks", gradients.sinks}, {"sinks", forward.sinks});
  own.outputs({{"d_q", gradients.q},
               {"d_k", gradients.k},
               {"d_v", gradients.v},
               {"d_bias", gradients.bias},
               {"d_sinks", gradients.sinks}},
              {{"out", out}, {"lse", forward.lse}, {"d_out", d_out}, {"d_lse", options.d_lse}});
  BackwardCall(call, d_out, gradients, options, stream).run();
}

}  // namespace lanewise::inline LANEWISE_ABI
