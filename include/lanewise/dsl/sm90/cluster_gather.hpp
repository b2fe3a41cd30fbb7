#pragma once

#include <lanewise/dsl/copy_shared.hpp>
#include <lanewise/dsl/sm90/mbarrier.hpp>
#include <lanewise/dsl/tile.hpp>

#include <cstddef>
#include <string>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::cluster {

/// Stores a tile of 32-bit elements in another block's shared memory, and counts its bytes on that
/// block's barrier. The sender need not wait for it.
inline void send(const SharedTensor& to, const Tile& tile, const MBarrier& barrier,
                 const Operand& rank) {
  detail::at(rank.site());
  detail::require_same_type(tile.dtype(), to.dtype());
  if (bit_width(tile.dtype()) != 32 || !detail::known(detail::holds_original(tile.layout()))) {
    detail::trace_error("send takes 32-bit elements that one thread each holds, not ", tile.dtype(),
                        ' ', tile.layout());
  }
  const detail::SharedAccess access(to.on_block(rank), tile.layout());
  const int vector = access.vector();
  for (int first = 0; first < tile.layout().value_count(); first += vector) {
    std::vector<Value> operands{access.pointer(first).address(), barrier.on_block(rank).address()};
    for (int i = first; i < first + vector; ++i)
      operands.push_back(tile.values()[static_cast<std::size_t>(i)].bitcast(u32));
    detail::emit(detail::Opcode::store_async, operands);
  }
}

/// Sends a few values from each block to every block of the cluster, with no cluster barrier
/// after the one in the constructor. Construct it early, while loads are in flight.
class Gather {
 public:
  /// Each block contributes `count` values (1, 2 or 4) of a 32-bit type.
  Gather(const std::string& name, DType type, int count, CallSite site = {})
      : inbox_(name, type, {2, blocks(site), count}), arrived_(name + " arrived", 1, 2), round_(0) {
    if (bit_width(type) != 32 || (count != 1 && count != 2 && count != 4) ||
        block::threads() < blocks()) {
      detail::trace_error(
          "a gather sends 1, 2 or 4 values of 32 bits, and needs a thread for each ", "block; got ",
          count, " of ", type);
    }
    arrive(MemoryOrder::relaxed);
    wait();
  }

  /// `values` must be the same in every thread of the block. Returns one tile for each value,
  /// indexed by rank and held whole by every thread.
  std::vector<Tile> operator()(const std::vector<Operand>& values, CallSite site = {}) {
    const bool reused = detail::at(site).open_loops > 0 || used_;
    detail::require_whole_block("a gather");
    used_ = true;
    const auto count = static_cast<int>(inbox_.shape()[2]);
    if (std::ssize(values) != count) detail::trace_error("this gather sends ", count, " values");
    // Two inboxes alternate: a peer can be one round ahead, since it needs this block's message to
    // get further, and that is sent only after every thread here has read the round before.
    if (reused) block::sync();
    const Value round = round_;
    const SharedTensor inbox = inbox_[round & 1];
    const MBarrier arrived = arrived_[round & 1];
    const Value peer = thread::index();
    when(peer == 0, [&] { arrived.arrive_expecting(blocks() * count * 4); });
    when(peer < blocks(), [&] {
      std::vector<Value> operands{inbox.on_block(peer)(rank(), 0).address(),
                                  arrived.on_block(peer).address()};
      for (const Operand& value : values)
        operands.push_back(value.value(inbox.dtype()).bitcast(u32));
      detail::emit(detail::Opcode::store_async, operands);
    });
    arrived.wait(round >> 1);
    round_ = round + 1;

    const Tile all = load(inbox, TileLayout::coalesced(inbox.shape(), 1));
    std::vector<Tile> gathered;
    gathered.reserve(static_cast<std::size_t>(count));
    for (int i = 0; i < count; ++i) {
      gathered.emplace_back(TileLayout::coalesced({blocks()}, 1), all.slice(1, i, 1).values());
    }
    return gathered;
  }

 private:
  SharedTensor inbox_;
  MBarrier arrived_;
  Var round_;
  bool used_ = false;
};

}  // namespace lanewise::inline LANEWISE_ABI::cluster
