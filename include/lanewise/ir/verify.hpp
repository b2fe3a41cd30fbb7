#pragma once

// Checks a module against the op table, and the rules that need the whole kernel in view.

#include <lanewise/error.hpp>
#include <lanewise/ir/module.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::detail::ir {

/// Matches an op's operands and results against the type rule in its row.
class TypeRule {
 public:
  static bool holds(const Module& module, const Op& op) {
    const std::string_view rule = row(op.opcode).types;
    const std::size_t arrow = rule.find("->");
    TypeRule matcher(module);
    return matcher.match(rule.substr(0, arrow), op.operands) &&
           matcher.match(rule.substr(std::min(rule.size(), arrow + 3)), op.results);
  }

 private:
  explicit TypeRule(const Module& module) : module_(&module) {}

  bool match(std::string_view words, const std::vector<ValueId>& values) {
    std::size_t next = 0;
    while (!words.empty()) {
      std::string_view word = take_word(words);
      const bool repeats = word.ends_with('*');
      if (repeats) word.remove_suffix(1);
      for (const std::size_t end = repeats ? values.size() : next + 1; next < end; ++next) {
        if (next >= values.size() || !match_one(word, values[next])) return false;
      }
    }
    return next == values.size();
  }

  bool match_one(std::string_view word, ValueId value) {
    if (word.starts_with('&') != module_->is_variable(value)) return false;
    if (word.starts_with('&')) word.remove_prefix(1);
    const DType type = module_->type(value);
    if (word == "any") return true;
    if (word == "address") return type == u32 || type == u64;
    if (word.size() > 1) return word == to_string(type);
    if (shared_.value_or(type) != type) return false;
    shared_ = type;
    return word == "T" || is_integer(type) || (word == "N" && type == f32) ||
           (word == "L" && type == boolean);
  }

  const Module* module_;
  std::optional<DType> shared_;
};

class Verifier {
 public:
  static void run(const Module& module) {
    Verifier verifier(module);
    verifier.check_region(module.body, nullptr, nullptr);
    InFlight none(module.values.size());
    check_accumulators(module.body, none);
  }

 private:
  /// The last wgmma to use a variable, until a wait that names the variable has covered it.
  struct Use {
    const Op* product = nullptr;
    int commits_since = 0;
    bool complete = false;
  };
  using InFlight = std::vector<Use>;

  explicit Verifier(const Module& module)
      : module_(&module), definitions_(module.values.size(), nullptr) {}

  template <class... Pieces>
  [[noreturn]] static void reject(ErrorKind kind, const Op& op, const Pieces&... pieces) {
    fail(kind, op.location, ": ", pieces...);
  }

  void check_region(const Region& region, const Op* parent, const Op* single_thread) {
    for (const Op& op : region) {
      check_form(op, parent);
      check_rules(op, single_thread);
      for (const Region& nested : op.regions) {
        const bool narrows = op.opcode == Opcode::branch && &nested == op.regions.data() &&
                             selects_one_thread(op.operands[0]);
        check_region(nested, &op, narrows ? &op : single_thread);
      }
      for (const ValueId result : op.results) definitions_[result] = &op;
    }
    for (const Op& op : region) {
      for (const ValueId result : op.results) definitions_[result] = nullptr;
    }
  }

  /// The language cannot produce these faults, so they are internal errors.
  void check_form(const Op& op, const Op* parent) const {
    const OpRow& info = row(op.opcode);
    const auto malformed = [&](std::string_view problem) {
      reject(ErrorKind::internal, op, "malformed '", info.name, "': ", problem);
    };
    for (const ValueId operand : op.operands) {
      if (operand >= definitions_.size() ||
          (!module_->is_constant(operand) && definitions_[operand] == nullptr)) {
        malformed("an operand is not defined here");
      }
    }
    if (!TypeRule::holds(*module_, op)) malformed(text("its types must be ", info.types));
    std::size_t attributes = 0;
    for (std::string_view names = info.attributes; !names.empty(); take_word(names)) ++attributes;
    if (op.attributes.size() != attributes) malformed("wrong number of attributes");
    const std::size_t regions = op.opcode == Opcode::branch ? 2 : op.opcode == Opcode::loop ? 1 : 0;
    if (op.regions.size() != regions) malformed("wrong number of regions");
    if (op.opcode == Opcode::exit_unless && (parent == nullptr || parent->opcode != Opcode::loop)) {
      malformed("it must be directly inside a loop");
    }
  }

  void check_rules(const Op& op, const Op* single_thread) const {
    const OpRow& info = row(op.opcode);
    if (!supports(module_->target, info.targets)) {
      const std::array needs{"", "sm_90a or later", "sm_90a", "sm_100a or sm_103a",
                             "sm_90a, sm_100a or sm_103a"};
      reject(ErrorKind::trace, op, "'", info.name, "' does not exist on ", module_->target,
             "; it needs ", needs.at(static_cast<std::size_t>(info.targets)));
    }
    if (info.group != Group::thread && single_thread != nullptr) {
      const std::array groups{"thread", "warp", "warpgroup", "block", "cluster"};
      reject(ErrorKind::trace, op, "'", info.name, "' needs every thread of its ",
             groups.at(static_cast<std::size_t>(info.group)), ", but the branch at ",
             single_thread->location, " lets in only one; move it out of that branch");
    }
  }

  [[nodiscard]] bool is_thread_or_lane(ValueId value) const {
    const Op* op = definitions_[value];
    if (op == nullptr) return false;
    if (op->opcode == Opcode::special) return op->attribute<Special>(0) == Special::thread;
    const bool by_constant = op->operands.size() == 2 && module_->is_constant(op->operands[1]);
    const bool keeps_lanes_apart =
        by_constant &&
        (op->opcode == Opcode::sub ||
         (op->opcode == Opcode::bit_and && module_->values[op->operands[1]].bits % 32 == 31));
    return keeps_lanes_apart && is_thread_or_lane(op->operands[0]);
  }

  [[nodiscard]] bool selects_one_thread(ValueId condition) const {
    const Op* op = definitions_[condition];
    if (op == nullptr || module_->threads == 1) return false;
    if (op->opcode == Opcode::elect) return true;
    if (op->opcode == Opcode::bit_and) {
      return selects_one_thread(op->operands[0]) || selects_one_thread(op->operands[1]);
    }
    const auto pins = [&](ValueId index, ValueId to) {
      return is_thread_or_lane(index) && module_->is_constant(to);
    };
    return op->opcode == Opcode::eq &&
           (pins(op->operands[0], op->operands[1]) || pins(op->operands[1], op->operands[0]));
  }

  /// A loop is walked twice, so that its top sees what its bottom left in flight. `in_flight` ends
  /// as the state at the region's exit.
  static void check_accumulators(const Region& region, InFlight& in_flight,
                                 InFlight* at_exit = nullptr) {
    for (const Op& op : region) {
      if (op.opcode == Opcode::loop) {
        InFlight leaving(in_flight.size());
        check_accumulators(op.regions[0], in_flight, &leaving);
        check_accumulators(op.regions[0], in_flight, &leaving);
        in_flight = leaving;
      } else if (op.opcode == Opcode::branch) {
        InFlight otherwise = in_flight;
        check_accumulators(op.regions[0], in_flight);
        check_accumulators(op.regions[1], otherwise);
        merge(in_flight, otherwise);
      } else if (op.opcode == Opcode::exit_unless && at_exit != nullptr) {
        merge(*at_exit, in_flight);
      } else {
        track_accumulators(op, in_flight);
      }
    }
  }

  static void merge(InFlight& into, const InFlight& other) {
    for (std::size_t i = 0; i < into.size(); ++i) {
      if (other[i].product == nullptr) continue;
      if (into[i].product == nullptr) into[i] = other[i];
      into[i].commits_since = std::min(into[i].commits_since, other[i].commits_since);
      into[i].complete = into[i].complete && other[i].complete;
    }
  }

  static void track_accumulators(const Op& op, InFlight& in_flight) {
    switch (op.opcode) {
      case Opcode::wgmma_shared:
      case Opcode::wgmma_registers:
        // Marking the operands that are not variables is harmless: nothing reads or writes those.
        for (const ValueId operand : op.operands) in_flight[operand] = {.product = &op};
        break;
      case Opcode::wgmma_commit:
        for (Use& use : in_flight) ++use.commits_since;
        break;
      case Opcode::wgmma_wait:
        for (Use& use : in_flight)
          use.complete = use.complete || use.commits_since > op.attribute(0);
        for (const ValueId variable : op.operands) {
          if (in_flight[variable].complete) in_flight[variable] = {};
        }
        break;
      case Opcode::variable:
        if (const Use use = std::exchange(in_flight[op.results[0]], {});
            use.product != nullptr && !use.complete) {
          reject(ErrorKind::trace, op,
                 "the next pass of this loop reuses the registers of the warpgroup::mma at ",
                 use.product->location, " while it may be in flight; wait for it first");
        }
        break;
      case Opcode::read:
      case Opcode::write:
        if (const Op* product = in_flight[op.operands[0]].product) {
          reject(ErrorKind::trace, op, "this accumulator is ",
                 op.opcode == Opcode::read ? "read" : "written", " while the warpgroup::mma at ",
                 product->location,
                 " may be in flight; call its wait() first, with few enough products pending");
        }
        break;
      default:
        break;
    }
  }

  const Module* module_;
  std::vector<const Op*> definitions_;
};

}  // namespace lanewise::inline LANEWISE_ABI::detail::ir
