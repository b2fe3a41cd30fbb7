// Flash attention, backward. A block takes 128 keys at a time, and each of two warpgroups keeps dK
// and dV for 64 of them while the queries stream past. S and dP are computed transposed, so P and
// dS feed those two products from registers. dS also goes through shared memory, where both
// warpgroups' parts meet for dQ; each computes half of that, and a warp of its own adds it by TMA.
//
// To add in a fixed order, each half has a counter that admits the tiles of keys in turn. Items are
// claimed in that order, so the one waited for has a block. Queries are walked from the last, which
// every key sees.

#include "attention/backward.hpp"

#include <lanewise/kit/work_queue.hpp>

#include <numbers>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

Kernel sm90_backward_kernel(const Sm90BackwardConfig& config) {
  constexpr std::int64_t tile_keys = Sm90BackwardConfig::tile_keys;
  constexpr std::int64_t half = warpgroup::mma_rows;
  const std::int64_t tile_queries = config.tile_queries();
  const std::int64_t depth = config.depth;
  const DType dtype = config.dtype;

  return trace("attention_backward", {.threads = 384}, [&](Arguments& args) {
    const auto heads = [&](const char* name) { return args.tensor(name, dtype, 4); };
    const GlobalTensor q = heads("q");
    const GlobalTensor k = heads("k");
    const GlobalTensor v = heads("v");
    const GlobalTensor d_out = heads("d_out");
    const GlobalTensor lse = args.tensor("lse", f32, 3);
    const GlobalTensor delta = args.tensor("delta", f32, 3);
    const Value scale = args.scalar("scale", f32);
    // Query i sees the keys up to i + reach.
    const Value reach = args.scalar("reach", i32);
    // As parameters, these take no registers.
    const Value key_tiles = args.scalar("key_tiles", i32);
    const Value query_tiles = args.scalar("query_tiles", i32);
    const Value group = args.scalar("group", i32);
    const Value items = args.scalar("items", i32);
    // In order, this many heads' items alternate, so that a tile starts well after the one it
    // follows.
    const Value together = args.scalar("together", i32);
    // Zeros: the items claimed, and then the turns.
    const GlobalTensor counters = args.tensor("counters", i32, 1);
    // It starts as zeros, and gets dQ / scale.
    const GlobalTensor d_q = args.tensor("d_q", f32, 4);
    const GlobalTensor d_k = heads("d_k");
    const GlobalTensor d_v = heads("d_v");

    // The barriers come first, so that only one gap is left before an aligned tile.
    Pipeline held("keys", {.stages = 1, .consumer_warps = 8, .read_by = Reader::wgmma});
    Pipeline streamed("queries", {.stages = 2, .consumer_warps = 8});
    const MBarrier part_full("dQ full", 4, 2);
    const MBarrier part_empty("dQ empty", 1, 2);
    const kit::WorkQueue queue("items", counters(0), 10, config.is_ordered);
    const SharedTensor keys =
        held.buffer("k", SharedLayout::swizzled(dtype, {tile_keys, depth}))[0];
    const SharedTensor values = held.buffer("v", keys.layout())[0];
    const SharedTensor queries =
        streamed.buffer("q", SharedLayout::swizzled(dtype, {tile_queries, depth}));
    const SharedTensor d_rows =
        streamed.buffer("d_out", SharedLayout::swizzled(dtype, {tile_queries, depth}));
    const SharedTensor lses = streamed.buffer("lse", SharedLayout::row_major(f32, {tile_queries}));
    const SharedTensor deltas =
        streamed.buffer("delta", SharedLayout::row_major(f32, {tile_queries}));
    // With two, the barrier of one step shows that the dS of the step before has been read.
    const SharedTensor d_scores(
        "dS", SharedLayout::swizzled(dtype, {tile_keys, tile_queries}).repeated(2));
    const SharedTensor parts("dQ", SharedLayout::swizzled(f32, {half, half}).repeated(2));

    struct Item {
      Value batch;
      Value head;
      Value tile;
    };
    const auto item_at = [&](const Value& i) {
      if (!config.is_ordered)
        return Item{i / key_tiles / k.extent(1), i / key_tiles % k.extent(1), i % key_tiles};
      const Value first = i / (together * key_tiles) * together;
      const Value count = min(together, k.extent(0) * k.extent(1) - first);
      const Value head = first + (i - first * key_tiles) % count;
      return Item{head / k.extent(1), head % k.extent(1), (i - first * key_tiles) / count};
    };
    const auto for_each_step =
        [&](const Item& item,
            const std::function<void(const Value& head, const Value& tile)>& step) {
          const Value first = config.limits_right
                                  ? max(item.tile * tile_keys - reach, 0) / tile_queries
                                  : constant(i32, 0);
          for (const Value head : range(item.head * group, (item.head + 1) * group)) {
            for (const Value back : range(1 - query_tiles, 1 - first)) step(head, -back);
          }
        };
    // The warpgroups divide dQ's longer side.
    const auto half_of = [&](const Value& which, int axis) {
      return (axis == 0) == (tile_queries > half) ? which : constant(i32, 0);
    };

    const auto load_item = [&](const Value& i) {
      const Item item = item_at(i);
      when(thread::lane() == 0, [&] {
        const auto load_keys = [&] {
          held.produce([&](const Pipeline::Stage& stage) {
            tma::load(keys, k[item.batch][item.head].tile(keys.shape(), {item.tile, 0}),
                      stage.full);
            tma::load(values, v[item.batch][item.head].tile(keys.shape(), {item.tile, 0}),
                      stage.full);
          });
        };
        // The buffer for the keys is busy until the last item ends.
        tma::prefetch(keys, k[item.batch][item.head].tile(keys.shape(), {item.tile, 0}));
        tma::prefetch(values, v[item.batch][item.head].tile(keys.shape(), {item.tile, 0}));
        Var has_keys(false);
        for_each_step(item, [&](const Value& head, const Value& tile) {
          streamed.produce([&](const Pipeline::Stage& stage) {
            const auto& [at, full] = stage;
            tma::load(queries[at], q[item.batch][head].tile({tile_queries, depth}, {tile, 0}),
                      full);
            tma::load(d_rows[at], d_out[item.batch][head].tile({tile_queries, depth}, {tile, 0}),
                      full);
            tma::load(lses[at], lse[item.batch][head].tile({tile_queries}, {tile}), full);
            tma::load(deltas[at], delta[item.batch][head].tile({tile_queries}, {tile}), full);
          });
          when(!has_keys, load_keys);
          has_keys = true;
        });
      });
      warp::sync();
    };

    const auto add_parts = [&](const Value& which) {
      Var phase(0);
      queue.follow(items, [&](const Value& i) {
        const Item item = item_at(i);
        when(thread::lane() == 0, [&] {
          for_each_step(item, [&](const Value& head, const Value& tile) {
            const Pointer turn =
                counters(1 + ((item.batch * q.extent(1) + head) * query_tiles + tile) * 2 + which);
            if (config.is_ordered) {
              loop_while(
                  [&] { return atomic::load(turn, {.order = MemoryOrder::acquire}) != item.tile; },
                  [] {});
              fence_async_global();
            }
            part_full[which].wait(phase, Scope::block);
            phase ^= 1;
            tma::add(d_q[item.batch][head].tile(
                         {half, half},
                         {tile * (tile_queries / half) + half_of(which, 0), half_of(which, 1)}),
                     parts[which]);
            tma::commit();
            tma::wait_read();
            part_empty[which].arrive();
            if (!config.is_ordered) return;
            tma::wait();
            fence_async_global();
            atomic::store(turn, item.tile + 1, {.order = MemoryOrder::release});
          });
        });
        warp::sync();
      });
    };

    const auto produce = [&] {
      grid::wait_for_previous();
      grid::allow_next();
      when(role::warp_index() == 0, [&] { queue.lead(items, load_item); });
      when(role::warp_index() >= 2, [&] { add_parts(role::warp_index() & 1); });
    };

    const auto consume = [&] {
      const Value which = role::warpgroup_index();
      const TileLayout layout = warpgroup::mma_layout({half, tile_queries});
      const auto own = [&](const SharedTensor& both) {
        return both.tile({half, both.shape()[1]}, {which, 0});
      };
      tma::Writer writer("gradients", dtype);
      Var phase(0);
      grid::wait_for_previous();
      queue.follow(items, [&](const Value& i) {
        const Item item = item_at(i);
        const Value first_key = item.tile * tile_keys + which * half;
        Accumulator d_keys({half, depth});
        Accumulator d_values({half, depth});
        const Value held_at = held.wait();
        for_each_step(item, [&](const Value& /*head*/, const Value& tile) {
          const Value at = streamed.wait();
          const auto per_query = [&](const SharedTensor& lines) {
            return load(lines[at], layout.reduced(0));
          };
          Accumulator scores(layout.shape());
          Accumulator d_weights(layout.shape());
          warpgroup::mma(scores, own(keys), queries[at], {.accumulate = false});
          warpgroup::mma(d_weights, own(values), d_rows[at], {.accumulate = false});

          const Tile s = scores.wait(1);
          // Rounding a huge score could take the exponent far past 0. Keys past the end are zeros.
          TileVar p(fast::exp2(min(fma(s, scale * std::numbers::log2e, -per_query(lses)), 0)));
          if (config.limits_right) {
            const Value first_query = first_key - reach - tile * tile_queries;
            when(first_query + (half - 1) > 0, [&] {
              p = where(is_before(layout, 1, Tile::coordinates(layout.reduced(1), 0) + first_query),
                        0, p);
            });
          }
          const Tile dp = d_weights.wait();
          const TileVar ds((p * (dp - per_query(deltas))).to(dtype));
          store(own(d_scores[phase]), ds.get());
          warpgroup::mma(d_values, p.get().to(dtype), d_rows[at].transposed());
          fence_async_shared();
          role::sync();

          Accumulator d_queries({half, half});
          warpgroup::mma(
              d_queries,
              d_scores[phase].tile({tile_keys, half}, {0, half_of(which, 0)}).transposed(),
              keys.tile({tile_keys, half}, {0, half_of(which, 1)}).transposed(),
              {.accumulate = false});
          warpgroup::mma(d_keys, ds.get(), queries[at].transposed());
          part_empty[which].wait(phase ^ 1, Scope::block);
          store(parts[which], d_queries.wait(1));
          fence_async_shared();
          warp::sync();
          when(thread::lane() == 0, [&] { part_full[which].arrive(); });
          warpgroup::wait(0);
          streamed.release_stage(at);
          phase ^= 1;
        });
        held.release_stage(held_at);
        const auto place = [&](const GlobalTensor& to) {
          return to[item.batch][item.head].window({half, depth}, {first_key, 0});
        };
        writer.store(place(d_v), d_values.wait().to(dtype));
        writer.store(place(d_k), (d_keys.wait() * scale).to(dtype));
      });
      writer.finish();
    };

    block::specialize({{.warps = 4, .registers = 24, .body = produce, .name = "loader"},
                       {.warps = 8, .registers = 240, .body = consume, .name = "attender"}});
  });
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
