#include "attention/arguments.hpp"

#include <fmt/core.h>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {
namespace {

const TensorOptions any_view{.contiguous_axis = std::nullopt};

GlobalTensor heads(Arguments& args, const char* name, DType dtype) {
  return args.tensor(name, dtype, 4, {.vector = 16 / byte_width(dtype)});
}

std::optional<Value> number_if(bool present, Arguments& args, const char* name) {
  return present ? std::optional(args.scalar(name, i32)) : std::nullopt;
}

std::optional<GlobalTensor> table_if(bool present, Arguments& args, const char* name,
                                     int rank = 1) {
  return present ? std::optional(args.tensor(name, i32, rank)) : std::nullopt;
}

}  // namespace

AttentionArguments::AttentionArguments(const AttentionConfig& config, Arguments& args)
    : q(heads(args, "q", config.dtype)),
      k(heads(args, "k", config.dtype)),
      v(heads(args, "v", config.dtype)),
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
                .key_lengths = table_if(config.has_key_lengths, args, "kv_lengths"),
                .page_table = table_if(config.has_page_table, args, "page_table", 2)},
      config_(&config) {
  for (const std::optional<ModifierKind>& kind : config.modifiers) {
    if (!kind) break;
    auto& inputs = modifier_inputs_.emplace_back();
    for (const ModifierKind::Input& input : std::span(kind->inputs).first(kind->input_count)) {
      const std::string name = fmt::format("input {} of {}", inputs.size(), kind->modifier.name());
      if (input.rank == 0) {
        inputs.emplace_back(args.scalar(name, input.dtype));
      } else {
        inputs.emplace_back(args.tensor(name, input.dtype, input.rank, any_view));
      }
    }
  }
}

Value AttentionArguments::softmax_scale() const {
  return modifier_inputs_.empty() ? scale : constant(f32, 1);
}

Tile AttentionArguments::modified(Tile scores, const QueryRows& rows,
                                  const Value& first_key) const {
  const TileLayout layout = scores.layout();
  for (std::size_t i = 0; i < modifier_inputs_.size(); ++i) {
    const ScoreModifier& modifier = config_->modifiers.at(i)->modifier;
    const Tile result =
        modifier.function()(scores, {.batch = rows.sequence.index,
                                     .head = rows.heads,
                                     .query = rows.queries,
                                     .own_key = rows.queries.map([&](const Value& query) {
                                       return window.own_key(rows.sequence, query);
                                     }),
                                     .key = Tile::coordinates(layout, 1) + first_key,
                                     .inputs = modifier_inputs_[i]});
    if (result.dtype() != f32 && result.dtype() != boolean) {
      throw Error(
          ErrorKind::argument,
          fmt::format("attention: modifier '{}' gives {} but must give f32 scores or booleans",
                      modifier.name(), to_string(result.dtype())));
    }
    scores =
        result.dtype() == boolean ? where(result, scores, -infinity) : result.broadcast(layout);
  }
  return scores;
}

Tile AttentionArguments::scores(const Tile& products, const QueryRows& rows,
                                const Value& first_key) const {
  TileVar result(modifier_inputs_.empty() ? products : modified(products * scale, rows, first_key));
  when(!window.sees_all(rows.sequence, rows.first_query, rows.last_query, first_key,
                        products.shape()[1]),
       [&] { result = window.masked(result, rows.sequence, rows.queries, first_key); });
  return result;
}

QueryWork AttentionArguments::work_of(const QueryTile& tile, const Operand& is_extra) const {
  const Value last = min(tile.first_query + config_->tile_queries, tile.sequence.queries.count) - 1;
  const KeyTiles seen = window.tiles(tile.sequence, tile.first_query, last, config_->tile_keys);
  const Value is_empty =
      config_->has_query_offsets ? last < tile.first_query : constant(boolean, false);
  return {tile, seen, where(is_extra | is_empty, 1, seen.count)};
}

KeyStream AttentionArguments::stream(const char* name, const GlobalTensor& tensor, int warps,
                                     bool clears) const {
  return {name,
          tensor,
          sequences,
          {.tile = {config_->tile_keys, config_->head_dim},
           .consumer_warps = warps,
           .page_rows = config_->page_rows,
           .clears_unused = clears,
           .read_by = config_->cores == TensorCores::tcgen05 ? Reader::tcgen05 : Reader::wgmma,
           .window = window}};
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
