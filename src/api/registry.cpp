#include "api/registry.hpp"

#include "support/staging.hpp"

#include <lanewise/ops/catalog.hpp>

#include <algorithm>
#include <set>

namespace lanewise::inline LANEWISE_ABI {
namespace api {
namespace {

const Registration* last_registration = nullptr;

bool uses_tensor_cores(const Kernel& kernel) {
  using detail::ir::Family;
  bool found = false;
  detail::ir::for_each_op(detail::module_of(kernel).body, [&](const detail::ir::Op& op) {
    const Family family = detail::ir::row(op.opcode).family;
    found = found || op.opcode == detail::ir::Opcode::mma_sync || family == Family::wgmma ||
            family == Family::tcgen05;
  });
  return found;
}

std::vector<OpArguments> calls_to_record(const Op& op, Target target) {
  Sizes sizes;
  for (const Size& size : op.examples.sizes) sizes[size.name] = size.fallback;
  std::vector<OpArguments> calls;
  if (op.examples.variants == nullptr)
    calls = op.examples.to_precompile(op, target, op.examples.types[0], sizes);
  if (op.examples.further_calls != nullptr)
    std::ranges::move(op.examples.further_calls(op), std::back_inserter(calls));
  return calls;
}

std::vector<Variant> recorded_variants(const Op& op, Target target) {
  std::vector<Variant> variants;
  std::set<std::string> seen;
  for (const OpArguments& call : calls_to_record(op, target)) {
    for (const Kernel& kernel : op.launched_by(call, target)) {
      if (seen.insert(to_string(kernel)).second)
        variants.push_back({[kernel] { return kernel; }, uses_tensor_cores(kernel)});
    }
  }
  return variants;
}

}  // namespace

Registration::Registration(const Op& (*define)()) noexcept
    : define_(define), previous_(std::exchange(last_registration, this)) {}

const std::vector<const Op*>& library_ops() {
  static const std::vector<const Op*> ops = [] {
    std::vector<const Op*> all;
    for (const Registration* each = last_registration; each != nullptr; each = each->previous_)
      all.push_back(&each->op());
    std::ranges::sort(all, {}, [](const Op* op) { return op->name; });
    return all;
  }();
  return ops;
}

const Op& library_op(std::string_view name) {
  for (const Op* op : library_ops()) {
    if (op->name == name) return *op;
  }
  detail::fail(ErrorKind::argument, "the library has no op '", name, '\'');
}

std::vector<Variant> library_variants(Target target, bool with_upper_levels) {
  std::vector<Variant> all;
  for (const Op* op : library_ops()) {
    if (op->examples.variants != nullptr)
      std::ranges::move(op->examples.variants(target), std::back_inserter(all));
    if (with_upper_levels)
      std::ranges::move(recorded_variants(*op, target), std::back_inserter(all));
  }
  for (const auto& trace : support::staging_variants(target)) all.push_back({trace});
  return all;
}

}  // namespace api

std::vector<std::function<Kernel()>> catalog::variants(Target target) {
  std::vector<std::function<Kernel()>> tracers;
  for (api::Variant& variant : api::library_variants(target, false))
    tracers.push_back(std::move(variant.trace));
  return tracers;
}

}  // namespace lanewise::inline LANEWISE_ABI
