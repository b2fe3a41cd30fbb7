#include "attention/call.hpp"
#include "attention/tuning_backward.hpp"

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
  for (const ScoreModifier& modifier : modifiers)
    key.second.emplace_back(&modifier.function(), modifier.inputs().size());
  const std::scoped_lock lock(mutex);
  if (const auto found = kept.find(key); found != kept.end()) return found->second;
  if (kept.size() >= most_kept)
    std::erase_if(kept, [](const auto& entry) { return !entry.first.second.empty(); });
  BackwardModifiers bare;
  for (const ScoreModifier& modifier : modifiers)
    bare.emplace_back(modifier.without_inputs(), modifier.inputs().size());
  return kept.emplace(key, backward_kernel(config, bare)).first->second;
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
      if (d_.bias) fill(support::padded_to(*d_.bias, 4), 0, stream_);
      if (!forward_.is_empty()) prepare_rows();
      if (d_.sinks) forward_.is_empty() ? fill(*d_.sinks, 0, stream_) : write_sinks();
      return;
    }
    prepare_rows();
    suits_sm90_kernel() ? run_on_sm90() : run_at_block_level();
    if (d_.bias) launch(BackwardPass::bias, {support::padded_to(*d_.bias, 4)});
    if (d_.sinks) write_sinks();
  }

  static constexpr Checks own_checks{"attention_backward"};

 private:
  [[nodiscard]] std::int64_t depth() const { return std::max(d_.k.extent(3), d_.v.extent(3)); }

  [[nodiscard]] std::int64_t group() const { return d_.q.extent(1) / d_.k.extent(1); }

  [[nodiscard]] bool is_ordered() const { return options_.deterministic || given_.batch_invariant; }

  [[nodiscard]] bool suits_sm90_kernel() const {
    return forward_.shape_.cores == TensorCores::wgmma && !forward_.config_.changes_scores() &&
           std::ranges::all_of(std::array{forward_.q_, forward_.k_, forward_.v_, d_.q, d_.k, d_.v},
                               tma_can_store);
  }

  /// Whether a sequence can have keys that none of its queries sees.
  [[nodiscard]] bool hides_keys() const {
    const AttentionConfig& config = forward_.config_;
    const bool is_square =
        !config.has_query_offsets && !config.has_key_tables() && d_.q.extent(2) == d_.k.extent(2);
    return config.limits_left || (config.limits_right && config.top_left && !is_square);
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
    const AttentionConfig& config = forward_.config_;
    if (config.has_key_offsets) {
      fill(d_.k, 0, stream_);
      fill(d_.v, 0, stream_);
    }
    // With `batch_invariant`, a sequence must take the same kernels however it is stored.
    const bool can_take_turns =
        !config.has_tables() && !config.limits_left && !config.top_left && !given_.batch_invariant;
    const AttentionShape& shape = forward_.shape_;
    const std::int64_t keys =
        std::min(shape.visible_keys,
                 given_.causal ? shape.keys - std::min(shape.queries, shape.keys) / 2 : shape.keys);
    // Causal tiles drift apart over a group's heads, and their sums then leave the L2 cache.
    const std::int64_t drift = given_.causal && !config.limits_left && !is_ordered()
                                   ? std::min<std::int64_t>(group(), 4)
                                   : 1;
    if ((!is_ordered() || can_take_turns) && suits_one_pass(depth(), keys / drift, is_ordered())) {
      const TensorView sums = cleared_sums();
      launch_on_sm90(BackwardPass::everything, {d_.k, d_.v}, sums);
      scaled()({sums, forward_.scale_}, {d_.q}, stream_);
      return;
    }
    launch_on_sm90(BackwardPass::keys_and_values, {d_.k, d_.v});
    if (config.has_query_offsets) fill(d_.q, 0, stream_);
    launch_on_sm90(BackwardPass::queries, {d_.q});
  }

  [[nodiscard]] BackwardWork work_of(const BackwardConfig& config, const TensorView& held) const {
    const bool keeps_queries = config.pass == BackwardPass::queries;
    const AttentionShape& shape = forward_.shape_;
    const std::int64_t streamed = keeps_queries ? shape.keys : shape.queries;
    const std::int64_t seen = std::min(streamed, shape.visible_keys + config.held_rows());
    return {.lines = held.extent(0) * held.extent(1),
            .tiles = tiles_of(config, held),
            .steps =
                keeps_queries
                    ? ceil_div(seen, config.tile_keys)
                    : ceil_div(config.limits_left ? seen : streamed, config.tile_queries) * group(),
            .tapers = config.limits_right && (!config.limits_left || seen == streamed),
            .blocks = stream_.device().multiprocessors()};
  }

  void launch_on_sm90(BackwardPass pass, const std::vector<TensorView>& gradients,
                      const std::optional<TensorView>& sums = {}) {
    Sm90BackwardConfig config{config_for(pass), d_.q.dtype(), sums && is_ordered()};
    choose_sm90_tiles(config);
    const bool keeps_queries = pass == BackwardPass::queries;
    BackwardWork work = work_of(config, gradients[0]);
    // The parts decide the order of a sum, so they must not depend on the batch.
    const std::int64_t parts =
        keeps_queries || given_.batch_invariant ? 1 : group_parts(work, group());
    config.writes_parts = parts > 1;
    work.lines *= parts;
    const std::int64_t items = work.lines * work.tiles;
    const ItemOrder order = item_order(work, 8 * d_.q.size() / work.lines, config.is_ordered);
    const std::int64_t turns =
        2 * d_.q.extent(0) * d_.q.extent(1) * ceil_div(d_.q.extent(2), config.tile_queries);
    const TensorView counters =
        temporaries_.dense(i32, {first_turn + (config.is_ordered ? turns : 0)});

    std::vector<LaunchArgument> arguments = common_arguments({terms_}, work.tiles);
    arguments.insert(arguments.end(), {temporaries_.dense(i32, {items, item_words}),
                                       keeps_queries ? 1 : group() / parts, counters});
    std::vector<LaunchArgument> to_list = arguments;
    to_list.insert(to_list.end(), {gradients[0].extent(1) * parts, order.together, order.last_run});
    stream_.device()
        .load(sm90_backward_items_kernel, config)
        .launch(stream_, config.is_packed() ? 1 : ceil_div(items, item_threads), to_list);
    if (sums) arguments.emplace_back(*sums);
    std::vector<TensorView> written;
    for (const TensorView& whole : gradients) {
      written.push_back(parts == 1
                            ? whole
                            : temporaries_.dense(f32, {whole.extent(0), whole.extent(1) * parts,
                                                       whole.extent(2), whole.extent(3)}));
      if (parts > 1 && config.has_key_offsets) fill(written.back(), 0, stream_);
      arguments.emplace_back(written.back());
    }
    const Function function = stream_.device().load(sm90_backward_kernel, config);
    function.launch(stream_, std::min(items, function.resident_blocks()), arguments);
    for (std::size_t i = 0; parts > 1 && i < gradients.size(); ++i) {
      const TensorView& whole = gradients[i];
      sum_of_parts()(
          {TensorView(written[i].data(), f32,
                      {whole.extent(0), whole.extent(1), parts, whole.extent(2), whole.extent(3)})},
          {whole.unsqueeze(2)}, stream_);
    }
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

  void prepare_rows() {
    terms_ = temporaries_.aligned(f32, {d_.q.extent(0) * d_.q.extent(1), 2, d_.q.extent(2)});
    std::optional<TensorView> d_lse;
    if (options_.d_lse)
      d_lse =
          as_heads({"d_lse", options_.d_lse->unsqueeze(-1)}, given_.query_offsets.has_value(), "");
    row_terms()({forward_.out_, d_out_, forward_.lse_.value(), or_number(d_lse, 0)},
                {term(0), term(1)}, stream_);
  }

  /// [B,H,Sq]
  [[nodiscard]] TensorView term(int which) const {
    return {terms_.slice(1, which, 1).data(),
            f32,
            {d_.q.extent(0), d_.q.extent(1), d_.q.extent(2)},
            {d_.q.extent(1) * terms_.stride(0), terms_.stride(0), 1}};
  }

  void write_sinks() const {
    const auto offset = [&](std::int64_t i, double otherwise) {
      return or_number(
          given_.query_offsets ? std::optional(given_.query_offsets->slice(0, i, 1)) : std::nullopt,
          otherwise);
    };
    sink_gradients()({given_.sinks.value().unsqueeze(-1), term(0), term(1), offset(0, 0),
                      offset(forward_.shape_.sequences, most_positions)},
                     {d_.sinks.value()}, stream_);
  }

  [[nodiscard]] BackwardConfig config_for(BackwardPass pass) const {
    const AttentionConfig& of = forward_.config_;
    return {pass,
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
  }

  /// For each head, of the side that the pass holds.
  [[nodiscard]] std::int64_t tiles_of(const BackwardConfig& config, const TensorView& kept) const {
    const bool keeps_queries = config.pass == BackwardPass::queries;
    const bool is_packed = keeps_queries ? config.has_query_offsets : config.has_key_offsets;
    return ceil_div(kept.extent(2), keeps_queries ? config.tile_queries : config.tile_keys) +
           (is_packed ? forward_.shape_.sequences : 0);
  }

  [[nodiscard]] std::vector<LaunchArgument> common_arguments(
      std::initializer_list<LaunchArgument> terms, std::int64_t tiles) const {
    std::vector<LaunchArgument> arguments{forward_.q_, forward_.k_, forward_.v_, d_out_};
    arguments.insert(arguments.end(), terms);
    arguments.insert(arguments.end(), {forward_.scale_, tiles});
    forward_.append_window(arguments);
    for (const auto& view : {given_.query_offsets, given_.key_offsets, given_.kv_lengths,
                             forward_.bias_, forward_.mask_}) {
      if (view) arguments.emplace_back(*view);
    }
    return arguments;
  }

  void launch(BackwardPass pass, const std::vector<TensorView>& gradients, bool runs = true) const {
    BackwardConfig config = config_for(pass);
    choose_block_tiles(config, forward_.config_.target);
    const TensorView& kept = gradients.back();
    std::int64_t tiles = tiles_of(config, kept);
    if (pass == BackwardPass::bias) {
      tiles = ceil_div(kept.extent(2), config.tile_queries) *
              ceil_div(kept.extent(3), config.tile_keys);
      config.sums_queries = kept.extent(2) == 1;
      config.sums_keys = kept.extent(3) == 1;
    }
    std::vector<LaunchArgument> arguments = common_arguments({term(0), term(1)}, tiles);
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
  /// [B H,2,Sq], from `row_terms`.
  TensorView terms_ = d_.q;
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
  if (is_fp8(k.dtype())) own.refuse("an FP8 cache has no gradients; dequantize it first");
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
