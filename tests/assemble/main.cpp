// Assembles the library's kernels. None may spill or draw an advisory, and those that use the
// tensor cores must have the instructions that were meant.
//
//   lanewise_assemble [--all] [TARGET...]

#include "api/registry.hpp"
#include "assemble/sample.hpp"
#include "assemble/sass.hpp"
#include "cli/assembly_fault.hpp"
#include "cli/parallel.hpp"

#include <atomic>

namespace lanewise::test {
namespace {

/// Without --all, the default route assembles up to this many, however large the library grows, and
/// the other route only as many as cover every feature.
constexpr std::size_t most_on_default_route = 2000;

std::string fault_in(const api::Variant& variant, const Kernel& kernel, Route route) try {
  if (variant.uses_tensor_cores != uses_tensor_cores(kernel))
    return variant.uses_tensor_cores ? "it does not use the tensor cores"
                                     : "it uses the tensor cores, but does not say so";
  const CompiledKernel compiled = compile(kernel, {.route = route});
  const std::string fault = cli::assembly_fault(compiled);
  return fault.empty() && variant.uses_tensor_cores ? sass_fault(kernel, compiled) : fault;
} catch (const Error& error) {
  return error.what();
}

bool assemble(const std::vector<api::Variant>& variants, const std::set<std::size_t>& sample,
              Route route) {
  const std::vector<std::size_t> chosen(sample.begin(), sample.end());
  std::atomic<int> failures = 0;
  cli::run_in_parallel(chosen.size(), [&](std::size_t i) {
    const api::Variant& variant = variants[chosen[i]];
    const Kernel kernel = variant.trace();
    const std::string fault = fault_in(variant, kernel, route);
    if (fault.empty()) return;
    ++failures;
    fmt::print(stderr, "variant {}, '{}' for {}: {}\n", chosen[i], kernel.name(),
               to_string(kernel.target()), fault);
  });
  fmt::print(
      "{}: {} of {} variants assembled, {} of them disassembled; {} failed\n", to_string(route),
      chosen.size(), variants.size(),
      std::ranges::count_if(chosen, [&](std::size_t i) { return variants[i].uses_tensor_cores; }),
      failures.load());
  return failures == 0;
}

bool assemble_library(std::vector<std::string> words) {
  const bool all = std::erase(words, "--all") > 0;
  if (words.empty()) {
    for (const detail::TargetRow& row : detail::target_rows) words.emplace_back(row.name);
  }
  std::vector<api::Variant> variants;
  for (const std::string& target : words)
    std::ranges::move(api::library_variants(parse_target(target)), std::back_inserter(variants));
  std::vector<Features> features(variants.size());
  cli::run_in_parallel(variants.size(),
                       [&](std::size_t i) { features[i] = features_of(variants[i].trace()); });

  bool passed = true;
  std::size_t count = most_on_default_route;
  for (const Route route : {Route::llvm, Route::nvrtc}) {
    if (!has_route(route)) continue;
    passed &= assemble(variants, covering_sample(features, all ? variants.size() : count), route);
    count = 0;
  }
  return passed;
}

}  // namespace
}  // namespace lanewise::test

int main(int argc, char** argv) try {
  return lanewise::test::assemble_library({argv + 1, argv + argc}) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
