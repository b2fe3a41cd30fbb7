#pragma once

#include <lanewise/dsl/copy_shared.hpp>
#include <lanewise/dsl/pipeline.hpp>
#include <lanewise/kit/attention/key_window.hpp>

#include <cstdint>
#include <numeric>
#include <optional>
#include <string>

namespace lanewise::inline LANEWISE_ABI {

struct KeyStreamOptions {
  /// Keys by the head dimension, which is padded with zeros to a multiple of 32.
  Shape tile;
  int stages = 2;
  int consumer_warps = 4;
  /// With a page table: a number that divides both the tile and a page. TMA needs a multiple of 8;
  /// otherwise the warp copies each row by cp.async, and has one tile in flight.
  std::int64_t page_rows = 0;
  /// Rows past the sequence's end become zeros. Values need that, since a weight of 0 does not
  /// hide a NaN.
  bool clears_unused = false;
  Reader read_by = Reader::wgmma;
  /// With `clears_unused`, so do the rows that this hides from all of the sequence's queries.
  KeyWindow window{};
};

/// Tiles of K or of V on their way through shared memory, from a dense, packed or paged tensor.
class KeyStream {
 public:
  /// Make it before `block::specialize`.
  KeyStream(const std::string& name, const GlobalTensor& tensor, const Sequences& sequences,
            const KeyStreamOptions& options)
      : tensor_(tensor),
        page_table_(sequences.page_table),
        options_(options),
        pipeline_(name, {.stages = options.stages,
                         .consumer_warps = options.consumer_warps,
                         .read_by = options.read_by}) {
    if (options.clears_unused && !copies_rows() &&
        (sequences.has_ragged_keys() || options.window.hides_keys()))
      landed_.emplace(name + " landed", 1);
    stages_.emplace(pipeline_.buffer(name, SharedLayout::swizzled(tensor.dtype(), options.tile)));
  }

  /// By one whole warp.
  void fetch(const Sequence& sequence, const Value& head, const Value& tile) {
    const Value first = tile * options_.tile[0];
    if (copies_rows()) {
      fetch_rows(sequence, head, first);
      return;
    }
    const Value page = page_table_ ? page_of(sequence, first) : Value();
    const Pipeline::Stage stage = pipeline_.acquire();
    const SharedTensor to = (*stages_)[stage.index];
    const auto start = [&](const MBarrier& barrier) {
      when(warp::elect(), [&] {
        barrier.arrive_expecting(pipeline_.stage_bytes());
        if (!page_table_) tma::load(to, source(sequence, head, first), barrier);
      });
      if (page_table_) load_pages(to, tensor_[page][head], first, barrier);
    };
    if (!landed_) {
      start(stage.full);
      return;
    }
    const auto [first_seen, past_seen] = options_.window.seen(sequence);
    const Value hidden =
        options_.window.left ? min(first_seen - first, options_.tile[0]) : constant(i32, 0);
    const Value used = past_seen - first;
    when((hidden <= 0) & (used >= options_.tile[0]), [&] { start(stage.full); },
         [&] {
           start(*landed_);
           clear_outside(hidden, max(used, 0), to);
           when(warp::elect(), [&] { stage.full.arrive(); });
         });
  }

  /// By one whole warp: brings a tile to the L2 cache, unless it is paged.
  void prefetch(const Sequence& sequence, const Value& head, const Value& tile) const {
    if (page_table_) return;
    when(warp::elect(),
         [&] { tma::prefetch((*stages_)[0], source(sequence, head, tile * options_.tile[0])); });
  }

  /// By the same warp, after its last `fetch`; see `Pipeline::drain`.
  void drain(CallSite site = {}) { pipeline_.drain(site); }

  SharedTensor wait(CallSite site = {}) { return (*stages_)[pipeline_.wait(site)]; }
  void release(CallSite site = {}) { pipeline_.release(site); }

 private:
  [[nodiscard]] bool copies_rows() const { return page_table_ && options_.page_rows % 8 != 0; }

  [[nodiscard]] GlobalTensor source(const Sequence& sequence, const Value& head,
                                    const Value& first) const {
    return tensor_[sequence.keys.batch][head].window(options_.tile,
                                                     {sequence.keys.first + first, 0});
  }

  /// Each lane finds one key's place, and hands it to the lanes that copy that row.
  void fetch_rows(const Sequence& sequence, const Value& head, const Value& first) {
    const int vector = elements_in(tensor_.dtype(), 16);
    const std::int64_t across = std::gcd(options_.tile[1] / vector, 8);
    const TileLayout line = TileLayout::coalesced({options_.tile[1]}, across, vector);
    const auto [first_seen, past_seen] = options_.window.seen(sequence);
    const Pipeline::Stage stage = pipeline_.acquire();
    for (const Value run : range(0, constant(i32, options_.tile[0]), warp_threads)) {
      const Value key = first + run + thread::lane();
      const Value page =
          load((*page_table_)(sequence.index, detail::index_div(key, tensor_.extent(2))),
               (key >= first_seen) & (key < past_seen), -1);
      const Value place = detail::index_rem(key, tensor_.extent(2));
      for (const Value step :
           range(0, min(options_.tile[0] - run, warp_threads), warp_threads / across)) {
        const Value row = step + detail::index_div(thread::lane(), across);
        const GlobalTensor own_page = tensor_[warp::shuffle(page, row)];
        cp_async::copy((*stages_)[stage.index][run + row],
                       own_page[head][warp::shuffle(place, row)], line);
      }
    }
    cp_async::commit();
    cp_async::wait();
    fence_async_shared();
    warp::sync();
    when(warp::elect(), [&] { stage.full.arrive(); });
  }

  /// Each lane copies a part of the tile. A part with no key comes from outside the tensor.
  [[nodiscard]] Value page_of(const Sequence& sequence, const Value& first) const {
    const Value key = first + thread::lane() * options_.page_rows;
    const Value page = detail::index_div(key, tensor_.extent(2));
    return load((*page_table_)(sequence.index, page), has_part() & (key < sequence.keys.count), -1);
  }

  [[nodiscard]] Value has_part() const {
    return thread::lane() < options_.tile[0] / options_.page_rows;
  }

  void load_pages(const SharedTensor& to, const GlobalTensor& page, const Value& first,
                  const MBarrier& barrier) const {
    const Shape part{options_.page_rows, options_.tile[1]};
    const Value row = detail::index_rem(first + thread::lane() * part[0], tensor_.extent(2));
    when(has_part(), [&] {
      tma::load(to.tile(part, {thread::lane(), 0}), page.window(part, {row, 0}), barrier);
    });
  }

  void clear_outside(const Value& first_kept, const Value& past_kept, const SharedTensor& tile) {
    landed_->wait(cleared_, Scope::block);
    cleared_ += 1;
    const Tile zeros = Tile::full(TileLayout::coalesced({options_.tile[1]}, 4, 8), tile.dtype(), 0);
    // A swizzle stays within a row, and without it the addresses need no registers.
    const SharedTensor rows = relaid(tile, {tile.dtype(), tile.layout().layout});
    const auto clear = [&](const Operand& first, const Operand& past) {
      for (const Value row : range(first + (thread::lane() >> 2), past, 8)) store(rows[row], zeros);
    };
    if (options_.window.left) clear(0, first_kept);
    clear(past_kept, options_.tile[0]);
    fence_async_shared();
    warp::sync();
  }

  GlobalTensor tensor_;
  std::optional<GlobalTensor> page_table_;
  KeyStreamOptions options_;
  Pipeline pipeline_;
  /// Counts the bytes of a tile that must be cleared before anyone reads it.
  std::optional<MBarrier> landed_;
  std::optional<SharedTensor> stages_;
  Var cleared_{0};
};

}  // namespace lanewise::inline LANEWISE_ABI
