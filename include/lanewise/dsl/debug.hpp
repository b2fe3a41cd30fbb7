#pragma once

#include <lanewise/dsl/value.hpp>

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {

/// Prints a line from every thread that gets here. Each `{}` stands for the next value.
inline void print(std::string_view format, const std::vector<Operand>& values = {},
                  CallSite site = {}) {
  detail::at(site);
  constexpr std::size_t most_values = 32;
  std::string printf_format;
  std::vector<Value> widened;
  std::size_t holes = 0;
  for (std::size_t i = 0; i < format.size(); ++i) {
    if (format.substr(i, 2) != "{}") {
      printf_format.append(format[i] == '%' ? 2 : 1, format[i] == '\0' ? ' ' : format[i]);
      continue;
    }
    ++i;
    if (holes++ >= values.size()) continue;
    const Value value = values[widened.size()].value();
    const DType wide = is_float(value.dtype()) ? f32 : value.dtype() == u64 ? u64 : i64;
    printf_format += wide == f32 ? "%g" : wide == u64 ? "%llu" : "%lld";
    widened.push_back(value.to(wide));
  }
  if (holes != values.size() || holes > most_values) {
    detail::trace_error("print has ", holes, " {} and ", values.size(),
                        " values; they must match, and be at most ", most_values);
  }
  detail::emit(detail::Opcode::print, widened, {}, {}, printf_format + '\n');
}

/// Stops the kernel, naming this line and the message, if the condition fails in any thread.
inline void device_assert(const Operand& condition, std::string_view message) {
  detail::emit(detail::Opcode::assertion, {condition.value(boolean)}, {}, {}, std::string(message));
}

}  // namespace lanewise::inline LANEWISE_ABI
