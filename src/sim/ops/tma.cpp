#include "sim/atomics.hpp"
#include "sim/check/checks.hpp"
#include "sim/step.hpp"

#include <algorithm>
#include <cstring>

namespace lanewise::inline LANEWISE_ABI::detail::sim {
namespace {

/// One box of a tensor map, between global memory and one block's shared memory.
class BoxCopy {
 public:
  BoxCopy(const Step& step, unsigned lane, std::size_t first_coordinate)
      : step_(step),
        lane_(lane),
        tensor_(&step.machine().launch->tensor_maps.at(step.in(0)[lane])) {
    if (tensor_->is_empty) step.fault(lane, "TMA cannot copy from or to an empty tensor");
    for (std::size_t i = first_coordinate; i < step.in_count(); ++i) {
      origin_.push_back(ir::as_integer(i32, step.in(i)[lane]));
    }
    if (origin_[0] * element_bytes() % 16 != 0) {
      step.fault(lane, "a TMA box must start at a multiple of 16 bytes along the contiguous axis, ",
                 "not at element ", origin_[0]);
    }
  }

  [[nodiscard]] std::int64_t bytes() const {
    std::int64_t total = element_bytes();
    for (const std::int64_t extent : tensor_->map->box) total *= extent;
    return total;
  }
  [[nodiscard]] bool starts_before_tensor() const { return std::ranges::min(origin_) < 0; }

  /// Checks the whole copy against what came before it. A load has one event for both sides.
  void check(Bits shared_address, bool loading, const EventPtr& in_shared,
             const EventPtr& in_global) const {
    check::visit(step_, in_shared, lane_, *box_at(shared_address).block);
    if (!in_shared) return;
    for_each_chunk(shared_address, [&](Bits shared, Bits global, std::size_t inside) {
      if (loading || inside > 0) {
        check::access(step_, in_shared, lane_, loading ? AccessMode::write : AccessMode::read,
                      ir::Space::cluster, shared, 16);
      }
      if (inside > 0) {
        const AccessMode writing = reduces() ? AccessMode::atomic_write : AccessMode::write;
        check::access(step_, in_global, lane_, loading ? AccessMode::read : writing,
                      ir::Space::global, global, inside);
      }
    });
  }

  void run(Bits shared_address, bool loading) const {
    std::byte* box = box_at(shared_address).data();
    for_each_chunk(shared_address, [&](Bits shared, Bits global, std::size_t inside) {
      std::byte* chunk = box + (shared - shared_address);
      if (loading) std::memset(chunk, 0, 16);
      if (inside == 0) return;
      std::byte* data = step_.global(lane_, global, inside, 16);
      if (reduces()) return reduce(data, chunk, inside);
      std::memcpy(loading ? chunk : data, loading ? data : chunk, inside);
      if (loading && tensor_->type == tf32) round_to_tf32(chunk);
    });
  }

 private:
  [[nodiscard]] bool reduces() const { return step_.op().opcode == Opcode::tma_reduce; }

  static void round_to_tf32(std::byte* chunk) {
    std::array<std::uint32_t, 4> words{};
    std::memcpy(words.data(), chunk, 16);
    for (std::uint32_t& word : words)
      word = static_cast<std::uint32_t>(ir::float_bits(tf32, ir::as_float(f32, word)));
    std::memcpy(chunk, words.data(), 16);
  }

  void reduce(std::byte* into, const std::byte* from, std::size_t bytes) const {
    const auto size = static_cast<std::size_t>(element_bytes());
    for (std::size_t at = 0; at < bytes; at += size) {
      Bits operand = 0;
      std::memcpy(&operand, from + at, size);
      update_global(step_.op().attribute<ir::AtomicOperation>(1), tensor_->type, into + at,
                    operand);
    }
  }

  [[nodiscard]] SharedPlace box_at(Bits address) const {
    return step_.shared(lane_, ir::Space::cluster, address, static_cast<std::size_t>(bytes()), 128);
  }

  /// Calls `visit(shared address, global address, bytes inside the tensor)` for every 16 bytes.
  template <class Visit>
  void for_each_chunk(Bits shared_address, const Visit& visit) const {
    const std::int64_t row_bytes = tensor_->map->box[0] * element_bytes();
    const auto line_bytes = static_cast<std::int64_t>(tensor_->extents[0]) * element_bytes();
    for (std::int64_t row = 0; row < bytes() / row_bytes; ++row) {
      const std::optional<Bits> line = line_address(row);
      for (std::int64_t at = 0; at < row_bytes; at += 16) {
        const Bits linear = shared_address + static_cast<Bits>(row * row_bytes + at);
        const std::int64_t position = origin_[0] * element_bytes() + at;
        const std::int64_t inside =
            line && position >= 0 ? std::clamp<std::int64_t>(line_bytes - position, 0, 16) : 0;
        visit(swizzled(linear, static_cast<Bits>(tensor_->map->swizzle_bytes)),
              line.value_or(0) + static_cast<Bits>(position), static_cast<std::size_t>(inside));
      }
    }
  }

  [[nodiscard]] std::int64_t element_bytes() const { return byte_width(tensor_->type); }

  /// Where the tensor's line under this row of the box starts, if there is one.
  [[nodiscard]] std::optional<Bits> line_address(std::int64_t row) const {
    Bits address = tensor_->address;
    for (std::size_t axis = 1; axis < origin_.size(); ++axis) {
      const auto position = static_cast<Bits>(origin_[axis] + row % tensor_->map->box[axis]);
      row /= tensor_->map->box[axis];
      if (position >= tensor_->extents[axis]) return std::nullopt;
      address += position * tensor_->strides[axis];
    }
    return address;
  }

  Step step_;
  unsigned lane_;
  const BoundTensorMap* tensor_;
  std::vector<std::int64_t> origin_;
};

void tma_load(Step& step) {
  step.for_each_lane([&](unsigned lane) {
    const BoxCopy copy(step, lane, 4);
    const Bits receivers =
        step.op().attribute<bool>(0) ? step.in(3)[lane] : Bits{1} << step.block().rank;
    for (Bits rank = 0; rank < 16; ++rank) {
      if ((receivers >> rank & 1U) == 0) continue;
      const Bits to = step.on_block(step.in(1)[lane], rank);
      MBarrier& barrier =
          step.mbarrier(lane, ir::Space::cluster, step.on_block(step.in(2)[lane], rank));
      const bool is_pair = step.op().attribute<bool>(1);
      if ((barrier.owner->rank ^ rank) > (is_pair ? 1U : 0U))
        step.fault(
            lane,
            "a TMA load's barrier must be in the block that it writes, or with `pair` in its peer");
      check::mbarrier_use(step, lane, barrier, true);
      const EventPtr event = check::begin(step, true);
      if (is_pair) check::visit(step, event, lane, *barrier.owner);
      copy.check(to, true, event, event);
      step.cluster().in_flight.emplace_back([=, &barrier, issued = check::snapshot(step, lane)] {
        copy.run(to, true);
        deliver_bytes(step, lane, barrier, copy.bytes(), event, issued);
      });
    }
  });
}

void queue_store(Warp& warp, unsigned lane, const EventPtr& reading, const EventPtr& writing,
                 const Work& copy) {
  warp.tma_stores[lane].add([=, &warp] {
    copy();
    check::complete_by_wait(reading, warp);
  });
  warp.tma_writes[lane].add([=, &warp] { check::complete_by_wait(writing, warp); });
}

void tma_store(Step& step) {
  step.for_each_lane([&](unsigned lane) {
    const BoxCopy copy(step, lane, 2);
    if (copy.starts_before_tensor())
      step.fault(lane, "a TMA store cannot start at a negative coordinate");
    const Bits from = step.in(1)[lane];
    const EventPtr reading = check::begin(step, true);
    const EventPtr writing = check::begin(step, true);
    copy.check(from, false, reading, writing);
    queue_store(step.warp(), lane, reading, writing, [=] { copy.run(from, false); });
  });
}

/// Checks a bulk copy, and returns what makes it.
Work bulk_copy(const Step& step, unsigned lane, bool loading, const EventPtr& in_shared,
               const EventPtr& in_global) {
  const Bits shared = step.in(0)[lane];
  const Bits global = step.in(1)[lane];
  const Bits bytes = step.in(2)[lane];
  if (bytes % 16 != 0) step.fault(lane, "a bulk copy takes a multiple of 16 bytes, not ", bytes);
  if (bytes == 0) return [] {};
  std::byte* near = step.shared(lane, ir::Space::shared, shared, bytes, 16).data();
  std::byte* far = step.global(lane, global, bytes, 16);
  check::visit(step, in_shared, lane, step.block());
  for (Bits at = 0; at < bytes; at += 16) {
    check::access(step, in_shared, lane, loading ? AccessMode::write : AccessMode::read,
                  ir::Space::shared, shared + at, 16);
    check::access(step, in_global, lane, loading ? AccessMode::read : AccessMode::write,
                  ir::Space::global, global + at, 16);
  }
  return [=] { std::memcpy(loading ? near : far, loading ? far : near, bytes); };
}

void bulk_load(Step& step) {
  step.for_each_lane([&](unsigned lane) {
    MBarrier& barrier = step.mbarrier(lane, ir::Space::shared, step.in(3)[lane]);
    check::mbarrier_use(step, lane, barrier, true);
    const EventPtr event = check::begin(step, true);
    const auto bytes = static_cast<std::int64_t>(step.in(2)[lane]);
    if (bytes == 0) return;
    step.cluster().in_flight.emplace_back([=, &barrier,
                                           copy = bulk_copy(step, lane, true, event, event),
                                           issued = check::snapshot(step, lane)] {
      copy();
      deliver_bytes(step, lane, barrier, bytes, event, issued);
    });
  });
}

void bulk_store(Step& step) {
  step.for_each_lane([&](unsigned lane) {
    const EventPtr reading = check::begin(step, true);
    const EventPtr writing = check::begin(step, true);
    queue_store(step.warp(), lane, reading, writing,
                bulk_copy(step, lane, false, reading, writing));
  });
}

}  // namespace

void simulate_tma(HandlerTable& table) {
  table[Opcode::tma_load] = tma_load;
  table[Opcode::tma_store] = tma_store;
  table[Opcode::tma_reduce] = tma_store;
  table[Opcode::bulk_load] = bulk_load;
  table[Opcode::bulk_store] = bulk_store;
  table[Opcode::tma_prefetch] = [](Step& step) {
    step.for_each_lane([&](unsigned lane) { (void)BoxCopy(step, lane, 1); });
  };
  table[Opcode::prefetch_map] = [](Step&) {};
  table[Opcode::tma_commit] = [](Step& step) {
    step.for_each_lane([&](unsigned lane) {
      step.warp().tma_stores[lane].commit();
      step.warp().tma_writes[lane].commit();
    });
  };
  table[Opcode::tma_wait] = [](Step& step) {
    const auto pending = step.op().attribute<std::size_t>(0);
    step.for_each_lane([&](unsigned lane) {
      step.warp().tma_stores[lane].wait(pending);
      if (!step.op().attribute<bool>(1)) step.warp().tma_writes[lane].wait(pending);
    });
  };
  table[Opcode::fence_proxy_async] = [](Step& step) { check::proxy_fence(step); };
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
