#include "commands.hpp"

#include "layout_expression.hpp"
#include "layout_picture.hpp"

#include <lanewise/ops.hpp>

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <system_error>
#include <thread>
#include <vector>

namespace lanewise::cli {
namespace {

Kernel requested_kernel(const EmitRequest& request) {
  const Target target = parse_target(request.target);
  const DType dtype = requested_type(request);
  if (request.op == "softmax") return catalog::softmax(target, dtype, request.width);
  if (request.op == "gemm") return catalog::gemm(target, dtype, request.m, request.n, request.k);
  if (request.op == "gemm_swiglu")
    return catalog::gemm_swiglu(target, dtype, request.m, request.n, request.k);
  return catalog::attention(target, dtype, request.head_dimension, {.causal = request.causal});
}

std::string in_form(const Kernel& kernel, const EmitRequest& request) {
  if (request.form == "ir") return to_string(kernel);
  if (request.form == "cuda") return to_cuda(kernel);
  if (request.form == "ptx") return to_ptx(kernel, options_for(request.route));
  const CompiledKernel compiled = compile(kernel, options_for(request.route));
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

DType requested_type(const EmitRequest& request) {
  return request.dtype == "f32" ? f32 : request.dtype == "f16" ? f16 : bf16;
}

void emit(const EmitRequest& request) {
  if (request.output.empty() && request.form == "cubin" && isatty(STDOUT_FILENO) != 0) {
    throw Error(ErrorKind::argument, "a cubin is binary; name a file with -o");
  }
  // The file is opened only once there is something to put in it.
  const std::string content = in_form(requested_kernel(request), request);
  if (request.output.empty()) {
    if (std::fwrite(content.data(), 1, content.size(), stdout) != content.size() ||
        std::fflush(stdout) != 0) {
      cannot_write("the output");
    }
    return;
  }
  write_output(request.output, content);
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

bool assemble_library(const std::string& target, const std::string& route) {
  const auto variants = catalog::variants(parse_target(target));
  std::atomic<std::size_t> next = 0;
  std::atomic<int> failures = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < variants.size(); i = next++) {
      try {
        const Kernel kernel = variants[i]();
        const CompiledKernel compiled = compile(kernel, options_for(route));
        const int spills = compiled.spill_bytes;
        if (!compiled.advisories.empty())
          throw Error(ErrorKind::compile,
                      fmt::format("kernel '{}': {}", kernel.name(), compiled.advisories[0]));
        if (spills > 0)
          throw Error(ErrorKind::compile,
                      fmt::format("kernel '{}' spills {} bytes", kernel.name(), spills));
      } catch (const Error& error) {
        fmt::print(stderr, "variant {}: {}\n", i, error.what());
        ++failures;
      }
    }
  };
  {
    std::vector<std::jthread> workers(std::max(1U, std::thread::hardware_concurrency()));
    for (std::jthread& worker : workers) worker = std::jthread(work);
  }
  fmt::print("{} of {} variants for {} assembled with no spills or advisories\n",
             std::ssize(variants) - failures, variants.size(), target);
  return failures == 0;
}

}  // namespace lanewise::cli
