#include "attention/tuning.hpp"

#include <lanewise/layout/int_tuple.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace lanewise::inline LANEWISE_ABI {
namespace kernels::attention {
namespace {

/// Options, by the registers that they need.
enum class Extras : std::uint8_t { none, window, tables, modifiers };

struct Candidate {
  int head_dim;
  AttentionTuning tuning;
  /// Its main loop's: for wgmma in TFLOP/s on an H100, and otherwise only relative.
  double rate;
  /// The most that it has room for.
  Extras room;
  TensorCores cores = TensorCores::wgmma;
};

constexpr auto candidates = std::to_array<Candidate>({
    {64, {192, 128}, 620, Extras::window},
    {64, {128, 128}, 490, Extras::modifiers},
    {96, {192, 112}, 745, Extras::none},
    {96, {192, 96}, 725, Extras::window},
    {96, {128, 128}, 655, Extras::modifiers},
    {128, {192, 80}, 830, Extras::window},
    {128, {128, 128}, 785, Extras::tables},
    {128, {128, 96}, 740, Extras::modifiers},
    {192, {128, 96}, 840, Extras::window},
    {192, {128, 64}, 810, Extras::modifiers},
    {256, {128, 64}, 845, Extras::window},
    {256, {128, 48}, 800, Extras::modifiers},
    {64, {256, 128}, 1, Extras::tables, TensorCores::tcgen05},
    {64, {256, 64}, 0.8, Extras::modifiers, TensorCores::tcgen05},
    {96, {256, 128}, 1, Extras::tables, TensorCores::tcgen05},
    {96, {256, 64}, 0.8, Extras::modifiers, TensorCores::tcgen05},
    {128, {256, 128}, 1, Extras::tables, TensorCores::tcgen05},
    {128, {256, 64}, 0.8, Extras::modifiers, TensorCores::tcgen05},
    {64, {128, 64}, 1, Extras::modifiers, TensorCores::mma_sync},
    {96, {128, 48}, 1, Extras::modifiers, TensorCores::mma_sync},
    {128, {128, 32}, 1, Extras::modifiers, TensorCores::mma_sync},
    {192, {128, 64}, 1, Extras::modifiers, TensorCores::mma_sync},
    {256, {128, 32}, 1, Extras::modifiers, TensorCores::mma_sync},
});

bool suits(const Candidate& candidate, const AttentionConfig& config, TensorCores preferred) {
  const Extras needed = config.changes_scores() || config.sinks ? Extras::modifiers
                        : config.has_tables()                   ? Extras::tables
                        : config.limits_left                    ? Extras::window
                                                                : Extras::none;
  const bool falls_back =
      preferred == TensorCores::tcgen05 && config.widest_dim() > widest_in_tensor_memory;
  return candidate.cores == (falls_back ? TensorCores::mma_sync : preferred) &&
         candidate.head_dim == config.widest_dim() && needed <= candidate.room;
}

/// Batch-invariant kernels all take the same steps along the keys, whatever the options.
AttentionTuning invariant_prefill(const AttentionConfig& config, TensorCores preferred) {
  return std::ranges::find_if(candidates,
                              [&](const Candidate& candidate) {
                                return candidate.room == Extras::modifiers &&
                                       suits(candidate, config, preferred);
                              })
      ->tuning;
}

/// In proportion to the busiest multiprocessor's time.
double estimated_cost(const Candidate& candidate, const AttentionConfig& config,
                      const AttentionShape& shape, int multiprocessors) {
  const AttentionTuning& tuning = candidate.tuning;
  const std::int64_t rows = tuning.tile_queries;
  const std::int64_t tiles = ceil_div(shape.queries, rows);
  // The mean over the tiles. Where limits fall within tiles of keys, about half of one is wasted.
  const std::int64_t unseen =
      config.limits_right && !config.limits_left
          ? std::min(shape.keys - 1, (tiles - 1) * (shape.queries - tiles * rows / 2) / tiles)
          : 0;
  const std::int64_t keys = std::min(shape.visible_keys + rows, shape.keys) - unseen;
  const bool is_ragged = config.limits_left || config.has_tables() ||
                         (config.limits_right && rows % tuning.tile_keys != 0);
  const double steps = is_ragged || unseen > 0
                           ? static_cast<double>(keys) / tuning.tile_keys + (is_ragged ? 0.5 : 0)
                           : static_cast<double>(ceil_div(keys, tuning.tile_keys));
  const auto rounds =
      static_cast<double>(ceil_div(shape.sequences * shape.heads * tiles, multiprocessors));
  return (rounds * (steps + 0.5) + 1) * tuning.tile_queries * tuning.tile_keys / candidate.rate;
}

bool has_mixed_kernel(const AttentionConfig& config, TensorCores preferred) {
  return preferred == TensorCores::wgmma && !config.only_decodes();
}

/// It has the registers of the prefill kernel with as many rows, and needs them for its schedule
/// as that does for tables.
const Candidate& mixed_candidate(const AttentionConfig& config) {
  return *std::ranges::find_if(candidates, [&](const Candidate& candidate) {
    return candidate.tuning.tile_queries == mixed_queries &&
           candidate.room >= (config.batch_invariant ? Extras::modifiers : Extras::tables) &&
           suits(candidate, config, TensorCores::wgmma);
  });
}

AttentionTuning mixed(const AttentionConfig& config) {
  return {mixed_queries, mixed_candidate(config).tuning.tile_keys, AttentionTuning::balanced};
}

/// In the units of `estimated_cost`. These shares are estimates, chosen to favour the prefill
/// kernel unless it leaves many multiprocessors or rows idle.
double mixed_cost(const AttentionConfig& config, const AttentionShape& shape, int multiprocessors) {
  constexpr double relative_rate = 0.8;
  // In steps: to start a tile, and for the kernels before and after.
  constexpr double starting = 1.5;
  constexpr double other_kernels = 8;
  const Candidate& candidate = mixed_candidate(config);
  const int tile_keys = candidate.tuning.tile_keys;
  const std::int64_t tiles =
      shape.sequences * shape.key_heads *
      ceil_div(shape.queries * (shape.heads / shape.key_heads), mixed_queries);
  const std::int64_t unseen = config.limits_right ? std::min(shape.queries, shape.keys) / 2 : 0;
  const std::int64_t keys = std::min(shape.visible_keys + mixed_queries, shape.keys - unseen);
  const double steps = static_cast<double>(ceil_div(keys, tile_keys)) + starting;
  const double rounds = static_cast<double>(tiles) / multiprocessors;
  const double busiest = steps * (config.batch_invariant ? std::ceil(rounds) : rounds);
  return (busiest + other_kernels) * mixed_queries * tile_keys / (relative_rate * candidate.rate);
}

/// A packed batch that attends to more than itself can hold any mixture of decoding and prefill.
bool may_be_mixed(const AttentionConfig& config, const AttentionShape& shape) {
  const bool attends_to_itself =
      config.has_key_offsets && !config.has_key_lengths && shape.keys <= shape.queries;
  return config.has_query_offsets && !attends_to_itself;
}

bool suits_decoding(const AttentionConfig& config, const AttentionShape& shape) {
  if (config.only_decodes()) return true;
  const std::int64_t rows = shape.queries * (shape.heads / shape.key_heads);
  // That kernel waits for each tile's queries, which here are as many bytes as its keys.
  const bool is_mostly_queries = shape.cores == TensorCores::wgmma && config.head_dim >= 128 &&
                                 shape.queries > decoding_queries / 2 &&
                                 shape.keys <= decoding_queries;
  if (!config.has_query_offsets && is_mostly_queries) return false;
  if (!config.has_query_offsets) return rows <= decoding_queries || shape.queries <= 16;
  // The mean says little of packed lengths, unless it is 1.
  if (!shape.can_balance) return shape.queries <= 2;
  if (has_mixed_kernel(config, shape.cores)) return shape.queries == 1;
  return shape.queries <= 2 || (may_be_mixed(config, shape) && rows <= decoding_queries);
}

/// Whether one sequence could take so much longer than the rest that a schedule is worth its
/// kernel.
bool may_be_skewed(const AttentionConfig& config, const AttentionShape& shape) {
  constexpr std::int64_t most_even_keys = 1024;
  if (!shape.can_balance) return false;
  if (config.has_query_offsets) return true;
  // Only a schedule spreads one sequence's rows over the blocks.
  if (config.cache_dtype && shape.queries * (shape.heads / shape.key_heads) > decoding_queries)
    return true;
  if (config.has_key_offsets) return shape.sequences * shape.keys > most_even_keys;
  return config.has_key_lengths && !shape.has_one_length && shape.visible_keys > most_even_keys;
}

/// For sequences that would leave most of the usual tile empty, which TMA is slow to fill.
constexpr std::array short_key_tiles{32, 64};

int decoding_keys(const AttentionConfig& config, TensorCores preferred) {
  if (config.is_wide())
    return preferred != TensorCores::wgmma ? 16 : config.values_in_keys ? 64 : 32;
  if (config.batch_invariant) return invariant_prefill(config, preferred).tile_keys;
  if (config.cache_dtype && preferred == TensorCores::wgmma && config.widest_dim() == 64 &&
      !config.changes_scores())
    return paired_keys;
  if (config.cache_dtype && preferred == TensorCores::wgmma)
    return config.widest_dim() <= 128 && !config.changes_scores() ? 128
           : config.widest_dim() < 256                            ? 64
                                                                  : 32;
  const int keys = config.widest_dim() == 64 ? 128 : config.widest_dim() < 256 ? 64 : 32;
  // The portable kernel has no registers for so much of a bias or a mask.
  return preferred != TensorCores::wgmma && (config.bias || config.mask || config.drops) ? keys / 2
                                                                                         : keys;
}

AttentionTuning decoding(const AttentionConfig& config, const AttentionShape& shape,
                         int multiprocessors) {
  const int tile_keys = decoding_keys(config, shape.cores);
  if (may_be_skewed(config, shape) || invariant_splits(config, shape) > 1)
    return {decoding_queries, tile_keys, AttentionTuning::balanced};
  // The portable kernel has only one tile in flight, so it takes two blocks to keep one of them
  // busy. So it does with the few bytes that narrow heads have in FP8.
  if (shape.cores != TensorCores::wgmma || (config.cache_dtype && config.decodes_in_pairs()))
    multiprocessors *= 2;
  if (config.batch_invariant) return {.tile_queries = decoding_queries, .tile_keys = tile_keys};
  for (const int keys : short_key_tiles) {
    if (shape.keys <= keys && keys < tile_keys && !config.is_wide())
      return {decoding_queries, keys};
  }
  const std::int64_t rows = shape.queries * (shape.heads / shape.key_heads);
  const std::int64_t items =
      shape.sequences * shape.key_heads * (config.is_wide() ? ceil_div(rows, decoding_queries) : 1);
  const std::int64_t steps = ceil_div(shape.visible_keys, tile_keys);
  // This share of the multiprocessors can use all the memory's bandwidth.
  constexpr double saturating_share = 0.75;
  // Costs are in steps.
  constexpr double starting = 0.3;
  constexpr double combining = 4;
  // More splits must bring the cost below this share of the best.
  constexpr double worthwhile = 0.97;
  const auto cost = [&](std::int64_t splits) {
    const std::int64_t blocks = items * splits;
    const std::int64_t last = (blocks - 1) % multiprocessors + 1;
    const double rounds = static_cast<double>(blocks - last) / multiprocessors +
                          std::max(static_cast<double>(last) / multiprocessors, saturating_share);
    return rounds * (static_cast<double>(ceil_div(steps, splits)) + starting) +
           (splits > 1 ? combining : 0);
  };
  std::int64_t best = 1;
  for (std::int64_t rounds = 1; rounds <= 4; ++rounds) {
    const std::int64_t splits = std::clamp<std::int64_t>(
        rounds * multiprocessors / items, 1, std::min<std::int64_t>(most_key_splits, steps));
    if (cost(splits) < worthwhile * cost(best)) best = splits;
  }
  return {
      .tile_queries = decoding_queries, .tile_keys = tile_keys, .splits = static_cast<int>(best)};
}

std::vector<AttentionTuning> invariant_tunings(const AttentionConfig& config,
                                               const AttentionShape& shape) {
  std::vector<AttentionTuning> tunings = tunings_for_any_shape(config, shape.cores);
  if (invariant_splits(config, shape) > 1) {
    std::erase_if(tunings,
                  [](const AttentionTuning& t) { return t.splits != AttentionTuning::balanced; });
  }
  return tunings;
}

/// The tuning's own, where only one kernel takes its tiles.
TensorCores cores_of(const AttentionTuning& tuning, TensorCores preferred) {
  if (tuning.tile_queries == tensor_memory_queries) return TensorCores::tcgen05;
  return tuning.tile_queries == three_warpgroup_queries || preferred == TensorCores::wgmma
             ? TensorCores::wgmma
             : TensorCores::mma_sync;
}

}  // namespace

void check_head_dimension(std::int64_t head_dimension, std::string_view tensor, int most) {
  if (head_dimension < 8 || head_dimension > most || head_dimension % 8 != 0) {
    checks.refuse("the head dimension is {} in '{}' but must be a multiple of 8 up to {}",
                  head_dimension, tensor, most);
  }
}

int tuned_head_dim(std::int64_t head_dimension) {
  if (head_dimension > widest_accumulator)
    return static_cast<int>(ceil_div(head_dimension, panel_columns) * panel_columns);
  return std::ranges::find_if(candidates,
                              [&](const Candidate& c) { return c.head_dim >= head_dimension; })
      ->head_dim;
}

int tuned_value_dim(std::int64_t value_dimension) {
  if (value_dimension <= widest_accumulator) return tuned_head_dim(value_dimension);
  return 2 * tuned_head_dim(value_dimension / 2);
}

std::int64_t invariant_splits(const AttentionConfig& config, const AttentionShape& shape) {
  if (!config.batch_invariant || shape.cores != TensorCores::wgmma) return 1;
  const std::int64_t keys = shape.keys * (config.has_key_offsets ? shape.sequences : 1);
  const std::int64_t rows =
      (config.has_query_offsets ? 1 : shape.queries) * (shape.heads / shape.key_heads);
  return std::clamp<std::int64_t>(
      std::min(keys / invariant_split_keys, most_invariant_parts / rows), 1, most_invariant_splits);
}

AttentionTuning choose_tuning(const AttentionConfig& config, const AttentionShape& shape,
                              int multiprocessors) {
  if (suits_decoding(config, shape)) return decoding(config, shape, multiprocessors);
  const bool can_mix = shape.can_balance && has_mixed_kernel(config, shape.cores);
  if ((can_mix && may_be_mixed(config, shape)) || invariant_splits(config, shape) > 1)
    return mixed(config);
  std::array<double, candidates.size()> costs{};
  std::ranges::transform(candidates, costs.begin(), [&](const Candidate& candidate) {
    const bool is_allowed = !config.batch_invariant || candidate.room == Extras::modifiers;
    return is_allowed && suits(candidate, config, shape.cores)
               ? estimated_cost(candidate, config, shape, multiprocessors)
               : HUGE_VAL;
  });
  const auto* const least = std::ranges::min_element(costs);
  if (can_mix && mixed_cost(config, shape, multiprocessors) < *least) return mixed(config);
  return candidates.at(static_cast<std::size_t>(least - costs.begin())).tuning;
}

std::vector<AttentionTuning> candidate_tunings(const AttentionConfig& config,
                                               const AttentionShape& shape, int multiprocessors) {
  std::vector<AttentionTuning> tunings{choose_tuning(config, shape, multiprocessors)};
  const auto add = [&](const AttentionTuning& tuning) {
    if (std::ranges::find(tunings, tuning) == tunings.end()) tunings.push_back(tuning);
  };
  if (config.batch_invariant) {
    std::ranges::for_each(invariant_tunings(config, shape), add);
    return tunings;
  }
  for (const Candidate& candidate : candidates) {
    if (!config.cache_dtype && suits(candidate, config, shape.cores)) add(candidate.tuning);
  }
  if (has_mixed_kernel(config, shape.cores)) add(mixed(config));
  AttentionTuning split = decoding(config, shape, multiprocessors);
  const int chosen = std::max(split.splits, 1);
  for (const int splits : {1, std::max(chosen / 2, 1), chosen,
                           std::min(2 * chosen, most_key_splits), AttentionTuning::balanced}) {
    split.splits = splits;
    if (shape.queries <= 128) add(split);
  }
  return tunings;
}

std::vector<AttentionTuning> tunings_for_any_shape(const AttentionConfig& config,
                                                   TensorCores preferred) {
  const int keys = decoding_keys(config, preferred);
  std::vector<AttentionTuning> tunings{{decoding_queries, keys, 1}};
  if (config.has_tables() || config.cache_dtype ||
      (config.batch_invariant && preferred == TensorCores::wgmma))
    tunings.push_back({decoding_queries, keys, AttentionTuning::balanced});
  if (has_mixed_kernel(config, preferred)) tunings.push_back(mixed(config));
  if (config.batch_invariant) {
    if (!config.only_decodes()) tunings.push_back(invariant_prefill(config, preferred));
    return tunings;
  }
  tunings.push_back({decoding_queries, keys, 2});
  for (const int fewer : short_key_tiles) {
    if (fewer < keys && !config.is_wide()) tunings.push_back({decoding_queries, fewer});
  }
  for (const Candidate& candidate : candidates) {
    if (!config.cache_dtype && suits(candidate, config, preferred))
      tunings.push_back(candidate.tuning);
  }
  return tunings;
}

void apply_tuning(AttentionConfig& config, const AttentionTuning& tuning, TensorCores preferred,
                  std::int64_t page_keys) {
  config.cores = cores_of(tuning, preferred);
  config.tile_queries = tuning.tile_queries;
  config.tile_keys = tuning.tile_keys;
  config.balances = tuning.splits == AttentionTuning::balanced;
  config.splits_keys =
      tuning.splits > 1 ||
      (config.balances && (!config.batch_invariant || preferred == TensorCores::wgmma));
  const auto page_rows = static_cast<int>(std::gcd(page_keys, tuning.tile_keys));
  const bool streams_pages = config.has_page_table && config.cores != TensorCores::mma_sync;
  config.page_rows = !streams_pages ? 0 : page_rows % 8 == 0 ? page_rows : 1;
}

void check_tuning(const AttentionTuning& tuning, const AttentionConfig& config,
                  const AttentionShape& shape) {
  const TensorCores cores = cores_of(tuning, shape.cores);
  const bool in_tensor_memory = cores == TensorCores::tcgen05;
  const bool decodes = tuning.tile_queries == decoding_queries;
  const bool mixes = tuning.tile_queries == mixed_queries && cores == TensorCores::wgmma;
  if (tuning.tile_queries < 64 || tuning.tile_queries > 256 || tuning.tile_queries % 64 != 0 ||
      (in_tensor_memory && (config.widest_dim() > widest_in_tensor_memory ||
                            (tuning.tile_keys != 64 && tuning.tile_keys != 128))) ||
      tuning.tile_keys < 16 || tuning.tile_keys > 256 || tuning.tile_keys % 16 != 0 ||
      tuning.splits < (decodes || mixes ? AttentionTuning::balanced : 1) ||
      tuning.splits > (decodes ? most_key_splits : 1)) {
    checks.refuse("the tuning '{}' is outside what AttentionTuning allows", to_string(tuning));
  }
  if (config.is_wide() && !decodes) {
    checks.refuse("the tuning '{}' has {} queries, but head dimensions over {} need {}",
                  to_string(tuning), tuning.tile_queries, widest_accumulator, decoding_queries);
  }
  if (config.cache_dtype && !decodes) {
    checks.refuse("the tuning '{}' has {} queries, but an FP8 cache needs {}", to_string(tuning),
                  tuning.tile_queries, decoding_queries);
  }
  if (config.batch_invariant) {
    const std::vector<AttentionTuning> allowed = invariant_tunings(config, shape);
    if (std::ranges::find(allowed, tuning) == allowed.end()) {
      checks.refuse("the tuning '{}' is not batch-invariant, as '{}' is", to_string(tuning),
                    to_string(allowed.back()));
    }
  }
  if (cores != TensorCores::mma_sync && cores != best_tensor_cores(config.target)) {
    checks.refuse("the tuning '{}' needs {}, not {}", to_string(tuning),
                  in_tensor_memory ? "sm_100a or sm_103a" : "sm_90a", to_string(config.target));
  }
}

}  // namespace kernels::attention

std::string to_string(const AttentionTuning& tuning) { return support::tuning_text(tuning); }

}  // namespace lanewise::inline LANEWISE_ABI
