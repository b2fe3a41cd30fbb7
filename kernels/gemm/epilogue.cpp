#include "gemm/epilogue.hpp"

#include <lanewise/dsl/reduce.hpp>
#include <lanewise/kit/quantize.hpp>

#include <fmt/core.h>

#include <utility>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {
namespace {

std::string input_name(const GemmConfig& config, int input) {
  std::vector<std::string> names;
  for (std::size_t i = 0; i < config.factors.size(); ++i) {
    if (config.factors.at(i))
      names.emplace_back(std::array{"scale_a", "scale_b", "second_scale", "global_scale"}.at(i));
  }
  if (config.scales) names.emplace_back("alpha");
  if (config.adds_c) names.insert(names.end(), {"beta", "c"});
  if (config.adds_bias) names.emplace_back("bias");
  return input < std::ssize(names) ? names[static_cast<std::size_t>(input)]
                                   : fmt::format("input {}", input - std::ssize(names));
}

}  // namespace

std::string kernel_name(const GemmConfig& config) {
  if (config.user) return "gemm_" + config.user->name();
  if (!config.gate) return config.method.packing ? "gemm_4bit" : "gemm";
  return config.gate == GateActivation::silu ? "gemm_swiglu" : "gemm_geglu";
}

Epilogue::Epilogue(const GemmConfig& config, const GlobalTensor& out, Arguments& args)
    : config_(&config), out_(out) {
  for (int i = 0; i < config.input_count; ++i) {
    const InputKind& kind = config.inputs.at(static_cast<std::size_t>(i));
    const TensorOptions options =
        kind.pairs ? TensorOptions{.vector = 2} : TensorOptions{.contiguous_axis = std::nullopt};
    if (kind.is_tensor) {
      inputs_.emplace_back(args.tensor(input_name(config, i), kind.dtype, 3, options));
    } else {
      inputs_.emplace_back(args.scalar(input_name(config, i), f32));
    }
  }
  for (const OutputKind& kind :
       std::span(config.further).first(static_cast<std::size_t>(config.further_count))) {
    further_.push_back(args.tensor(
        fmt::format("output {}", further_.size() + 1), kind.dtype, 3,
        kind.pairs ? TensorOptions{.vector = 2} : TensorOptions{.contiguous_axis = std::nullopt}));
  }
  if (config.quantizing)
    out_scales_.emplace(args.tensor("out_scales", config.quantizing->scale_dtype, 3,
                                    {.contiguous_axis = std::nullopt}));
}

TileLayout Epilogue::layout_of(std::size_t input, TileLayout layout) const {
  const InputKind& kind = config_->inputs.at(input);
  if (!kind.varies_by_row) layout = layout.reduced(0);
  return kind.varies_by_column ? layout : layout.reduced(1);
}

Tile Epilogue::read(std::size_t input, const Place& place, const TileLayout& layout) const {
  const TileLayout own = layout_of(input, layout);
  if (const Value* number = std::get_if<Value>(&inputs_[input]))
    return Tile::full(own, f32, *number);
  const InputKind& kind = config_->inputs.at(input);
  const Value zero = constant(i32, 0);
  const Place from{place.batch, kind.varies_by_row ? place.row : zero,
                   kind.varies_by_column ? place.column : zero,
                   kind.varies_by_row ? place.end_row : std::nullopt};
  return load(from.in(std::get<GlobalTensor>(inputs_[input]), own.shape()), own);
}

std::size_t Epilogue::stageable() const {
  return static_cast<std::size_t>(std::ranges::find_if(config_->inputs, &InputKind::stageable) -
                                  config_->inputs.begin());
}

const GlobalTensor& Epilogue::tensor(std::size_t input) const {
  return std::get<GlobalTensor>(inputs_.at(input));
}

void Epilogue::load_ahead(Loaded& loaded, const Place& place, const TileLayout& layout,
                          int registers) const {
  loaded.resize(inputs_.size());
  // Matrices first: they come from memory, and a vector mostly from a cache.
  for (const bool matrices : {true, false}) {
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      const InputKind& kind = config_->inputs.at(i);
      const int needed = layout_of(i, layout).value_count() * held_bytes(kind.dtype) / 4;
      const bool is_matrix = kind.varies_by_row && kind.varies_by_column;
      if (config_->is_staged(kind) || loaded[i]) continue;
      if (!kind.is_tensor || is_matrix != matrices || needed > registers) continue;
      registers -= needed;
      // A variable keeps 16-bit elements packed, so nothing waits for them until they are read.
      loaded[i].emplace(read(i, place, layout));
    }
  }
}

Tile Epilogue::apply(const std::vector<Tile>& products, const Place& place,
                     const Loaded& loaded) const {
  const TileLayout& layout = products[0].layout();
  if (config_->out_dtype == i32) return products[0].to(i32);
  std::vector<Tile> inputs;
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const Tile input = i < loaded.size() && loaded[i] ? loaded[i]->get() : read(i, place, layout);
    inputs.push_back((is_float(input.dtype()) ? input.to(f32) : input).broadcast(layout));
  }
  auto next = inputs.begin();
  std::array<std::optional<Tile>, 4> factors;
  for (std::size_t i = 0; i < factors.size(); ++i) {
    if (config_->factors.at(i)) factors.at(i).emplace(*next++);
  }
  std::vector<Tile> scaled;
  for (const Tile& product : products) {
    // The scales meet first, since they vary less.
    std::optional<Tile> scale;
    for (const std::size_t i : {std::size_t{3}, std::size_t{0}, 1 + scaled.size()}) {
      if (const std::optional<Tile>& factor = factors.at(i))
        scale.emplace(scale ? *scale * *factor : *factor);
    }
    scaled.push_back(scale ? product.to(f32) * *scale : product.to(f32));
  }
  Tile result = scaled[0];
  if (config_->gate) result = activated(*config_->gate, result) * scaled[1];
  if (config_->scales) result *= *next++;
  if (config_->adds_c) {
    const Tile& beta = *next++;
    result = fma(beta, *next++, result);
  }
  if (config_->adds_bias) result += *next++;
  if (config_->user) {
    result = apply_users(result, config_->dual ? std::optional(scaled[1]) : std::nullopt,
                         {next, inputs.end()}, place);
  }
  return out_scales_ ? quantized(result.to(f32), place) : result.to(config_->out_dtype);
}

Tile Epilogue::quantized(const Tile& tile, const Place& place) const {
  const auto [scale_dtype, block] = config_->quantizing.value();
  const Tile inside = where(is_before(tile.layout(), 1, out_.extent(2) - place.column), tile, 0);
  const kit::QuantizedTile result = kit::quantize(inside, block, config_->out_dtype, scale_dtype);
  const Place first{place.batch, place.row, place.column / block, place.end_row};
  store(first.in(out_scales_.value(), result.scales.shape()), result.scales);
  return result.values.broadcast(tile.layout());
}

Tile Epilogue::apply_users(const Tile& product, const std::optional<Tile>& second,
                           std::vector<Tile> inputs, const Place& place) const {
  const TileLayout& layout = product.layout();
  const auto position = [&](int axis) {
    return Tile::coordinates(layout, axis) + (axis == 0 ? place.row : place.column);
  };
  const auto inside = [&] {
    return (position(0) < place.end_row.value_or(out_.extent(1))) & (position(1) < out_.extent(2)) &
           (place.batch < out_.extent(0));
  };
  const int row_axis = config_->transposed ? 1 : 0;
  const std::vector<Tile> results = (*config_->user)(product, {.tiles = std::move(inputs),
                                                               .row = position(row_axis),
                                                               .column = position(1 - row_axis),
                                                               .batch = place.batch,
                                                               .second_product = second,
                                                               .inside = inside});
  if (results.size() != 1 + further_.size()) {
    throw Error(ErrorKind::argument,
                fmt::format("gemm: epilogue '{}' returns {} tile(s) but the call has {} output(s)",
                            config_->user->name(), results.size(), 1 + further_.size()));
  }
  for (const Tile& result : results) {
    if (result.layout() == layout) continue;
    throw Error(ErrorKind::argument,
                fmt::format("gemm: epilogue '{}' must work element by element, but returns a tile "
                            "of {} for one of {}",
                            config_->user->name(), to_string(result.layout()), to_string(layout)));
  }
  for (std::size_t i = 0; i < further_.size(); ++i) write_further(i, results[i + 1], place);
  return results[0];
}

void Epilogue::write_further(std::size_t output, const Tile& tile, const Place& place) const {
  const GlobalTensor& to = further_[output];
  if (output_ != nullptr && config_->further.at(output).is_like_first)
    return output_->store_piece(to, tile.to(to.dtype()), place);
  // Rounded in pairs: with single conversions, ptxas 13.0 serialises the products (C7514).
  if (!config_->further.at(output).is_summed)
    return store(place.in(to, tile.shape()), TileVar(tile.to(to.dtype())).get());
  const Tile terms =
      where(is_before(tile.layout(), 1, out_.extent(2) - place.column), tile.to(f32), 0);
  const std::int64_t rows = tile.shape()[0];
  const std::int64_t each = config_->tuning.swapped ? swapped_summed_columns : tile.shape()[1];
  const std::int64_t count = tile.shape()[1] / each;
  const Place first{place.batch, place.row, place.column / each};
  store(first.in(to, {rows, count}),
        reduce(terms.reshaped({rows, count, each}), 2, combine::sum).reshaped({rows, count}));
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
