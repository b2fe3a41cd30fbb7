#include "sim/step.hpp"

#include <algorithm>
#include <cstring>

namespace lanewise::detail::sim {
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

  void run(Bits shared_address, bool loading) const {
    const std::int64_t row_bytes = tensor_->map->box[0] * element_bytes();
    const auto size = static_cast<std::size_t>(bytes());
    std::byte* box = step_.shared(lane_, ir::Space::cluster, shared_address, size, 128).data();
    const auto line_bytes = static_cast<std::int64_t>(tensor_->extents[0]) * element_bytes();
    for (std::int64_t row = 0; row < bytes() / row_bytes; ++row) {
      const std::optional<Bits> line = line_address(row);
      for (std::int64_t at = 0; at < row_bytes; at += 16) {
        const Bits linear = shared_address + static_cast<Bits>(row * row_bytes + at);
        std::byte* chunk = box + (swizzled(linear, static_cast<Bits>(tensor_->map->swizzle_bytes)) -
                                  shared_address);
        if (loading) std::memset(chunk, 0, 16);
        const std::int64_t position = origin_[0] * element_bytes() + at;
        if (!line || position < 0 || position >= line_bytes) continue;
        const auto inside =
            static_cast<std::size_t>(std::min<std::int64_t>(16, line_bytes - position));
        std::byte* global = step_.global(lane_, *line + static_cast<Bits>(position), inside, 16);
        std::memcpy(loading ? chunk : global, loading ? global : chunk, inside);
      }
    }
  }

 private:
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

void load(Step& step) {
  step.for_each_lane([&](unsigned lane) {
    const BoxCopy copy(step, lane, 4);
    const Bits receivers =
        step.op().attribute<bool>(0) ? step.in(3)[lane] : Bits{1} << step.block().rank;
    for (Bits rank = 0; rank < 16; ++rank) {
      if ((receivers >> rank & 1U) == 0) continue;
      const Bits to_receiver = (rank - step.block().rank) << rank_shift;
      const Bits to = step.in(1)[lane] + to_receiver;
      const Bits signal = step.in(2)[lane] + to_receiver;
      step.cluster().in_flight.emplace_back([step, lane, copy, to, signal] {
        copy.run(to, true);
        MBarrier& barrier = step.mbarrier(lane, ir::Space::cluster, signal);
        barrier.bytes -= copy.bytes();
        barrier.complete_if_ready();
      });
    }
  });
}

void store(Step& step) {
  step.for_each_lane([&](unsigned lane) {
    const BoxCopy copy(step, lane, 2);
    if (copy.starts_before_tensor())
      step.fault(lane, "a TMA store cannot start at a negative coordinate");
    step.warp().tma_stores[lane].add([copy, from = step.in(1)[lane]] { copy.run(from, false); });
  });
}

}  // namespace

void simulate_tma(HandlerTable& table) {
  table[Opcode::tma_load] = load;
  table[Opcode::tma_store] = store;
  table[Opcode::tma_commit] = [](Step& step) {
    step.for_each_lane([&](unsigned lane) { step.warp().tma_stores[lane].commit(); });
  };
  table[Opcode::tma_wait] = [](Step& step) {
    step.for_each_lane([&](unsigned lane) {
      step.warp().tma_stores[lane].wait(step.op().attribute<std::size_t>(0));
    });
  };
  table[Opcode::fence_proxy_async] = [](Step&) {};
}

}  // namespace lanewise::detail::sim
