#include "api/named_modifiers.hpp"

#include "support/checks.hpp"

#include <map>
#include <mutex>

namespace lanewise::inline LANEWISE_ABI::api {
namespace {

struct NamedModifiers {
  static NamedModifiers& all() {
    static NamedModifiers kept;
    return kept;
  }

  std::mutex mutex;
  std::map<std::string, ScoreModifier> by_name;
};

}  // namespace

void name_modifier(const std::string& name, const ScoreModifier& modifier) {
  const std::scoped_lock lock(NamedModifiers::all().mutex);
  NamedModifiers::all().by_name.emplace(name, modifier);
}

void append_modifier(AttentionOptions& options, const Given& name, std::string_view op) {
  NamedModifiers& all = NamedModifiers::all();
  const std::scoped_lock lock(all.mutex);
  const auto found = all.by_name.find(std::get<std::string>(name));
  if (found == all.by_name.end())
    support::Checks(op).refuse("this process has not traced the modifier '{}'",
                               std::get<std::string>(name));
  options.modifiers.push_back(found->second);
}

void append_modifier_input(AttentionOptions& options, const Given& tensor, std::string_view op) {
  if (options.modifiers.empty()) support::Checks(op).refuse("there is an input but no modifier");
  std::vector<LaunchArgument> inputs = options.modifiers.back().inputs();
  inputs.emplace_back(std::get<TensorView>(tensor));
  options.modifiers.back() = options.modifiers.back().with(std::move(inputs));
}

}  // namespace lanewise::inline LANEWISE_ABI::api
