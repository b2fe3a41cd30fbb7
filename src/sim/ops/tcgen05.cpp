#include "sim/check/checks.hpp"
#include "sim/shared_operand.hpp"
#include "sim/step.hpp"

#include <fmt/format.h>

#include <bit>

namespace lanewise::inline LANEWISE_ABI::detail::sim {
namespace {

/// What an instruction descriptor's bits say.
struct Form {
  Form(const Step& step, Bits bits)
      : type((bits >> 7 & 7U) == 1 ? bf16 : f16),
        transposes_a((bits >> 15 & 1U) != 0),
        transposes_b((bits >> 16 & 1U) != 0),
        blocks(step.op().attribute<unsigned>(0)),
        columns((bits >> 17 & 63U) * 8) {
    const auto require = [&](bool holds, const char* rule) {
      if (!holds)
        step.fault(step.first_lane(),
                   fmt::format("wrong instruction descriptor {:#010x}: {}", bits, rule));
    };
    require((bits & 0xe0800040U) == 0, "reserved bits are set");
    require((bits & 0x603fU) == 0x10, "only dense, plain products with f32 sums are simulated");
    require((bits >> 7 & 7U) <= 1 && (bits >> 7 & 7U) == (bits >> 10 & 7U),
            "A and B must be both f16 or both bf16");
    require(is_half(step.op().attribute<DType>(1)), "only kind::f16 is simulated");
    require((bits >> 24) * 16 == TensorMemory::rows * blocks, "M must be 128 for each block");
    require(columns > 0 && columns <= 256 && columns % (Bits{8} * blocks) == 0,
            "N must be up to 256, and a multiple of 8 for each block");
    require(!transposes_a || step.op().opcode == Opcode::tcgen05_shared,
            "an A in tensor memory cannot be transposed");
  }

  DType type;
  bool transposes_a;
  bool transposes_b;
  unsigned blocks;
  Bits columns;
};

/// One tcgen05.mma, with its operands' bits as they were when it was issued.
class Product {
 public:
  explicit Product(const Step& step)
      : step_(step),
        form_(step, step.uniform(3)),
        sums_(first_column(0)),
        accumulates_(step.uniform(4) != 0) {
    if (step.op().opcode == Opcode::tcgen05_tmem) a_column_ = first_column(5);
    for (unsigned i = 0; i < form_.blocks; ++i) {
      const unsigned rank = form_.blocks == 1 ? step.block().rank : i;
      blocks_.push_back(&step.cluster().blocks.at(rank));
      b_.push_back(shared_operand(1, form_.transposes_b, rank, form_.columns / form_.blocks));
      if (!a_column_) a_.push_back(shared_operand(5, form_.transposes_a, rank, TensorMemory::rows));
    }
  }

  void check() const {
    const TensorUsePtr use = check::begin_product(step_, sums_ << 16 | form_.columns);
    for (const auto* operands : {&a_, &b_}) {
      for (const SharedOperand& operand : *operands)
        operand.check(step_, use ? use->event : nullptr);
    }
    for (Block* block : blocks_) {
      if (use) check::visit(step_, use->event, step_.first_lane(), *block);
      if (a_column_)
        check::tensor_access(step_, use, AccessMode::read,
                             {block, 0, TensorMemory::rows, *a_column_, 8});
      check::tensor_access(step_, use, accumulates_ ? AccessMode::atomic_write : AccessMode::write,
                           {block, 0, TensorMemory::rows, sums_, form_.columns});
    }
  }

  void run() const {
    // B with K outermost, so that the inner loop runs along the sums.
    std::vector<std::array<float, 256>> b(16);
    std::size_t column = 0;
    for (const SharedOperand& part : b_) {
      for (const MatrixRow& row : part.read(step_)) {
        for (std::size_t k = 0; k < 16; ++k) b[k][column] = row[k];
        ++column;
      }
    }
    for (std::size_t i = 0; i < blocks_.size(); ++i) {
      TensorMemory& memory = blocks_[i]->tensor_memory;
      const std::vector<MatrixRow> a = a_column_ ? read_a(memory, *a_column_) : a_[i].read(step_);
      for (Bits row = 0; row < TensorMemory::rows; ++row)
        add_row(a[row], b, &memory.at(row, sums_));
    }
  }

 private:
  [[nodiscard]] Bits first_column(std::size_t operand) const {
    const Bits address = step_.uniform(operand);
    if (address >> 16 != 0) {
      step_.fault(step_.first_lane(), "a product's matrices in tensor memory start at row 0, not ",
                  address >> 16);
    }
    // The ISA gives no rule, but Triton's authors report that the hardware needs this.
    if (address % 4 != 0)
      step_.fault(step_.first_lane(),
                  "a product's matrices in tensor memory must start at a multiple of 4 columns");
    return address;
  }

  [[nodiscard]] SharedOperand shared_operand(std::size_t first_word, bool transposed, unsigned rank,
                                             Bits rows) const {
    const Bits bits = step_.uniform(first_word) | step_.uniform(first_word + 1) << 32;
    // All but the address, the two offsets and Hopper's swizzles.
    if ((bits & 0x3fffc000c000c000U) != Bits{1} << 46) {
      step_.fault(
          step_.first_lane(),
          fmt::format("wrong shared-memory descriptor {:#018x}: tcgen05 needs bit 46, and bits "
                      "14-15, 30-31 and 47-61 must be clear",
                      bits));
    }
    return {bits, {form_.type, transposed, rank, 0, rows}};
  }

  [[nodiscard]] std::vector<MatrixRow> read_a(TensorMemory& memory, Bits column) const {
    std::vector<MatrixRow> a(TensorMemory::rows);
    for (Bits row = 0; row < a.size(); ++row) {
      for (Bits k = 0; k < 16; ++k)
        a[row][k] =
            ir::as_float(form_.type, memory.at(row, column + k / 2) >> (k % 2 * 16) & 0xffffU);
    }
    return a;
  }

  void add_row(const MatrixRow& a, const std::vector<std::array<float, 256>>& b,
               std::uint32_t* sums) const {
    for (std::size_t first = 0; first < form_.columns; first += 8) {
      std::array<float, 8> added{};
      for (std::size_t k = 0; k < 16; ++k) {
        for (std::size_t i = 0; i < 8; ++i) added[i] += a[k] * b[k][first + i];
      }
      for (std::size_t i = 0; i < 8; ++i) {
        const float before = accumulates_ ? std::bit_cast<float>(sums[first + i]) : 0;
        sums[first + i] = std::bit_cast<std::uint32_t>(before + added[i]);
      }
    }
  }

  Step step_;
  Form form_;
  Bits sums_;
  bool accumulates_;
  std::optional<Bits> a_column_;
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
  table[Opcode::tcgen05_commit] = commit;
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
