#include "commands.hpp"

#include "api/placed_call.hpp"
#include "assembly_fault.hpp"
#include "layout_expression.hpp"
#include "layout_picture.hpp"
#include "support/parallel.hpp"

#include <lanewise/runtime.hpp>

#include <fmt/format.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <system_error>
#include <vector>

namespace lanewise::cli {
namespace {

std::string in_form(const Kernel& kernel, const std::string& form, const std::string& route) {
  if (form == "ir") return to_string(kernel);
  if (form == "cuda") return to_cuda(kernel);
  if (form == "ptx") return to_ptx(kernel, options_for(route));
  const CompiledKernel compiled = compile(kernel, options_for(route));
  fmt::print(stderr, "{}: {} registers, {} bytes of spills, {} bytes of shared memory\n",
             compiled.symbol, compiled.registers, compiled.spill_bytes, compiled.shared_bytes);
  return compiled.cubin;
}

[[noreturn]] void cannot_write(const std::string& where) {
  throw Error(ErrorKind::argument,
              fmt::format("cannot write {}: {}", where, std::generic_category().message(errno)));
}

void write_output(const std::string& path, const std::string& content) {
  std::ofstream file(path, std::ios::binary);
  file << content;
  file.close();
  if (!file) cannot_write(path);
}

Grid requested_picture(const LayoutResult& result, const LayoutRequest& request) {
  if (!request.tile.empty()) return thread_picture(result, request.tile);
  if (request.element_bytes != 0) return bank_picture(result, request.element_bytes);
  return offset_picture(result);
}

}  // namespace

CompileOptions options_for(const std::string& route) {
  if (route.empty()) return {};
  return {.route = route == "llvm" ? Route::llvm : Route::nvrtc};
}

api::OpArguments requested_call(const CallRequest& request) {
  const api::Op& op = api::library_op(request.op);
  api::OpArguments arguments = op.example(parse_dtype(request.dtype), request.sizes);
  for (const auto& [name, value] : request.options) {
    if (op.find(name)) {
      arguments[name] = value;
    } else {
      fmt::print(stderr, "lanewise: {} has no option '{}', so it is ignored\n", op.name, name);
    }
  }
  return arguments;
}

void emit(const CallRequest& call, const CompilerRequest& compiler, const std::string& form,
          const std::string& path) {
  if (path.empty() && form == "cubin" && isatty(STDOUT_FILENO) != 0) {
    throw Error(ErrorKind::argument, "a cubin is binary; name a file with -o");
  }
  const Device device = Device::precompiler(parse_target(compiler.target), {});
  const api::PlacedCall placed(requested_call(call), device);
  // The file is opened only once there is something to put in it.
  const std::string content =
      in_form(placed.arguments.op().kernel(placed.arguments, device), form, compiler.route);
  if (path.empty()) {
    if (std::fwrite(content.data(), 1, content.size(), stdout) != content.size() ||
        std::fflush(stdout) != 0) {
      cannot_write("the output");
    }
    return;
  }
  write_output(path, content);
}

void show_layout(const LayoutRequest& request) {
  constexpr std::int64_t most_offsets = std::int64_t{1} << 24;
  const LayoutResult result = evaluate_layout(request.expression);
  if (request.with_offsets && result.layout.size() > most_offsets) {
    throw Error(ErrorKind::argument,
                fmt::format("{} has {} offsets, but --offsets prints at most {}", to_string(result),
                            result.layout.size(), most_offsets));
  }
  if (!request.svg.empty()) write_output(request.svg, to_svg(requested_picture(result, request)));
  fmt::print("{}\n", to_string(result));
  for (std::int64_t i = 0; request.with_offsets && i < result.layout.size(); ++i) {
    fmt::print("{}{}", result(i), i + 1 < result.layout.size() ? ' ' : '\n');
  }
}

bool assemble_library(const CompilerRequest& compiler) {
  const std::vector<api::Variant> variants = api::library_variants(parse_target(compiler.target));
  std::atomic<int> failures = 0;
  support::run_in_parallel(variants.size(), [&](std::size_t i) {
    try {
      const Kernel kernel = variants[i].trace();
      const std::string fault = assembly_fault(compile(kernel, options_for(compiler.route)));
      if (!fault.empty())
        throw Error(ErrorKind::compile, fmt::format("kernel '{}': {}", kernel.name(), fault));
    } catch (const Error& error) {
      fmt::print(stderr, "variant {}: {}\n", i, error.what());
      ++failures;
    }
  });
  fmt::print("{} of {} variants for {} assembled with no spills or advisories\n",
             std::ssize(variants) - failures, variants.size(), compiler.target);
  return failures == 0;
}

}  // namespace lanewise::cli
