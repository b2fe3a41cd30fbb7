#include "sim/advisor.hpp"

#include "sim/step.hpp"

#include <lanewise/layout/int_tuple.hpp>

#include <algorithm>
#include <set>

namespace lanewise::inline LANEWISE_ABI {
namespace detail::sim {
namespace {

struct Cost {
  std::int64_t actual = 0;
  std::int64_t ideal = 0;
};

/// Shared memory serves 128 bytes' worth of lanes at a time, in as many wavefronts as the fullest
/// of its 32 banks has distinct words.
Cost wavefronts(const std::vector<Advisor::Part>& parts) {
  const std::size_t lanes_together = 128 / std::max<std::size_t>(parts[0].bytes, 4);
  std::map<std::size_t, std::set<Bits>> words_by_turn;
  for (const Advisor::Part& part : parts) {
    for (Bits at = part.address; at < part.address + part.bytes; at += 4)
      words_by_turn[part.lane / lanes_together].insert(at / 4);
  }
  Cost cost;
  for (const auto& [turn, words] : words_by_turn) {
    std::array<std::int64_t, 32> banks{};
    for (const Bits word : words) ++banks[word % banks.size()];
    cost.actual += std::ranges::max(banks);
    ++cost.ideal;
  }
  return cost;
}

/// Global memory moves sectors of 32 bytes.
Cost sectors(const std::vector<Advisor::Part>& parts) {
  std::set<Bits> addresses;
  std::set<Bits> touched;
  for (const Advisor::Part& part : parts) {
    addresses.insert(part.address);
    touched.insert(part.address / 32);
  }
  return {.actual = std::ssize(touched),
          .ideal = ceil_div(static_cast<std::int64_t>(addresses.size() * parts[0].bytes), 32)};
}

}  // namespace

void Advisor::note(const Step& step, unsigned lane, ir::Space space, Bits address,
                   std::size_t bytes) {
  const ir::Family family = ir::row(step.op().opcode).family;
  if (family != ir::Family::memory && family != ir::Family::mma) return;
  (space == ir::Space::global ? global_ : shared_).push_back({lane, address, bytes});
}

void Advisor::finish(const ir::Op& op) {
  for (const bool is_shared : {true, false}) {
    std::vector<Part>& parts = is_shared ? shared_ : global_;
    if (parts.empty()) continue;
    const Cost cost = is_shared ? wavefronts(parts) : sectors(parts);
    parts.clear();
    const std::string_view name = ir::row(op.opcode).name;
    MemoryAdvice& line = lines_[{op.location.file, op.location.line, is_shared, name}];
    if (line.requests++ == 0) {
      line.file = op.location.file;
      line.line = op.location.line;
      line.operation = name;
      line.is_shared = is_shared;
    }
    line.transactions += cost.actual;
    line.ideal_transactions += cost.ideal;
  }
}

std::vector<MemoryAdvice> Advisor::advice() const {
  std::vector<MemoryAdvice> wasteful;
  for (const auto& [key, line] : lines_) {
    if (line.transactions > line.ideal_transactions) wasteful.push_back(line);
  }
  std::ranges::sort(wasteful, {}, [](const MemoryAdvice& line) {
    return std::tuple(line.ideal_transactions - line.transactions, line.file, line.line,
                      line.operation);
  });
  return wasteful;
}

}  // namespace detail::sim

std::string to_string(const MemoryAdvice& advice) {
  return detail::text(advice.file, ':', advice.line, ": ",
                      advice.is_shared ? "bank conflicts in shared '" : "uncoalesced global '",
                      advice.operation, "': ", advice.transactions,
                      advice.is_shared ? " wavefronts" : " sectors", " for ", advice.requests,
                      " requests, where ", advice.ideal_transactions, " would do");
}

}  // namespace lanewise::inline LANEWISE_ABI
