// Runs random programs of the block and tensor levels against a plain interpreter.

#include "differential/trial.hpp"
#include "support/parallel.hpp"

#include <fmt/format.h>
#include <CLI/CLI.hpp>

#include <map>
#include <mutex>

namespace lanewise::test::differential {
namespace {

struct Request {
  std::size_t blocks = 20000;
  std::size_t tensors = 5000;
  std::uint64_t first = 0;
  std::vector<std::string> on{"sm_90a", "sm_100a", "sm_80", "sm_120", "sm_103a"};
  bool assembles = false;
  bool verbose = false;
};

Device device_named(const std::string& name, std::uint64_t seed) {
  if (name == "gpu") return Device::gpu();
  if (name == "gpu_nvrtc") return Device::gpu(0, {.route = Route::nvrtc});
  return Device::simulator(parse_target(name), {.seed = seed});
}

class Campaign {
 public:
  Campaign(const Request& request, Level level) : request_(request), level_(level) {}

  bool run(std::size_t count) {
    support::run_in_parallel(count, [&](std::size_t i) { try_seed(request_.first + i); });
    const std::size_t refused = counts_[Verdict::Kind::refused];
    const std::size_t failed = counts_[Verdict::Kind::failed];
    fmt::print("{} {} programs: {} failed, {} refused; {} elements written, {} of them unbounded\n",
               count, level_ == Level::block ? "block" : "tensor", failed, refused, changed_,
               unbounded_);
    return failed == 0 && 100 * refused <= 3 * count;
  }

 private:
  void try_seed(std::uint64_t seed) {
    const std::string& name = request_.on[seed % request_.on.size()];
    const Device device = device_named(name, seed);
    Program program{level_};
    Verdict verdict{Verdict::Kind::undefined};
    // The generators cannot foresee everything, such as a branch on an inexact value.
    for (std::uint64_t attempt = 0; verdict.kind == Verdict::Kind::undefined; ++attempt) {
      program = (level_ == Level::block ? random_block_program
                                        : random_tensor_program)(seed + (attempt << 32));
      if (request_.verbose)
        fmt::print(stderr, "seed {} on {}:\n{}", seed, name, to_string(program));
      verdict = tried(program, device, request_.assembles);
    }
    if (verdict.kind == Verdict::Kind::failed) {
      program = shrunk(program, [&](const Program& smaller) {
        Verdict again = tried(smaller, device, request_.assembles);
        if (again.kind != Verdict::Kind::failed) return false;
        verdict = std::move(again);
        return true;
      });
      fmt::print("FAILED, seed {} on {}: {}\n{}", seed, name, verdict.reason, to_string(program));
    }
    if (verdict.kind == Verdict::Kind::refused)
      fmt::print("refused, seed {} on {}: {}\n", seed, name, verdict.reason);
    std::fflush(stdout);
    const std::scoped_lock lock(mutex_);
    ++counts_[verdict.kind];
    changed_ += verdict.changed;
    unbounded_ += verdict.unbounded;
  }

  const Request& request_;
  Level level_;
  std::mutex mutex_;
  std::map<Verdict::Kind, std::size_t> counts_;
  std::int64_t changed_ = 0;
  std::int64_t unbounded_ = 0;
};

}  // namespace
}  // namespace lanewise::test::differential

int main(int argc, char** argv) try {
  using namespace lanewise::test::differential;
  Request request;
  CLI::App app("Runs random programs against a plain interpreter, and shrinks any that fails.");
  app.option_defaults()->always_capture_default();
  app.add_option("--block", request.blocks, "How many programs of the block level");
  app.add_option("--tensor", request.tensors, "And of the tensor level");
  app.add_option("--first", request.first, "The first seed");
  app.add_option("--on", request.on,
                 "Simulated targets, gpu or gpu_nvrtc, which seeds take in turn")
      ->delimiter(',');
  app.add_flag("--assemble", request.assembles, "Also compiles what is simulated");
  app.add_flag("--verbose", request.verbose, "Lists each program before it runs");
  CLI11_PARSE(app, argc, argv);
  const bool blocks_pass = Campaign(request, Level::block).run(request.blocks);
  return Campaign(request, Level::tensor).run(request.tensors) && blocks_pass ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
