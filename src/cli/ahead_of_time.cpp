// `lanewise export` and `lanewise precompile`: library calls, made on a device that only compiles.

#include "api/placed_call.hpp"
#include "commands.hpp"
#include "support/parallel.hpp"

#include <lanewise/runtime/ahead_of_time.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <random>

namespace lanewise::cli {
namespace {

std::string described(const LaunchArgument& argument, const api::PlacedCall& call) {
  const auto words = [&]<class T>(const T& given) {
    if constexpr (std::is_same_v<T, TensorView>) {
      const std::optional<std::size_t> owner = call.owner_of(given);
      return fmt::format("{}, with shape {} and strides {}",
                         owner ? call.arguments.op().parameters[*owner].name : "workspace",
                         to_string(given.shape()), to_string(given.strides()));
    } else {
      return fmt::format("{}", given);
    }
  };
  return std::visit(words, argument.content());
}

/// Every choice among the listed values of the sizes that the op's kernels are specialised for.
std::vector<api::Sizes> specialisations(const api::Op& op, const PrecompileRequest& request) {
  std::vector<api::Sizes> all(1);
  for (const api::Size& size : op.examples.sizes) {
    if (!size.specialises) continue;
    std::vector<api::Sizes> extended;
    for (const api::Sizes& before : all) {
      for (const std::int64_t value : request.sizes.at(size.name))
        extended.emplace_back(before)[size.name] = value;
    }
    all = std::move(extended);
  }
  return all;
}

std::vector<api::OpArguments> calls_for(const PrecompileRequest& request, Target target) {
  std::vector<api::OpArguments> calls;
  std::vector<std::string_view> takers;
  for (const api::Op* op : api::library_ops()) {
    if (!op->examples.covers_any_size() && std::ranges::count(request.ops, op->name) == 0) continue;
    for (const std::string& name : request.dtypes) {
      const DType dtype = parse_dtype(name);
      if (std::ranges::count(op->examples.types, dtype) == 0) continue;
      if (takers.empty() || takers.back() != op->name) takers.push_back(op->name);
      if (!request.ops.empty() && std::ranges::count(request.ops, op->name) == 0) continue;
      for (const api::Sizes& sizes : specialisations(*op, request)) {
        std::ranges::move(op->examples.to_precompile(*op, target, dtype, sizes),
                          std::back_inserter(calls));
      }
    }
  }
  if (calls.empty()) {
    throw Error(ErrorKind::argument, fmt::format("only {} {} {}", fmt::join(takers, ", "),
                                                 takers.size() == 1 ? "takes" : "take",
                                                 fmt::join(request.dtypes, " or ")));
  }
  return calls;
}

}  // namespace

void export_call(const CallRequest& call, const CompilerRequest& compiler,
                 const std::string& given_name, const std::string& folder) {
  std::optional<api::PlacedCall> placed;
  std::vector<std::pair<Kernel, std::string>> launches;
  PrecompileOptions options;
  options.on_launch = [&](const Kernel& kernel, lanewise::Grid grid,
                          std::span<const LaunchArgument> arguments) {
    std::string text =
        fmt::format("With {} multiprocessors, the library gave it {} by {} by {} blocks, and:",
                    options.multiprocessors, grid.x, grid.y, grid.z);
    for (std::size_t i = 0; i < arguments.size(); ++i)
      text += fmt::format("\n  arg{}: {}", i, described(arguments[i], *placed));
    launches.emplace_back(kernel, text);
  };
  const Device device = Device::precompiler(parse_target(compiler.target), options);
  const api::OpArguments& arguments = placed.emplace(requested_call(call), device).arguments;
  arguments.op().run(arguments, device.stream());
  for (std::size_t i = 0; i < launches.size(); ++i) {
    std::string name = given_name.empty() ? call.op : given_name;
    if (launches.size() > 1) name += fmt::format("_step{}", i + 1);
    export_kernel(launches[i].first, folder, name,
                  {options_for(compiler.route), launches[i].second});
    fmt::print("{}/{}.h, .c and .cubin\n", folder, name);
  }
}

void precompile(const PrecompileRequest& request, const CompilerRequest& compiler,
                const std::string& folder) {
  const Target target = parse_target(compiler.target);
  std::vector<api::OpArguments> calls = calls_for(request, target);
  // Neighbours often need the same kernel, and one would wait for the other.
  std::ranges::shuffle(calls, std::minstd_rand(static_cast<unsigned>(calls.size())));
  const Device device =
      Device::precompiler(target, {.folder = folder, .compile = options_for(compiler.route)});
  support::run_in_parallel(calls.size(), [&](std::size_t i) {
    calls[i].op().run(api::PlacedCall(calls[i], device).arguments, device.stream());
  });
  fmt::print("Precompiled for {}. Set LANEWISE_PRECOMPILED_DIR={} where it runs.\n",
             compiler.target, folder);
}

}  // namespace lanewise::cli
