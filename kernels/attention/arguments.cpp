#include "attention/arguments.hpp"

#include "attention/modifiers.hpp"

#include <fmt/core.h>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {
namespace {

const TensorOptions any_view{.contiguous_axis = std::nullopt};

GlobalTensor heads(Arguments& args, const char* name, DType dtype) {
  return args.tensor(name, dtype, 4, {.vector = 16 / byte_width(dtype)});
}

std::optional<GlobalTensor> score_tensor(const std::optional<ScoreTensorKind>& kind,
                                         Arguments& args, const char* name) {
  if (!kind) return std::nullopt;
  return args.tensor(name, kind->dtype, 4, kind->pairs ? TensorOptions{.vector = 2} : any_view);
}

std::vector<ModifierInputs> inputs_of_modifiers(const AttentionConfig& config, Arguments& args) {
  std::vector<ModifierInputs> all;
  for (const std::optional<ModifierKind>& kind : config.modifiers) {
    if (!kind) break;
    ModifierInputs& inputs = all.emplace_back();
    for (const ModifierKind::Input& input : std::span(kind->inputs).first(kind->input_count)) {
      const std::string name = fmt::format("input {} of {}", inputs.size(), kind->modifier.name());
      if (input.rank == 0) {
        inputs.emplace_back(args.scalar(name, input.dtype));
      } else {
        inputs.emplace_back(args.tensor(name, input.dtype, input.rank, any_view));
      }
    }
  }
  return all;
}

}  // namespace

AttentionArguments::AttentionArguments(const AttentionConfig& config, Arguments& args)
    : q(heads(args, "q", config.dtype)),
      k(heads(args, "k", config.cache_dtype.value_or(config.dtype))),
      v(heads(args, "v", config.cache_dtype.value_or(config.dtype))),
      out(heads(args, "out", config.dtype)),
      scale(args.scalar("scale", f32)),
      window{.left = number_if(config.limits_left, args, "window_left"),
             .right = number_if(config.limits_right, args, "window_right"),
             .top_left = config.top_left},
      lse(config.writes_lse ? std::optional(args.tensor("lse", f32, 4, any_view)) : std::nullopt),
      sequences{.q = q,
                .k = k,
                .query_offsets = table_if(config.has_query_offsets, args, "query_offsets"),
                .key_offsets = table_if(config.has_key_offsets, args, "key_offsets"),
                .key_lengths = key_lengths_if(config.has_key_lengths, args),
                .page_table = table_if(config.has_page_table, args, "page_table", 2)},
      config_(&config),
      modifier_inputs_(inputs_of_modifiers(config, args)),
      bias_(score_tensor(config.bias, args, "bias")),
      mask_(score_tensor(config.mask, args, "mask")),
      sinks_(config.sinks, args) {
  if (config.drops)
    dropout_.emplace(Dropout{args.scalar("dropout", f32), args.tensor("dropout_seed", u64, 1)});
  if (config.cache_scales[0]) k_scale_.emplace(args.tensor("k_scale", f32, 1, any_view));
  if (config.cache_scales[1]) v_scale_.emplace(args.tensor("v_scale", f32, 1, any_view));
}

CacheScales AttentionArguments::cache_scales(const Value& key_head) const {
  const auto own = [&](const std::optional<GlobalTensor>& all) {
    return all ? std::optional(load((*all)(key_head))) : std::nullopt;
  };
  return {own(k_scale_), own(v_scale_)};
}

Value AttentionArguments::softmax_scale() const {
  return config_->scales_scores() ? constant(f32, 1) : scale;
}

Tile AttentionArguments::normalizer_of(const OnlineSoftmax::Totals& totals,
                                       const Tile& heads) const {
  if (!sinks_) return totals.normalizer;
  return totals.normalizer *
         sinks_.keys_share(log_sum_exp(totals.peak, totals.sum, softmax_scale()), heads);
}

Tile AttentionArguments::lse_of(const OnlineSoftmax::Totals& totals, const Tile& heads) const {
  const Tile of_keys = log_sum_exp(totals.peak, totals.sum, softmax_scale());
  return sinks_ ? sinks_.added_to(of_keys, heads) : of_keys;
}

Tile AttentionArguments::modified(Tile scores, const QueryRows& rows,
                                  const Value& first_key) const {
  const TileLayout layout = scores.layout();
  for (std::size_t i = 0; i < modifier_inputs_.size(); ++i) {
    const ScoreModifier& modifier = config_->modifiers.at(i)->modifier;
    scores = with_modifier(modifier, scores,
                           {.batch = rows.sequence.index,
                            .head = rows.heads,
                            .query = rows.queries,
                            .own_key = rows.queries.map([&](const Value& query) {
                              return window.own_key(rows.sequence, query);
                            }),
                            .key = Tile::coordinates(layout, 1) + first_key,
                            .inputs = modifier_inputs_[i]});
  }
  const auto read = [&](const GlobalTensor& tensor) {
    const auto line = [&](const Value& row) {
      return rows.line_in(tensor[rows.sequence.index], row)
          .window({layout.shape()[1]}, {first_key});
    };
    return load_rows(line, layout);
  };
  if (bias_) scores = scores + read(*bias_).to(f32);
  return mask_ ? where(read(*mask_) != 0, scores, -infinity) : scores;
}

Tile AttentionArguments::scores(const Tile& products, const QueryRows& rows,
                                const Value& first_key) const {
  TileVar result(modified(config_->scales_scores() ? products * scale : products, rows, first_key));
  when(!window.sees_all(rows.sequence, rows.first_query, rows.last_query, first_key,
                        products.shape()[1]),
       [&] { result = window.masked(result, rows.sequence, rows.queries, first_key); });
  return result;
}

Tile AttentionArguments::probabilities(const Tile& weights, const QueryRows& rows,
                                       const Value& first_key) const {
  if (!dropout_) return weights.to(config_->dtype);
  return (weights * dropout_->factors(rows.heads + rows.sequence.index * q.extent(1), rows.queries,
                                      Tile::coordinates(weights.layout(), 1) + first_key))
      .to(config_->dtype);
}

QueryWork AttentionArguments::work_of(const QueryTile& tile, const Operand& is_extra) const {
  const Value last = min(tile.first_query + config_->tile_queries, tile.sequence.queries.count) - 1;
  const KeyTiles seen = window.tiles(tile.sequence, tile.first_query, last, config_->tile_keys);
  const Value is_empty =
      config_->has_query_offsets ? last < tile.first_query : constant(boolean, false);
  const Value backwards = config_->batch_invariant ? constant(boolean, false) : tile.backwards;
  return {{tile.sequence, tile.head, tile.first_query, backwards},
          seen,
          where(is_extra | is_empty, 1, seen.count)};
}

KeyStreamOptions AttentionArguments::stream_options(int width, int warps, int stages,
                                                    bool clears) const {
  return {.tile = {config_->tile_keys, width},
          .stages = stages,
          .consumer_warps = warps,
          .page_rows = config_->page_rows,
          .clears_unused = clears,
          .read_by = config_->cores == TensorCores::tcgen05 ? Reader::tcgen05 : Reader::wgmma,
          .window = window};
}

KeyStream AttentionArguments::key_stream(int warps, int stages) const {
  return {"k", k, sequences,
          stream_options(config_->head_dim, warps, stages, config_->values_in_keys)};
}

KeyStream AttentionArguments::value_stream(int warps, int stages) const {
  return {"v", v, sequences, stream_options(config_->value_dim, warps, stages, true)};
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
