#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <random>

namespace lanewise::bench {

/// The same cases with any standard library, whose distributions differ.
class Seeded {
 public:
  explicit Seeded(std::uint32_t seed) : engine_(seed) {}

  /// From 0 to 1.
  double share() { return static_cast<double>(engine_()) / std::mt19937::max(); }

  std::int64_t uniform(std::int64_t least, std::int64_t most) {
    return least + static_cast<std::int64_t>(engine_()) % (most - least + 1);
  }

  std::int64_t log_uniform(std::int64_t least, std::int64_t most) {
    const auto low = static_cast<double>(least);
    return std::llround(low * std::pow(static_cast<double>(most) / low, share()));
  }

  template <class Choices>
  const auto& one_of(const Choices& choices) {
    return choices.at(static_cast<std::size_t>(uniform(0, std::ssize(choices) - 1)));
  }

 private:
  std::mt19937 engine_;
};

}  // namespace lanewise::bench
