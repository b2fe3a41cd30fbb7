#pragma once

#include "differential/program.hpp"

#include <lanewise/runtime/device.hpp>

namespace lanewise::test::differential {

struct Verdict {
  enum class Kind : std::uint8_t { right, undefined, refused, failed };

  Kind kind;
  std::string reason{};
  /// Of the elements that the program changed, those whose value the interpreter could not bound.
  std::int64_t changed = 0;
  std::int64_t unbounded = 0;
};

/// A simulator compiles nothing, so `assembles` does that too.
Verdict tried(const Program& program, const Device& device, bool assembles);

}  // namespace lanewise::test::differential
