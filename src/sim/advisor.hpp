#pragma once

// Counts bank conflicts and global sectors for each source line.

#include "sim/launch.hpp"

#include <map>
#include <string_view>
#include <tuple>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::detail::sim {

class Step;

class Advisor {
 public:
  /// One lane's part of the instruction that is executing.
  void note(const Step& step, unsigned lane, ir::Space space, ir::Bits address, std::size_t bytes);
  /// Counts the parts noted since the last call, as one request to each memory.
  void finish(const ir::Op& op);
  /// Most wasteful first.
  [[nodiscard]] std::vector<MemoryAdvice> advice() const;

  struct Part {
    unsigned lane;
    ir::Bits address;
    std::size_t bytes;
  };

 private:
  std::vector<Part> shared_;
  std::vector<Part> global_;
  std::map<std::tuple<std::string_view, int, bool, std::string_view>, MemoryAdvice> lines_;
};

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
