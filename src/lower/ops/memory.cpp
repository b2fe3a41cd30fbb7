#include "lower/spelling.hpp"

#include <fmt/format.h>

namespace lanewise::inline LANEWISE_ABI::detail::lower {
namespace {

/// Such as "global.v4.b32".
std::string access(const Registers& r) {
  return fmt::format("{}{}.b{}", r.attribute(0), vector_suffix(r.operand_count() - 2),
                     bit_width(r.in_type(2)));
}

Spelled load(const Registers& r) {
  std::string out;
  for (std::size_t i = 0; !r.guard(1).empty() && i < r.op().results.size(); ++i) {
    out +=
        fmt::format("mov.b{} {}, {}; ", bit_width(carrier(r.out_type(i))), r.out(i), r.in(2 + i));
  }
  return out + fmt::format("{}ld.{} {}, [{}];", r.guard(1), access(r), r.outs(), r.in(0));
}

/// Memory has no narrower atomic than a word's, which leaves the other bytes as they are.
Spelled store_nibble(const Registers& r) {
  const int bits = bit_width(r.in_type(0));
  return fmt::format(
      ".reg .b{0} word; .reg .b32 shift, mask, own; and.b{0} word, {1}, -4; cvt.u32.u{0} shift, "
      "{1}; "
      "and.b32 shift, shift, 3; selp.b32 mask, 4, 0, {2}; mad.lo.u32 shift, shift, 8, mask; "
      "shl.b32 mask, 15, shift; not.b32 mask, mask; cvt.u32.u16 own, {3}; shl.b32 own, own, shift; "
      "{4}red.{5}.and.b32 [word], mask; {4}red.{5}.or.b32 [word], own;",
      bits, r.in(0), r.in(2), r.in(3), r.guard(1), r.attribute(0));
}

Spelled atomic(const Registers& r) {
  using enum ir::AtomicOperation;
  const auto operation = r.op().attribute<ir::AtomicOperation>(1);
  const DType type = operation == store ? r.in_type(1) : r.out_type(0);
  const std::string qualifiers =
      fmt::format("{}.{}.{}", r.attribute(2), r.attribute(3), r.attribute(0));
  std::string suffix = fmt::format("b{}", bit_width(type));
  if (operation == load)
    return fmt::format("ld.{}.{} {}, [{}];", qualifiers, suffix, r.out(0), r.in(0));
  if (operation == store)
    return fmt::format("st.{}.{} [{}], {};", qualifiers, suffix, r.in(0), r.in(1));
  if (operation == min || operation == max) suffix = ptx_type(type);
  if (operation == add) suffix = ptx_type(type == i64 ? u64 : type);
  return fmt::format("atom.{}.{}.{} {}, [{}], {}{};", qualifiers, r.attribute(1), suffix, r.out(0),
                     r.in(0), r.in(1), operation == compare_exchange ? ", " + r.in(2) : "");
}

Spelled reduce(const Registers& r) {
  const DType type = r.in_type(2);
  const std::size_t count = r.operand_count() - 2;
  const bool adds = r.op().attribute<ir::AtomicOperation>(1) == ir::AtomicOperation::add;
  return fmt::format("{}red.{}.{}.{}.{}{}{}.{} [{}], {};", r.guard(1), r.attribute(2),
                     r.attribute(3), r.attribute(0), r.attribute(1), is_half(type) ? ".noftz" : "",
                     vector_suffix(count), ptx_type(adds && type == i64 ? u64 : type), r.in(0),
                     count == 1 ? r.in(2) : r.ins(2));
}

Spelled copy_async(const Registers& r) {
  // Only a 16-byte copy can bypass the L1 cache.
  const std::int64_t bytes = r.op().attribute(0);
  const bool counts = r.in_type(2) != boolean;
  return fmt::format("{}cp.async.{}.shared.global [{}], [{}], {}, {};",
                     counts ? "" : fmt::format(".reg .pred skips; not.pred skips, {}; ", r.in(2)),
                     bytes == 16 ? "cg" : "ca", r.in(0), r.in(1), bytes,
                     counts ? r.in(2) : "skips");
}

}  // namespace

void spell_memory(SpellingTable& table) {
  table[Opcode::load] = load;
  table[Opcode::store] = [](const Registers& r) -> Spelled {
    return fmt::format("{}st.{} [{}], {};", r.guard(1), access(r), r.in(0), r.ins(2));
  };
  table[Opcode::store_nibble] = store_nibble;
  table[Opcode::atomic] = atomic;
  table[Opcode::reduce] = reduce;
  table[Opcode::map_address] = [](const Registers& r) -> Spelled {
    return fmt::format("mapa.shared::cluster.u32 {}, {}, {};", r.out(0), r.in(0), r.in(1));
  };
  table[Opcode::fence] = [](const Registers& r) -> Spelled {
    return fmt::format("fence.acq_rel.{};", r.attribute(0));
  };
  table[Opcode::copy_async] = copy_async;
  table[Opcode::copy_commit] = [](const Registers&) -> Spelled { return "cp.async.commit_group;"; };
  table[Opcode::copy_wait] = [](const Registers& r) -> Spelled {
    return fmt::format("cp.async.wait_group {};", r.attribute(0));
  };
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
