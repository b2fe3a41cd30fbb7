#include "sim/check/checks.hpp"
#include "sim/fragment.hpp"
#include "sim/step.hpp"

#include <cstring>

namespace lanewise::detail::sim {
namespace {

/// An operand in shared memory, decoded from its descriptor's bits.
class SharedOperand {
 public:
  SharedOperand(const Step& step, std::size_t operand, bool transposed, Bits first_row, Bits rows)
      : transposed_(transposed),
        first_row_(first_row),
        rows_(rows),
        window_(Bits{step.block().rank} << rank_shift) {
    const Bits low = step.uniform(operand);
    const Bits high = step.uniform(operand + 1);
    start_ = (low & 0x3fffU) << 4;
    leading_ = (low >> 16 & 0x3fffU) << 4;
    stride_ = (high & 0x3fffU) << 4;
    row_bytes_ = std::array<Bits, 4>{16, 128, 64, 32}[high >> 30];
  }

  void check(const Step& step, const EventPtr& event) const {
    if (!event) return;
    for_each_run([&](Bits, Bits, Bits address) {
      check::access(step, event, 0, AccessMode::read, ir::Space::shared, address, 16);
    });
  }

  [[nodiscard]] std::vector<MatrixRow> read(const Step& step) const {
    const auto type = step.op().attribute<DType>(0);
    std::vector<MatrixRow> matrix(rows_);
    for_each_run([&](Bits row, Bits k, Bits address) {
      std::array<std::uint16_t, 8> run{};
      std::memcpy(run.data(), step.memory(0, ir::Space::shared, address, 16), 16);
      for (Bits i = 0; i < 8; ++i)
        (transposed_ ? matrix[row + i][k] : matrix[row][k + i]) = ir::as_float(type, run[i]);
    });
    return matrix;
  }

 private:
  /// Eight elements at a time: along K, or along the rows if those are contiguous.
  template <class Visit>
  void for_each_run(const Visit& visit) const {
    for (Bits row = 0; row < rows_; row += transposed_ ? 8 : 1) {
      for (Bits k = 0; k < 16; k += transposed_ ? 1 : 8)
        visit(row, k, window_ | swizzled(start_ + offset(first_row_ + row, k), row_bytes_));
    }
  }

  [[nodiscard]] Bits offset(Bits row, Bits k) const {
    const bool is_swizzled = row_bytes_ > 16;
    if (!transposed_) {
      return row / 8 * stride_ + row % 8 * row_bytes_ + k / 8 * (is_swizzled ? 16 : leading_);
    }
    return 2 * row / row_bytes_ * (is_swizzled ? leading_ : stride_) + 2 * row % row_bytes_ +
           k / 8 * (is_swizzled ? stride_ : leading_) + k % 8 * row_bytes_;
  }

  bool transposed_;
  Bits first_row_;
  Bits rows_;
  Bits window_;
  Bits start_;
  Bits leading_;
  Bits stride_;
  Bits row_bytes_;
};

/// Each warp computes its own 16 rows. `b_operand` is followed by the flag and the accumulators.
void start_product(const Step& step, std::size_t b_operand, const EventPtr& event,
                   std::function<std::vector<MatrixRow>()> read_a) {
  const std::size_t first = b_operand + 3;
  const std::size_t registers = step.in_count() - first;
  const SharedOperand b_source(step, b_operand, step.op().attribute<bool>(1), 0, 2 * registers);
  const bool accumulates = step.uniform(b_operand + 2) != 0;
  b_source.check(step, event);
  check::product_starts(step, first);
  step.warp().products.add([=, read_a = std::move(read_a)] {
    const std::vector<MatrixRow> a = read_a();
    const std::vector<MatrixRow> b = b_source.read(step);
    for (std::size_t i = 0; i < registers; ++i) {
      Lanes& sums = step.variable(first + i);
      for (std::size_t lane = 0; lane < warp_size; ++lane) {
        sums[lane] = accumulated(accumulates ? sums[lane] : 0, a.data(), b.data(), i, lane);
      }
    }
    check::complete_by_wait(event, step.warp());
    check::product_completes(step, first);
  });
}

}  // namespace

void simulate_wgmma(HandlerTable& table) {
  table[Opcode::wgmma_fence] = [](Step& step) { check::wgmma_fence(step); };
  table[Opcode::wgmma_shared] = [](Step& step) {
    const SharedOperand a(step, 0, step.op().attribute<bool>(2), Bits{step.warp().index} % 4 * 16,
                          16);
    const EventPtr event = check::begin(step, true);
    a.check(step, event);
    start_product(step, 2, event, [step, a] { return a.read(step); });
  };
  table[Opcode::wgmma_registers] = [](Step& step) {
    const auto a = read_fragment<16>(step, 0, step.op().attribute<DType>(0));
    start_product(step, 4, check::begin(step, true),
                  [a] { return std::vector(a.begin(), a.end()); });
  };
  table[Opcode::wgmma_commit] = [](Step& step) { step.warp().products.commit(); };
  table[Opcode::wgmma_wait] = [](Step& step) {
    step.warp().products.wait(step.op().attribute<std::size_t>(0));
  };
}

}  // namespace lanewise::detail::sim
