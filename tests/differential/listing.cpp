#include "differential/functions.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace lanewise::test::differential {
namespace {

constexpr std::array verb_names{"",
                                "to",
                                "sum",
                                "mean",
                                "max",
                                "min",
                                "dot",
                                "checked_map",
                                "map_three",
                                "random",
                                "argmax",
                                "argmin",
                                "cumsum",
                                "running_max",
                                "recurrence",
                                "sort_values",
                                "sort_indices",
                                "transposed",
                                "slice",
                                "reshaped",
                                "concatenate",
                                "sum_rows",
                                "take",
                                "input",
                                "positions",
                                "output",
                                "full",
                                "arange",
                                "unsqueeze",
                                "reduce_by_xor",
                                "through_tile",
                                "item",
                                "look_up",
                                "load",
                                "store",
                                "gather",
                                "scatter",
                                "atomic",
                                "atomic_at",
                                "load_scalar",
                                "store_scalar",
                                "add_scalar",
                                "variable",
                                "read",
                                "assign",
                                "loop",
                                "branch"};
static_assert(verb_names.size() == static_cast<std::size_t>(Verb::branch) + 1);

std::string view_text(const Program& program, Id id) {
  const View& view = program.views[id];
  return fmt::format("{}memory{}+{} {} {}:{}", view.is_common ? "common " : "", view.memory,
                     view.offset, to_string(program.memories[view.memory].type), view.shape,
                     view.strides);
}

std::string index_text(const Index& at) {
  return fmt::format("{}{}", at.constant,
                     at.scalar ? fmt::format("+{}*v{}", at.step, *at.scalar) : "");
}

std::vector<std::string> parts_of(const Program& program, const Statement& s) {
  std::vector<std::string> parts;
  if (s.verb == Verb::input || s.verb == Verb::output ||
      (s.verb >= Verb::look_up && s.verb <= Verb::add_scalar))
    parts.push_back(view_text(program, s.view));
  for (const Index& at : s.origin) parts.push_back("at " + index_text(at));
  if (s.length) parts.push_back("length " + index_text(*s.length));
  if (s.verb == Verb::add || s.verb == Verb::add_at) parts.emplace_back(row_of(s.function).name);
  for (const Input& each : s.inputs)
    parts.push_back(each.id ? fmt::format("v{}", *each.id) : fmt::format("{}", each.number));
  if (s.axis != 0)
    parts.push_back(fmt::format("{}={}", s.verb == Verb::loop ? "stages" : "axis", s.axis));
  if (s.number != 0) parts.push_back(fmt::format("number={}", s.number));
  if (s.start != 0) parts.push_back(fmt::format("start={}", s.start));
  if (s.is_reversed) parts.emplace_back("reversed");
  return parts;
}

void list(const Program& program, const std::vector<Statement>& body, const std::string& indent,
          std::string& text) {
  for (const Statement& s : body) {
    text +=
        fmt::format("{}v{} {}{} = {}({})\n", indent, s.id, to_string(s.type), s.shape,
                    s.verb == Verb::elementwise ? row_of(s.function).name
                                                : verb_names.at(static_cast<std::size_t>(s.verb)),
                    fmt::join(parts_of(program, s), ", "));
    list(program, s.body, indent + "  ", text);
    if (!s.otherwise.empty()) text += indent + "otherwise\n";
    list(program, s.otherwise, indent + "  ", text);
  }
}

}  // namespace

std::string to_string(const Program& program) {
  std::string text;
  if (program.blocks > 1) text += fmt::format("  in {} blocks\n", program.blocks);
  if (program.cluster > 1) text += "  in one cluster\n";
  if (program.threads) text += fmt::format("  in {} threads\n", *program.threads);
  if (program.tuning) text += fmt::format("  with {}\n", to_string(*program.tuning));
  list(program, program.body, "  ", text);
  return text;
}

}  // namespace lanewise::test::differential
