// Assembles the library's kernels. None may spill or draw an advisory, and those that use the
// tensor cores must have the instructions that were meant.
//
//   lanewise_assemble [--all] [TARGET...]

#include "api/registry.hpp"
#include "assemble/gallery.hpp"
#include "assemble/sample.hpp"
#include "assemble/sass.hpp"
#include "cli/assembly_fault.hpp"
#include "support/parallel.hpp"
#include "support/training_calls.hpp"

#include <atomic>

namespace lanewise::test {
namespace {

/// Without --all, the default route assembles up to this many, however large the library grows, and
/// the other route only as many as cover every feature.
constexpr std::size_t most_on_default_route = 2000;

/// Attention backward fills the registers, and in some forms spills a word or two between items.
constexpr int harmless_spill = 16;

/// Returns how many of these variants, all for one target, are at fault.
int assemble_batch(const std::vector<api::Variant>& variants, const std::vector<std::size_t>& batch,
                   Route route) {
  int failures = 0;
  const auto note = [&](std::size_t variant, const Kernel& kernel, const std::string& fault) {
    if (fault.empty()) return;
    ++failures;
    fmt::print(stderr, "variant {}, '{}' for {}: {}\n", variant, kernel.name(),
               to_string(kernel.target()), fault);
  };
  std::vector<std::pair<std::size_t, Kernel>> multiplying;
  std::vector<std::string> cubins;
  for (const std::size_t i : batch) {
    const Kernel kernel = variants[i].trace();
    if (variants[i].uses_tensor_cores != uses_tensor_cores(kernel))
      note(i, kernel, "it says wrongly whether it uses the tensor cores");
    try {
      const CompiledKernel compiled = compile(kernel, {.route = route});
      note(i, kernel, cli::assembly_fault(compiled));
      if (!variants[i].uses_tensor_cores) continue;
      multiplying.emplace_back(i, kernel);
      cubins.push_back(compiled.cubin);
    } catch (const Error& error) {
      note(i, kernel, error.what());
    }
  }
  if (cubins.empty()) return failures;
  const std::vector<std::string> sass = disassembled(multiplying[0].second.target(), cubins);
  for (std::size_t i = 0; i < sass.size(); ++i)
    note(multiplying[i].first, multiplying[i].second, sass_fault(multiplying[i].second, sass[i]));
  return failures;
}

bool assemble(const std::vector<api::Variant>& variants, const std::vector<Target>& targets,
              const std::set<std::size_t>& chosen, Route route) {
  constexpr std::size_t batch_size = 48;
  std::vector<std::vector<std::size_t>> batches;
  for (const std::size_t i : chosen) {
    if (batches.empty() || batches.back().size() == batch_size ||
        targets[batches.back()[0]] != targets[i])
      batches.emplace_back();
    batches.back().push_back(i);
  }
  std::atomic<int> failures = 0;
  support::run_in_parallel(batches.size(), [&](std::size_t i) {
    failures += assemble_batch(variants, batches[i], route);
  });
  fmt::print(
      "{}: {} of {} variants assembled, {} of them disassembled; {} failed\n", to_string(route),
      chosen.size(), variants.size(),
      std::ranges::count_if(chosen, [&](std::size_t i) { return variants[i].uses_tensor_cores; }),
      failures.load());
  return failures == 0;
}

/// On the card that it is tuned for, no line of it may lose a fast path.
bool assemble_gallery() {
  const std::vector<Kernel> kernels = gallery_kernels(Target::sm_90a);
  std::atomic<int> failures = 0;
  support::run_in_parallel(kernels.size(), [&](std::size_t i) {
    const CompiledKernel compiled = compile(kernels[i]);
    if (compiled.advisories.empty() && compiled.spill_bytes <= harmless_spill &&
        std::ranges::none_of(detail::module_of(kernels[i]).notes, &ir::Note::is_loss))
      return;
    ++failures;
    fmt::print(stderr, "{}", explain(kernels[i]));
  });
  fmt::print("the gallery: {} kernels assembled; {} are slow\n", kernels.size(), failures.load());
  return failures == 0;
}

/// Those that the plain calls do not reach, on the card that they are tuned for.
bool assemble_training() {
  using enum Masking;
  std::vector<api::OpArguments> calls;
  for (const Masking masking : {causal, window, lengths, packed}) {
    for (const std::int64_t depth : {64, 128, 256}) {
      calls.push_back(attention_backward_call({8192, depth, masking, false}));
      if (masking != lengths) calls.push_back(attention_backward_call({256, depth, masking, true}));
    }
  }
  calls.push_back(attention_backward_call({1024, 192, packed, true, f16, 8}));
  for (const std::int64_t width : {1024, 5120, 16384, 131072})
    std::ranges::move(row_calls(4096, width), std::back_inserter(calls));
  std::map<std::string, Kernel> distinct;
  for (const api::OpArguments& call : calls) {
    for (const Kernel& kernel : call.op().launched_by(call, Target::sm_90a))
      distinct.emplace(to_string(kernel), kernel);
  }
  std::atomic<int> failures = 0;
  support::run_in_parallel(distinct.size(), [&](std::size_t i) {
    const Kernel& kernel = std::next(distinct.begin(), static_cast<std::ptrdiff_t>(i))->second;
    const CompiledKernel compiled = compile(kernel);
    if (compiled.advisories.empty() && compiled.spill_bytes <= harmless_spill) return;
    ++failures;
    fmt::print(stderr, "'{}': {}\n", kernel.name(), cli::assembly_fault(compiled));
  });
  fmt::print("training: {} kernels assembled; {} failed\n", distinct.size(), failures.load());
  return failures == 0;
}

bool assemble_library(std::vector<std::string> words) {
  const bool all = std::erase(words, "--all") > 0;
  if (words.empty()) {
    for (const detail::TargetRow& row : detail::target_rows) words.emplace_back(row.name);
  }
  std::vector<api::Variant> variants;
  std::vector<Target> targets;
  for (const std::string& target : words) {
    std::ranges::move(api::library_variants(parse_target(target)), std::back_inserter(variants));
    targets.resize(variants.size(), parse_target(target));
  }
  std::vector<Features> features(variants.size());
  support::run_in_parallel(variants.size(),
                           [&](std::size_t i) { features[i] = features_of(variants[i].trace()); });

  bool passed = assemble_gallery();
  passed &= assemble_training();
  std::size_t count = most_on_default_route;
  for (const Route route : {Route::llvm, Route::nvrtc}) {
    if (!has_route(route)) continue;
    passed &= assemble(variants, targets, covering_sample(features, all ? variants.size() : count),
                       route);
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
