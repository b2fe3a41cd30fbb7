#pragma once

// A custom op's arguments are only numbers, text and tensors, so Python's score modifiers reach
// attention by name.

#include "api/parameter.hpp"

#include <lanewise/ops/attention.hpp>

namespace lanewise::inline LANEWISE_ABI::api {

/// It is kept for as long as the process.
LANEWISE_API void name_modifier(const std::string& name, const ScoreModifier& modifier);

void append_modifier(AttentionOptions& options, const Given& name, std::string_view op);
void append_modifier_input(AttentionOptions& options, const Given& tensor, std::string_view op);

/// The rows, and then those of a modifier and its tensors.
template <class Options>
std::vector<Parameter> with_modifier_rows(std::vector<Parameter> rows) {
  const auto add = [&]<auto Append>(std::string_view name, ParameterKind kind) {
    const auto set = [](void* options, const Given& given, std::string_view op) {
      Append(*static_cast<Options*>(options), given, op);
    };
    rows.push_back({.name = name, .kind = kind, .set = set, .is_only_for_python = true});
  };
  add.template operator()<append_modifier>("modifier", ParameterKind::text);
  for (const char* name : {"modifier_0", "modifier_1", "modifier_2", "modifier_3"})
    add.template operator()<append_modifier_input>(name, ParameterKind::input);
  return rows;
}

}  // namespace lanewise::inline LANEWISE_ABI::api
