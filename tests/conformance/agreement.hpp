#pragma once

// Runs one kernel on the simulator and on the device under test, and compares the bits.

#include "conformance/recorded.hpp"
#include "support/kernel_test.hpp"

#include <fmt/format.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cmath>
#include <cstring>
#include <random>

namespace lanewise::test {

using Words = std::vector<std::uint64_t>;

class Agreement : public KernelTest {
 protected:
  struct Tensor {
    DType dtype;
    Dims shape;
    Words bits{};  ///< Zeros if empty. Elements of 4 bits come in pairs.
  };
  struct Results {
    std::vector<Words> simulated;
    std::vector<Words> actual;
  };

  /// Every tensor's bits afterwards. Without a GPU they are from two seeds of the simulator, and
  /// both routes must compile the kernel, to instructions that the H100 has run.
  [[nodiscard]] Results run_both(const KernelOptions& options, const std::vector<Tensor>& tensors,
                                 const std::function<void(const Tensors&)>& body) const {
    const Device simulator = Device::simulator(Target::sm_90a, {.seed = 1});
    return {.simulated = contents(simulator, tensors,
                                  [&](const auto& views) {
                                    run_on(simulator, options, options.cluster, views, body);
                                  }),
            .actual = contents(device(), tensors, [&](const auto& views) {
              run(options, options.cluster, views, body);
              for (const std::string& name : spelled_instructions(trace_for(views, options, body)))
                EXPECT_TRUE(is_recorded("ran " + name, !device().is_simulator()));
            })};
  }

  /// Bit for bit, except that one NaN is as good as another.
  static testing::AssertionResult same(const Words& simulated, const Words& actual, DType dtype) {
    for (std::size_t i = 0; i < simulated.size(); ++i) {
      if (simulated[i] == actual[i] || (is_nan(dtype, simulated[i]) && is_nan(dtype, actual[i])))
        continue;
      return testing::AssertionFailure()
             << "element " << i << " is " << detail::ir::scalar_text(dtype, actual[i]) << " (bits "
             << actual[i] << ") but was simulated as "
             << detail::ir::scalar_text(dtype, simulated[i]) << " (bits " << simulated[i] << ')';
    }
    return testing::AssertionSuccess();
  }

  /// With each other, and with what the H100 gave.
  [[nodiscard]] testing::AssertionResult agree(
      const KernelOptions& options, const std::vector<Tensor>& tensors,
      const std::function<void(const Tensors&)>& body) const {
    const Results results = run_both(options, tensors, body);
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      testing::AssertionResult result =
          same(results.simulated[i], results.actual[i], tensors[i].dtype);
      if (!result)
        return result << ", in tensor " << i << " of " << to_string(tensors[i].dtype)
                      << to_string(tensors[i].shape);
    }
    const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
    const std::string_view name = test.name();
    return is_recorded(fmt::format("{} {} gave {:016x}", name.substr(0, name.find('/')),
                                   comparisons_++, hash_of(tensors, results.actual)),
                       !device().is_simulator());
  }

 private:
  static std::uint64_t hash_of(const std::vector<Tensor>& tensors, std::vector<Words> results) {
    std::uint64_t hash = 0;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      for (std::uint64_t& bits : results[i]) bits = is_nan(tensors[i].dtype, bits) ? ~0ULL : bits;
      hash = XXH64(results[i].data(), results[i].size() * sizeof(std::uint64_t), hash);
    }
    return hash;
  }

  static bool is_nan(DType dtype, std::uint64_t bits) {
    return is_float(dtype) && bit_width(dtype) > 4 && std::isnan(detail::ir::as_float(dtype, bits));
  }

  static std::vector<Words> contents(
      const Device& on, const std::vector<Tensor>& tensors,
      const std::function<void(const std::vector<TensorView>&)>& launch) {
    std::vector<DeviceTensor> memory;
    for (const Tensor& tensor : tensors) {
      const Buffer& buffer = memory.emplace_back(on, tensor.dtype, tensor.shape).buffer();
      const auto width = static_cast<std::size_t>(bytes_of(tensor.dtype, 1));
      std::vector<std::byte> bytes(buffer.size());
      for (std::size_t i = 0; i < tensor.bits.size(); ++i)
        std::memcpy(&bytes.at(i * width), &tensor.bits[i], width);
      buffer.write(bytes);
    }
    launch({memory.begin(), memory.end()});
    std::vector<Words> all;
    for (const DeviceTensor& tensor : memory) {
      const auto width = static_cast<std::size_t>(bytes_of(tensor.dtype(), 1));
      std::vector<std::byte> bytes(tensor.buffer().size());
      tensor.buffer().read(bytes);
      Words& words = all.emplace_back(bytes.size() / width);
      for (std::size_t i = 0; i < words.size(); ++i)
        std::memcpy(&words[i], &bytes[i * width], width);
    }
    return all;
  }

  mutable int comparisons_ = 0;
};

/// Those that have whole bytes.
inline const std::vector<DType>& numeric_types() {
  static const std::vector types = [] {
    std::vector<DType> all;
    for (const detail::TypeRow& row : detail::type_table) {
      if (row.bits >= 8) all.push_back(row.type);
    }
    return all;
  }();
  return types;
}

/// `count` values: first the edges of the type and of those that it converts to, then random bits.
inline Words awkward_bits(DType dtype, std::size_t count, std::uint64_t seed) {
  const std::uint64_t sign = std::uint64_t{1} << (bit_width(dtype) - 1);
  Words bits{0, 1, 2, 3, sign, sign - 1, sign + 1, 2 * sign - 1};
  if (is_float(dtype)) {
    for (const float x : {infinity, 1.0F, 0.5F, 2.5F, 0x1p-126F, 0x1.fp-127F, 0x1p-14F, 0x1.8p-24F,
                          0x1p-25F, 65519.0F, 65520.0F, 255.5F, 0x1p31F, 0x1p63F, 0x1.ffp127F}) {
      bits.push_back(detail::ir::float_bits(dtype, x));
      bits.push_back(detail::ir::float_bits(dtype, -x));
    }
  }
  std::mt19937_64 random(seed);
  while (bits.size() < count)
    bits.push_back(detail::ir::truncated(
        dtype, random() >> (is_float(dtype) ? 0 : random() % 2 * (random() % 64))));
  bits.resize(count);
  return bits;
}

}  // namespace lanewise::test
