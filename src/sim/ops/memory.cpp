#include "sim/atomics.hpp"
#include "sim/check/checks.hpp"
#include "sim/step.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <span>

namespace lanewise::inline LANEWISE_ABI::detail::sim {
namespace {

/// Calls `move(lane, i, bytes of element i)` in each lane whose mask is set.
template <class Move>
void for_each_element(const Step& step, AccessMode mode, const Move& move) {
  const auto size = static_cast<std::size_t>(byte_width(step.in_type(2)));
  const std::size_t count = step.in_count() - 2;
  const auto space = step.op().attribute<ir::Space>(0);
  const Lanes& addresses = step.in(0);
  const Lanes& masks = step.in(1);
  const EventPtr event = check::begin(step);
  step.for_each_lane([&](unsigned lane) {
    if (masks[lane] == 0) return;
    std::byte* data = check::access(step, event, lane, mode, space, addresses[lane], size * count);
    for (std::size_t i = 0; i < count; ++i) move(lane, i, std::span(data + i * size, size));
  });
}

void load(Step& step) {
  for (std::size_t i = 0; i < step.out_count(); ++i) {
    step.for_each_lane(
        [&out = step.out(i), &fill = step.in(2 + i)](unsigned lane) { out[lane] = fill[lane]; });
  }
  for_each_element(step, AccessMode::read,
                   [&](unsigned lane, std::size_t i, std::span<std::byte> element) {
                     std::memcpy(&step.out(i)[lane], element.data(), element.size());
                   });
}

void store(Step& step) {
  for_each_element(step, AccessMode::write,
                   [&](unsigned lane, std::size_t i, std::span<std::byte> element) {
                     std::memcpy(element.data(), &step.in(2 + i)[lane], element.size());
                   });
}

/// Two threads may each store one half of a byte.
void store_nibble(Step& step) {
  const EventPtr event = check::begin(step);
  step.for_each_lane([&](unsigned lane) {
    if (step.in(1)[lane] == 0) return;
    std::byte* data = check::access(step, event, lane, AccessMode::atomic_write,
                                    step.op().attribute<ir::Space>(0), step.in(0)[lane], 1);
    const int shift = step.in(2)[lane] != 0 ? 4 : 0;
    const std::atomic_ref byte(*reinterpret_cast<std::uint8_t*>(data));
    byte &= static_cast<std::uint8_t>(~(15U << shift));
    byte |= static_cast<std::uint8_t>(step.in(3)[lane] << shift);
  });
}

void reduce(Step& step) {
  for_each_element(step, AccessMode::atomic_write,
                   [&](unsigned lane, std::size_t i, std::span<std::byte> element) {
                     check::atomic(step, lane, element.data());
                     update_global(step.op().attribute<ir::AtomicOperation>(1), step.in_type(2),
                                   element.data(), step.in(2 + i)[lane]);
                   });
}

Bits atomic_update(const Step& step, unsigned lane, DType type, Bits old) {
  const auto operation = step.op().attribute<ir::AtomicOperation>(1);
  if (operation == ir::AtomicOperation::compare_exchange && old != step.in(1)[lane]) return old;
  return updated(operation, type, step.op().attribute<ir::Space>(0), old,
                 step.in(step.in_count() - 1)[lane]);
}

void atomic(Step& step) {
  const DType type = step.out_count() > 0 ? step.out_type(0) : step.in_type(1);
  const auto size = static_cast<std::size_t>(byte_width(type));
  const bool reads_only = step.op().attribute<ir::AtomicOperation>(1) == ir::AtomicOperation::load;
  const AccessMode mode = reads_only ? AccessMode::atomic_read : AccessMode::atomic_write;
  step.for_each_lane([&](unsigned lane) {
    std::byte* data = check::access(step, check::begin(step), lane, mode,
                                    step.op().attribute<ir::Space>(0), step.in(0)[lane], size);
    check::atomic(step, lane, data);
    Bits old = 0;
    std::memcpy(&old, data, size);
    const Bits result = atomic_update(step, lane, type, old);
    std::memcpy(data, &result, size);
    if (step.out_count() > 0) step.out(0)[lane] = old;
  });
}

void map_address(Step& step) {
  step.for_each_lane([&](unsigned lane) {
    const Bits offset = step.in(0)[lane] & ((Bits{1} << rank_shift) - 1);
    // A rank outside the cluster faults only if the address is used.
    step.out(0)[lane] = offset | (std::min<Bits>(step.in(1)[lane], 255) << rank_shift);
  });
}

void copy_async(Step& step) {
  const auto size = step.op().attribute<std::size_t>(0);
  step.for_each_lane([&](unsigned lane) {
    const EventPtr event = check::begin(step, true);
    std::byte* to = check::access(step, event, lane, AccessMode::write, ir::Space::shared,
                                  step.in(0)[lane], size);
    const std::size_t read = step.in(2)[lane] * (step.in_type(2) == boolean ? size : 1);
    if (read > 0 && step.in(1)[lane] % size != 0)
      step.fault(lane, "a global access of ", size, " bytes is misaligned by ",
                 step.in(1)[lane] % size);
    const std::byte* from = read == 0 ? nullptr
                                      : check::access(step, event, lane, AccessMode::read,
                                                      ir::Space::global, step.in(1)[lane], read);
    step.warp().copies[lane].add([=, &warp = step.warp()] {
      std::memset(to, 0, size);
      if (from != nullptr) std::memcpy(to, from, read);
      warp.copies_arrive_on != nullptr ? check::complete_on(event, step, *warp.copies_arrive_on)
                                       : check::complete_by_wait(event, warp);
    });
  });
}

}  // namespace

void simulate_memory(HandlerTable& table) {
  table[Opcode::load] = load;
  table[Opcode::store] = store;
  table[Opcode::store_nibble] = store_nibble;
  table[Opcode::atomic] = atomic;
  table[Opcode::reduce] = reduce;
  table[Opcode::map_address] = map_address;
  table[Opcode::fence] = [](Step& step) { check::fence(step); };
  table[Opcode::copy_async] = copy_async;
  table[Opcode::copy_commit] = [](Step& step) {
    step.for_each_lane([&](unsigned lane) { step.warp().copies[lane].commit(); });
  };
  table[Opcode::copy_wait] = [](Step& step) {
    step.for_each_lane(
        [&](unsigned lane) { step.warp().copies[lane].wait(step.op().attribute<std::size_t>(0)); });
  };
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
