#pragma once

#include <lanewise/dsl/value.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {

/// What the simulator runs, for one thread, in place of inline PTX. Values are bit patterns.
using PtxModel =
    std::function<void(std::span<const std::uint64_t> operands, std::span<std::uint64_t> results)>;

/// PTX that is never moved or removed. `%0`, `%1`... name the results and then the operands;
/// booleans are predicates. Without a model the kernel still compiles but cannot be simulated.
inline std::vector<Value> inline_ptx(std::string_view ptx, const std::vector<DType>& result_types,
                                     const std::vector<Operand>& operands, PtxModel model = {},
                                     CallSite site = {}) {
  std::vector<Value> values;
  values.reserve(operands.size());
  for (const Operand& operand : operands) values.push_back(operand.value());
  auto& callbacks = detail::at(site).module.callbacks;

  const std::size_t available = result_types.size() + operands.size();
  for (std::size_t at = ptx.find('%'); at != std::string_view::npos; at = ptx.find('%', at + 1)) {
    const std::string_view rest = ptx.substr(at + 1);
    const std::string digits(rest.substr(0, rest.find_first_not_of("0123456789")));
    if (!digits.empty() && (digits.size() > 6 || std::stoul(digits) >= available)) {
      detail::trace_error("inline PTX names %", digits, " but has ", available,
                          " results and operands");
    }
  }
  callbacks.push_back(std::move(model));
  return detail::emit(detail::Opcode::inline_ptx, values, {callbacks.size() - 1}, result_types,
                      std::string(ptx));
}

}  // namespace lanewise::inline LANEWISE_ABI
