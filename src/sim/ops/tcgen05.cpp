#include "sim/check/checks.hpp"
#include "sim/instruction_descriptor.hpp"
#include "sim/shared_operand.hpp"
#include "sim/step.hpp"

#include <fmt/format.h>

#include <cstring>

namespace lanewise::inline LANEWISE_ABI::detail::sim {
namespace {

Bits first_column(const Step& step, std::size_t operand) {
  const Bits address = step.uniform(operand);
  if (address >> 16 != 0) {
    step.fault(step.first_lane(), "a product's matrices in tensor memory start at row 0, not ",
               address >> 16);
  }
  // The ISA gives no rule, but Triton's authors report that the hardware needs this.
  if (address % 4 != 0)
    step.fault(step.first_lane(),
               "a product's matrices in tensor memory must start at a multiple of 4 columns");
  return address;
}

Bits shared_descriptor(const Step& step, std::size_t first_word) {
  const Bits bits = step.uniform(first_word) | step.uniform(first_word + 1) << 32;
  // All but the address, the two offsets and Hopper's swizzles.
  if ((bits & 0x3fffc000c000c000U) != Bits{1} << 46) {
    step.fault(
        step.first_lane(),
        fmt::format("wrong shared-memory descriptor {:#018x}: tcgen05 needs bit 46, and bits "
                    "14-15, 30-31 and 47-61 must be clear",
                    bits));
  }
  return bits;
}

/// One tcgen05.mma, with its operands' bits as they were when it was issued.
class Product {
 public:
  explicit Product(const Step& step)
      : step_(step),
        form_(step, step.uniform(3)),
        sums_(first_column(step, 0)),
        accumulates_(step.uniform(4) != 0) {
    if (step.op().opcode == Opcode::tcgen05_tmem) a_column_ = first_column(step, 5);
    if (form_.scale) scale_columns_ = {first_column(step, 7), first_column(step, 8)};
    for (unsigned i = 0; i < form_.blocks; ++i) {
      const unsigned rank = form_.blocks == 1 ? step.block().rank : i;
      blocks_.push_back(&step.cluster().blocks.at(rank));
      b_.push_back({shared_descriptor(step, 1),
                    {form_.b_type, form_.transposes_b, rank, 0, form_.columns / form_.blocks}});
      if (!a_column_) {
        a_.push_back({shared_descriptor(step, 5),
                      {form_.a_type, form_.transposes_a, rank, 0, TensorMemory::rows}});
      }
    }
  }

  void check() const {
    // Products run in order only if they have the same sums, shape and kind.
    const TensorUsePtr use =
        check::begin_product(step_, form_.kind() << 32 | sums_ << 16 | form_.columns);
    for (const auto* operands : {&a_, &b_}) {
      for (const SharedOperand& operand : *operands)
        operand.check(step_, use ? use->event : nullptr);
    }
    for (Block* block : blocks_) {
      if (use) check::visit(step_, use->event, step_.first_lane(), *block);
      if (a_column_)
        check::tensor_access(step_, use, AccessMode::read,
                             {block, 0, TensorMemory::rows, *a_column_, 8});
      for (std::size_t i = 0; form_.scale && i < scale_columns_.size(); ++i) {
        const Bits rows = i == 0 ? TensorMemory::rows : form_.columns;
        check::tensor_access(
            step_, use, AccessMode::read,
            {block, 0, TensorMemory::rows, scale_columns_.at(i), (rows + 31) / 32});
      }
      check::tensor_access(step_, use, accumulates_ ? AccessMode::atomic_write : AccessMode::write,
                           {block, 0, TensorMemory::rows, sums_, form_.columns});
    }
  }

  void run() const {
    Bits first = 0;
    for (const SharedOperand& part : b_) {
      Matrix b = part.read(step_);
      if (form_.scale) scale(b, scale_columns_[1], form_.first_b_scale);
      for (std::size_t i = 0; i < blocks_.size(); ++i) {
        TensorMemory& memory = blocks_[i]->tensor_memory;
        Matrix a = a_column_ ? read_a(memory, *a_column_) : a_[i].read(step_);
        if (form_.scale) scale(a, scale_columns_[0], form_.first_a_scale);
        add_to(memory, first, a, b);
      }
      first += b.rows();
    }
  }

 private:
  [[nodiscard]] Matrix read_a(TensorMemory& memory, Bits column) const {
    Matrix a(form_.a_type, TensorMemory::rows);
    for (Bits row = 0; row < a.rows(); ++row) {
      for (Bits word = 0; word < 8; ++word) a.set_word(row, word, memory.at(row, column + word));
    }
    return a;
  }

  /// Each 32 rows have a column, and each row a word of it.
  void scale(Matrix& matrix, Bits column, Bits first_byte) const {
    const std::size_t each = matrix.depth() / form_.scales_per_row;
    for (Bits row = 0; row < matrix.rows(); ++row) {
      const Bits word = blocks_[0]->tensor_memory.at(row % 32, column + row / 32);
      for (std::size_t k = 0; k < matrix.depth(); ++k) {
        const Bits bits = word >> (8 * (first_byte + k / each)) & 255U;
        if (form_.scale == e4m3 && bits > 127)
          step_.fault(step_.first_lane(), "an e4m3 scale must not be negative");
        matrix[row][k] *= ir::as_float(form_.scale.value_or(e8m0), bits);
      }
    }
  }

  void add_to(TensorMemory& memory, Bits first, const Matrix& a, const Matrix& b) const {
    const DotProduct dot(a, b);
    for (Bits row = 0; row < a.rows(); ++row) {
      std::uint32_t* sums = &memory.at(row, sums_ + first);
      for (Bits column = 0; column < b.rows(); ++column)
        sums[column] =
            static_cast<std::uint32_t>(dot(accumulates_ ? sums[column] : 0, row, column));
    }
  }

  Step step_;
  InstructionDescriptor form_;
  Bits sums_;
  bool accumulates_;
  std::optional<Bits> a_column_;
  std::array<Bits, 2> scale_columns_{};
  std::vector<Block*> blocks_;
  std::vector<SharedOperand> a_;
  std::vector<SharedOperand> b_;
};

/// A commit covers only its own thread's products.
unsigned issuing_lane(const Step& step) {
  std::optional<unsigned>& lane = step.warp().tensor_products.lane;
  if (step.lanes() != Mask{1} << lane.value_or(step.first_lane())) {
    step.fault(step.first_lane(),
               "a warp's products and commits must all come from one thread, the ",
               "same each time; put them under warp::elect()");
  }
  if (step.op().attribute(0) == 2 && step.block().rank != 0)
    step.fault(step.first_lane(), "a pair's products and commits must come from its block 0");
  return lane.emplace(step.first_lane());
}

void multiply(Step& step) {
  issuing_lane(step);
  Product product(step);
  product.check();
  step.warp().tensor_products.add([product = std::move(product)] { product.run(); });
}

void copy_scales(Step& step) {
  const unsigned lane = issuing_lane(step);
  constexpr Bits rows = 32;
  constexpr Bits words = 4;
  const Bits column = first_column(step, 0);
  const Bits descriptor = shared_descriptor(step, 1);
  if (descriptor >> 62 != 0) step.fault(lane, "only an unswizzled tcgen05.cp is simulated");
  const auto address_of = [descriptor](Bits row) {
    return 16 * ((descriptor & 0x3fffU) + row / 8 * (descriptor >> 32 & 0x3fffU) + row % 8);
  };
  const TensorUsePtr use = check::begin_product(step, 0);
  for (Bits row = 0; row < rows; ++row)
    check::access(step, use ? use->event : nullptr, lane, AccessMode::read, ir::Space::shared,
                  address_of(row), 16);
  if (use) check::visit(step, use->event, lane, step.block());
  check::tensor_access(step, use, AccessMode::write,
                       {&step.block(), 0, TensorMemory::rows, column, words});
  step.warp().tensor_products.add([=] {
    for (Bits row = 0; row < TensorMemory::rows; ++row) {
      std::memcpy(&step.block().tensor_memory.at(row, column),
                  step.memory(lane, ir::Space::shared, address_of(row % rows), 16), 16);
    }
  });
}

void commit(Step& step) {
  const unsigned lane = issuing_lane(step);
  ProductQueue& queue = step.warp().tensor_products;
  const Clock issued = check::commit_snapshot(step, lane, queue.issued());
  for (Bits i = 0; i < step.op().attribute<Bits>(0); ++i) {
    MBarrier& barrier = step.mbarrier(lane, ir::Space::cluster,
                                      step.on_block(step.in(0)[lane], step.block().rank + i));
    check::mbarrier_use(step, lane, barrier);
    const EventPtr event = check::begin(step, true);
    check::visit(step, event, lane, *barrier.owner);
    step.cluster().in_flight.emplace_back([=, &queue, &barrier, count = queue.issued()] {
      queue.run_until(count);
      deliver_arrival(step, lane, barrier, event, issued);
    });
  }
}

}  // namespace

void simulate_tcgen05(HandlerTable& table) {
  table[Opcode::tcgen05_shared] = multiply;
  table[Opcode::tcgen05_tmem] = multiply;
  table[Opcode::tcgen05_scaled] = multiply;
  table[Opcode::tcgen05_copy] = copy_scales;
  table[Opcode::tcgen05_commit] = commit;
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
