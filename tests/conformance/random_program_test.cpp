#include "conformance/agreement.hpp"

namespace lanewise::test {
namespace {

constexpr int program_threads = 64;
constexpr int slots = 8;

/// Writes a seeded kernel with no undefined behaviour: arithmetic in every type, nested branches
/// and loops that diverge, and traffic through global and shared memory.
class RandomProgram {
 public:
  RandomProgram(std::uint64_t seed, const GlobalTensor& memory)
      : random_(seed), own_(memory[thread::index()]), shared_("shared", u64, {program_threads}) {
    for (const DType type : numeric_types())
      variables_.emplace_back(from_bits(load(own_(pick(slots))), type));
    pool_.push_back(thread::index());
  }

  void write(const GlobalTensor& results) {
    statements(60, 0);
    for (std::size_t i = 0; i < variables_.size(); ++i)
      store(results(i, thread::index()), to_bits(variables_[i]));
  }

 private:
  int pick(std::size_t choices) { return static_cast<int>(random_() % choices); }
  template <class Items>
  auto& one_of(Items& items) {
    return items[random_() % items.size()];
  }

  static DType unsigned_like(DType type) { return type == f32 ? u32 : is_half(type) ? u16 : type; }
  static Value from_bits(const Value& bits, DType type) {
    return bits.to(unsigned_like(type)).bitcast(type);
  }
  /// A NaN's payload is unspecified, so it must never be seen.
  static Value to_bits(const Value& x) {
    const Value& same = x;
    return where(x == same, x, 0).bitcast(unsigned_like(x.dtype())).to(u64);
  }

  Value operand(DType type) {
    switch (pick(6)) {
      case 0:
        return from_bits(constant(u64, awkward_bits(type, 48, random_())[random_() % 48]), type);
      case 1:
      case 2:
        return one_of(variables_).get().to(type);
      default:
        return pool_[pool_.size() - 1 - random_() % std::min<std::size_t>(pool_.size(), 6)].to(
            type);
    }
  }

  Value condition() {
    const DType type = one_of(numeric_types());
    const Value a = operand(type);
    const Value b = operand(type);
    return std::array{a < b, a <= b, a != b, (thread::index() & (1 << pick(6))) == 0}.at(random_() %
                                                                                         4);
  }

  Value expression(DType type) {
    const Value a = operand(type);
    const Value b = operand(type);
    const Value c = operand(type);
    std::vector<Value> choices{a + b,     a - b, a * b,  min(a, b),
                               max(a, b), -a,    abs(a), where(condition(), a, b)};
    const Value divisor = is_float(type) ? b : where((b == 0) | (~b == 0), 3, b);
    choices.push_back(a / divisor);
    for (const Value& more : is_float(type)
                                 ? std::vector{fma(a, b, c), sqrt(a), floor(a), rint(a)}
                                 : std::vector{a % divisor, a ^ b, a & b, a | c, a << b, a >> b}) {
      choices.push_back(more);
    }
    return one_of(choices);
  }

  void exchange() {
    store(shared_(thread::index()), to_bits(operand(u64)));
    block::sync();
    const Value seen = load(shared_(operand(u32) % program_threads));
    block::sync();
    pool_.push_back(warp::shuffle_xor(seen, 1 + pick(31)));
  }

  void statement(int depth) {
    const auto nested = [&] { statements(2 + pick(5), depth + 1); };
    const int kind = pick(depth < 3 ? 12 : 9);
    if (kind < 3) {
      pool_.push_back(expression(one_of(numeric_types())));
    } else if (kind < 6) {
      Var& variable = one_of(variables_);
      variable = expression(variable.dtype());
    } else if (kind < 8) {
      const Pointer place = own_(operand(u32) % slots);
      const Value mask = condition();
      if (kind == 6) store(place, to_bits(expression(one_of(numeric_types()))) ^ load(place), mask);
      pool_.push_back(from_bits(load(place, !mask, 5), one_of(numeric_types())));
    } else if (kind == 8 && depth == 0) {
      exchange();
    } else if (kind == 9) {
      when(condition(), nested, nested);
    } else if (kind > 9) {
      for (const Value i : range(operand(i32) & 3)) {
        pool_.push_back(i);
        nested();
        pool_.pop_back();
      }
    }
  }

  void statements(int count, int depth) {
    const std::size_t outer = pool_.size();
    for (int i = 0; i < count; ++i) statement(depth);
    while (pool_.size() > outer) pool_.pop_back();
  }

  std::mt19937_64 random_;
  GlobalTensor own_;
  SharedTensor shared_;
  std::vector<Var> variables_;
  std::vector<Value> pool_;
};

class RandomPrograms : public Agreement {
 protected:
  /// Fifty on a GPU; without one, two show that they simulate and compile.
  void expect_agreement(std::uint64_t first_seed) const {
    for (std::uint64_t seed = first_seed; seed < first_seed + (device().is_simulator() ? 2 : 50);
         ++seed) {
      const Tensor memory{u64,
                          {program_threads, slots},
                          awkward_bits(u64, std::size_t{program_threads} * slots, seed)};
      EXPECT_TRUE(agree({.threads = program_threads},
                        {memory, {u64, {std::ssize(numeric_types()), program_threads}}},
                        [&](const Tensors& t) { RandomProgram(seed, t[0]).write(t[1]); }))
          << ", for seed " << seed;
    }
  }
};

INSTANTIATE_TEST_SUITE_P(Conformance, RandomPrograms, DeviceTest::backends(), DeviceTest::name);

// In parts, so that they can run side by side.
TEST_P(RandomPrograms, AgreeFromSeed0) { expect_agreement(0); }
TEST_P(RandomPrograms, AgreeFromSeed50) { expect_agreement(50); }
TEST_P(RandomPrograms, AgreeFromSeed100) { expect_agreement(100); }
TEST_P(RandomPrograms, AgreeFromSeed150) { expect_agreement(150); }

}  // namespace
}  // namespace lanewise::test
