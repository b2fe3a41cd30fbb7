#include "api/registry.hpp"

#include "support/staging.hpp"

#include <lanewise/ops/catalog.hpp>

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI {
namespace api {
namespace {

const Registration* last_registration = nullptr;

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

std::vector<Variant> library_variants(Target target) {
  std::vector<Variant> all;
  for (const Op* op : library_ops())
    std::ranges::move(op->examples.variants(target), std::back_inserter(all));
  for (const auto& trace : support::staging_variants(target)) all.push_back({trace});
  return all;
}

}  // namespace api

std::vector<std::function<Kernel()>> catalog::variants(Target target) {
  std::vector<std::function<Kernel()>> tracers;
  for (api::Variant& variant : api::library_variants(target))
    tracers.push_back(std::move(variant.trace));
  return tracers;
}

}  // namespace lanewise::inline LANEWISE_ABI
