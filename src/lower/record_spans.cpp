#include "lower/record_spans.hpp"

#include <lanewise/error.hpp>

#include <algorithm>
#include <utility>

namespace lanewise::inline LANEWISE_ABI::detail::lower {
namespace {

using ir::Opcode;
using ir::ValueId;

class SpanRecording {
 public:
  SpanRecording(ir::Module& module, int blocks, int capacity)
      : module_(module), capacity_(capacity) {
    using ir::Special;
    const auto argument = static_cast<int>(module.arguments.size());
    module.arguments.push_back({.name = "profile",
                                .type = u32,
                                .is_tensor = true,
                                .extents = {ir::Argument::any_extent},
                                .contiguous_axis = 0,
                                .vector = 4});
    module.parameters.push_back({ir::Parameter::Kind::address, u64, argument});
    const ValueId records = add(Opcode::parameter, u64, {}, {module.parameters.size() - 1});
    const auto special = [&](Special which) {
      return add(Opcode::convert, u64, {add(Opcode::special, i32, {}, {which})});
    };
    const auto scaled_sum = [&](ValueId a, ValueId scale, ValueId b) {
      return add(Opcode::add, u64, {add(Opcode::mul, u64, {a, scale}), b});
    };
    const ValueId plane =
        scaled_sum(special(Special::block_z), special(Special::grid_y), special(Special::block_y));
    const ValueId block = scaled_sum(plane, special(Special::grid_x), special(Special::block_x));
    const ValueId thread = special(Special::thread);
    const ValueId warp = scaled_sum(block, constant(u64, (module.threads + 31) / 32),
                                    add(Opcode::shr, u64, {thread, constant(u64, 5)}));
    row_ = scaled_sum(warp, constant(u64, (capacity + 1) * record_bytes), records);
    const ValueId lane = add(Opcode::bit_and, u64, {thread, constant(u64, 31)});
    records_ = add(Opcode::bit_and, boolean,
                   {add(Opcode::lt, boolean, {block, constant(u64, blocks)}),
                    add(Opcode::eq, boolean, {lane, constant(u64, 0)})});
    count_ = module.add_value(u32, ir::ValueKind::variable);
    out_.push_back(
        {.opcode = Opcode::variable, .operands = {constant(u32, 0)}, .results = {count_}});
  }

  std::vector<std::string> run() {
    rewrite(module_.body);
    return names_;
  }

 private:
  static constexpr std::int64_t record_bytes = sizeof(SpanRecord);

  struct OpenSpan {
    std::string name;
    ValueId number;
    ValueId begin;
  };

  ValueId constant(DType type, std::int64_t value) {
    return module_.add_value(type, ir::ValueKind::constant, static_cast<ir::Bits>(value));
  }

  ValueId add(Opcode opcode, DType type, std::vector<ValueId> operands,
              std::vector<ir::Attribute> attributes = {}) {
    const ValueId result = module_.add_value(type);
    out_.push_back({.opcode = opcode,
                    .operands = std::move(operands),
                    .results = {result},
                    .attributes = std::move(attributes)});
    return result;
  }

  void store(std::vector<ValueId> operands) {
    out_.push_back({.opcode = Opcode::store,
                    .operands = std::move(operands),
                    .attributes = {ir::Space::global},
                    .text = "profile"});
  }

  OpenSpan begin(const std::string& name) {
    const ValueId number =
        add(Opcode::add, u32, {add(Opcode::read, u32, {count_}), constant(u32, 1)});
    out_.push_back({.opcode = Opcode::write, .operands = {count_, number}});
    return {name, number, add(Opcode::clock, u32, {})};
  }

  void end(const OpenSpan& span) {
    const ValueId now = add(Opcode::clock, u32, {});
    if (std::ranges::find(names_, span.name) == names_.end()) names_.push_back(span.name);
    const ValueId name = constant(u32, std::ranges::find(names_, span.name) - names_.begin() + 1);
    const ValueId offset = add(
        Opcode::mul, u64, {add(Opcode::convert, u64, {span.number}), constant(u64, record_bytes)});
    const ValueId fits = add(Opcode::le, boolean, {span.number, constant(u32, capacity_)});
    store({add(Opcode::add, u64, {row_, offset}), add(Opcode::bit_and, boolean, {records_, fits}),
           name, span.begin, now, now});
    store({row_, records_, add(Opcode::read, u32, {count_})});
  }

  /// Whatever is in `out_` comes first.
  void rewrite(ir::Region& region) {
    std::vector<OpenSpan> open;
    for (ir::Op& op : region) {
      ir::Region so_far = std::exchange(out_, {});
      for (ir::Region& nested : op.regions) rewrite(nested);
      out_ = std::move(so_far);
      if (op.opcode != Opcode::span_mark) {
        out_.push_back(std::move(op));
      } else if (!op.attribute<bool>(0)) {
        open.push_back(begin(op.text));
      } else {
        const auto span = std::find_if(open.rbegin(), open.rend(),
                                       [&](const OpenSpan& s) { return s.name == op.text; });
        if (span == open.rend()) {
          fail(ErrorKind::trace, op.location, ": span '", op.text,
               "' must end in the same traced loop or branch in which it began");
        }
        end(*span);
        open.erase(std::next(span).base());
      }
    }
    region = std::exchange(out_, {});
  }

  ir::Module& module_;
  int capacity_;
  ir::Region out_;
  ValueId row_ = 0;
  /// Whether this thread is the one that records its warp.
  ValueId records_ = 0;
  ValueId count_ = 0;
  std::vector<std::string> names_;
};

}  // namespace

std::vector<std::string> record_spans(ir::Module& module, int blocks, int capacity) {
  return SpanRecording(module, blocks, capacity).run();
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
