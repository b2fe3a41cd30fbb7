#include "differential/program.hpp"

#include <algorithm>
#include <map>

namespace lanewise::test::differential {
namespace {

using Body = std::vector<Statement>;

/// A change to the statement with one id.
enum class Cut : std::uint8_t { remove, bypass, make_constant, unwrap };

class Cutter {
 public:
  Cutter(Level level, Id target, Cut cut) : level_(level), target_(target), cut_(cut) {}

  /// What needed a statement that has gone goes too.
  Body operator()(const Body& body) {
    Body kept;
    for (Statement s : body) {
      if (!rebind(s) || (s.id == target_ && !cut(s, kept))) continue;
      defined_.emplace(s.id, Defined{s.id, s.type, s.shape, s.verb});
      s.body = (*this)(s.body);
      s.otherwise = (*this)(s.otherwise);
      kept.push_back(std::move(s));
    }
    return kept;
  }

  bool changed = false;

 private:
  struct Defined {
    Id id;
    DType type;
    Shape shape;
    Verb verb;
  };

  bool rebind(Statement& s) const {
    for (Index& index : s.origin) {
      if (index.scalar && !defined_.contains(*index.scalar)) index.scalar.reset();
    }
    if (s.length && s.length->scalar && !defined_.contains(*s.length->scalar))
      s.length->scalar.reset();
    for (Input& input : s.inputs) {
      if (input.id && !defined_.contains(*input.id)) return false;
      if (input.id) input.id = defined_.at(*input.id).id;
    }
    return true;
  }

  /// Returns whether the statement stays.
  bool cut(Statement& s, Body& kept) {
    const bool is_value = s.verb <= Verb::unsqueeze || s.verb == Verb::load ||
                          s.verb == Verb::gather || s.verb == Verb::read;
    if (cut_ == Cut::unwrap && !s.body.empty())
      std::ranges::move((*this)(s.body), std::back_inserter(kept));
    if (cut_ == Cut::remove || (cut_ == Cut::unwrap && !s.body.empty())) return !(changed = true);
    if (cut_ == Cut::make_constant && is_value && level_ == Level::block && s.verb != Verb::full) {
      s = {.verb = Verb::full, .type = s.type, .shape = s.shape, .number = 1, .id = s.id};
      changed = true;
    }
    for (const Input& input : s.inputs) {
      if (cut_ != Cut::bypass || !is_value || !input.id) continue;
      const Defined source = defined_.at(*input.id);
      if (source.type != s.type || source.shape != s.shape || source.verb == Verb::variable)
        continue;
      defined_.emplace(s.id, source);
      return !(changed = true);
    }
    return true;
  }

  Level level_;
  Id target_;
  Cut cut_;
  std::map<Id, Defined> defined_;
};

Id last_id(const Body& body) {
  Id last = 0;
  for (const Statement& s : body)
    last = std::max({last, s.id, last_id(s.body), last_id(s.otherwise)});
  return last;
}

}  // namespace

Program shrunk(Program program, const std::function<bool(const Program&)>& fails) {
  for (bool smaller = true; std::exchange(smaller, false);) {
    for (const Cut cut : {Cut::remove, Cut::unwrap, Cut::bypass, Cut::make_constant}) {
      for (Id id = last_id(program.body) + 1; id-- > 0;) {
        Cutter cutter(program.level, id, cut);
        Body before = std::exchange(program.body, cutter(program.body));
        if (cutter.changed && fails(program)) {
          smaller = true;
        } else {
          program.body = std::move(before);
        }
      }
    }
  }
  return program;
}

}  // namespace lanewise::test::differential
