#include "lower/emit.hpp"
#include "lower/nvptx.hpp"
#include "lower/watchdog.hpp"
#include "runtime/cache.hpp"
#include "runtime/precompile.hpp"
#include "runtime/toolkit.hpp"

#include <lanewise/error.hpp>
#include <lanewise/runtime/compile.hpp>

#include <atomic>
#include <charconv>
#include <sstream>

namespace lanewise::inline LANEWISE_ABI {
namespace detail {
namespace {

constexpr bool with_llvm = LANEWISE_WITH_LLVM;

/// One way from the IR to a cubin.
struct Compiler {
  std::string (*emit)(const ir::Module&, bool line_info);
  std::string (*to_ptx)(const std::string&, Target);
  Assembled (*to_cubin)(const std::string&, Target, bool line_info);
  std::string (*identity)();
  std::string (*version)();
};

Compiler compiler_for(const CompileOptions& options) {
  if (options.route.value_or(with_llvm ? Route::llvm : Route::nvrtc) == Route::nvrtc) {
    return {lower::emit_cuda, nvrtc_ptx, nvrtc_cubin, nvrtc_identity, nvrtc_version};
  }
  if constexpr (with_llvm) {
    return {lower::emit_llvm, lower::llvm_to_ptx,
            [](const std::string& source, Target target, bool line_info) {
              return ptxas(lower::llvm_to_ptx(source, target), target, line_info);
            },
            [] { return lower::llvm_identity() + ptxas_identity(); },
            [] { return lower::llvm_version() + ", " + ptxas_version(); }};
  }
  fail(ErrorKind::compile,
       "this build has no LLVM; use Route::nvrtc, or build with -DLANEWISE_WITH_LLVM=ON");
}

/// The kernel, after the passes that the options ask for.
Kernel prepared(const Kernel& kernel, const CompileOptions& options) {
  if (options.wait_limit_ms < 0)
    fail(ErrorKind::argument, "wait_limit_ms cannot be ", options.wait_limit_ms);
  if (options.wait_limit_ms == 0) return kernel;
  ir::Module module = module_of(kernel);
  lower::add_watchdog(module, options.wait_limit_ms);
  return make_kernel(std::move(module));
}

std::atomic<std::int64_t> requests = 0;
std::atomic<std::int64_t> compilations = 0;

/// It leaves out the compiler, so that the machine which reads the entry needs none.
std::string precompiled_key(const std::string& source, Target target, bool line_info) {
  return content_hash(text("precompiled", target, line_info, content_hash(source)));
}

/// The key covers the emitted source rather than the IR, so a change in lowering also misses.
Assembled assemble(const Kernel& kernel, const CompileOptions& options,
                   CompiledKernel::Origin& origin) {
  static MemoryCache memory(std::size_t{64} << 20);
  const Compiler compiler = compiler_for(options);
  const std::string source = compiler.emit(module_of(kernel), options.line_info);
  if (!options.cache) return compiler.to_cubin(source, kernel.target(), options.line_info);

  if (const std::optional<DiskCache> shipped = DiskCache::precompiled_from_environment()) {
    origin = CompiledKernel::Origin::precompiled;
    if (auto entry = shipped->find(precompiled_key(source, kernel.target(), options.line_info)))
      return std::move(*entry);
  }
  const std::string key = content_hash(
      text(compiler.identity(), '\0', kernel.target(), options.line_info, content_hash(source)));
  origin = CompiledKernel::Origin::memory_cache;
  if (std::optional<Assembled> kept = memory.find(key)) return std::move(*kept);
  const std::optional<DiskCache> disk = DiskCache::from_environment();
  std::optional<Assembled> entry = disk ? disk->find(key) : std::nullopt;
  // Version 0.1 could store one that a full disk had cut short.
  if (entry && !is_whole_cubin(entry->cubin)) entry.reset();
  origin = entry ? CompiledKernel::Origin::disk_cache : CompiledKernel::Origin::compiler;
  if (!entry) {
    entry = compiler.to_cubin(source, kernel.target(), options.line_info);
    if (disk) disk->add(key, *entry);
  }
  memory.add(key, *entry);
  return std::move(*entry);
}

/// The number just before `label` in a line of the assembler's log, or 0.
int number_before(const std::string& line, std::string_view label) {
  const std::size_t end = line.find(label);
  if (end == std::string::npos || end == 0) return 0;
  int number = 0;
  std::from_chars(&line[line.rfind(' ', end - 1) + 1], &line[end], number);
  return number;
}

void read_log(const std::string& log, CompiledKernel& compiled) {
  std::istringstream lines(log);
  for (std::string line; std::getline(lines, line);) {
    if (const std::size_t code = line.find("(C7"); code != std::string::npos) {
      compiled.advisories.push_back(line.substr(code));
    } else if (line.find("Potential Performance Loss") != std::string::npos ||
               line.starts_with("ptxas warning")) {
      compiled.advisories.push_back(line);
    } else {
      compiled.registers += number_before(line, " registers,");
      compiled.spill_bytes += number_before(line, " bytes spill stores");
    }
  }
}

bool calls_out(const ir::Module& module) {
  bool found = false;
  ir::for_each_op(module.body, [&](const ir::Op& op) {
    found = found || op.opcode == ir::Opcode::print || op.opcode == ir::Opcode::assertion;
  });
  return found;
}

}  // namespace

void precompile(const Kernel& kernel, const CompileOptions& options,
                const std::filesystem::path& folder) {
  const Kernel ready = prepared(kernel, options);
  const std::string source = compiler_for(options).emit(module_of(ready), options.line_info);
  CompiledKernel::Origin origin{};
  if (!DiskCache(folder).add(precompiled_key(source, kernel.target(), options.line_info),
                             assemble(ready, options, origin))) {
    fail(ErrorKind::argument, "cannot write a precompiled kernel in '", folder.string(), '\'');
  }
}

}  // namespace detail

CompileStatistics compile_statistics() { return {detail::requests, detail::compilations}; }

bool has_route(Route route) { return route == Route::nvrtc || detail::with_llvm; }
std::string to_string(Route route) { return route == Route::llvm ? "llvm" : "nvrtc"; }

std::string compiler_version(const CompileOptions& options) {
  return detail::compiler_for(options).version();
}

CompiledKernel compile(const Kernel& kernel, const CompileOptions& options) {
  const Kernel ready = detail::prepared(kernel, options);
  const detail::ir::Module& module = detail::module_of(ready);
  CompiledKernel compiled;
  detail::Assembled assembled;
  try {
    assembled = detail::assemble(ready, options, compiled.origin);
  } catch (const Error& error) {
    detail::fail(error.kind(), "kernel '", kernel.name(), "': ", error.what());
  }
  ++detail::requests;
  if (compiled.origin == CompiledKernel::Origin::compiler) ++detail::compilations;
  compiled.symbol = detail::lower::symbol_name(module);
  compiled.cubin = std::move(assembled.cubin);
  compiled.shared_bytes = ready.shared_bytes();
  detail::read_log(assembled.log, compiled);
  const bool debugging = options.wait_limit_ms > 0 || detail::calls_out(module);
  if (!compiled.advisories.empty() && !options.allow_advisories && !module.allows_advisories &&
      !debugging) {
    detail::fail(
        ErrorKind::compile, "kernel '", kernel.name(),
        "' would run slowly. The assembler says:\n  ", detail::joined(compiled.advisories, "\n  "),
        "\nUse smaller tiles or a larger register budget, or set CompileOptions::allow_advisories");
  }
  return compiled;
}

std::string to_ptx(const Kernel& kernel, const CompileOptions& options) {
  const detail::Compiler compiler = detail::compiler_for(options);
  return compiler.to_ptx(
      compiler.emit(detail::module_of(detail::prepared(kernel, options)), options.line_info),
      kernel.target());
}

std::string to_cuda(const Kernel& kernel) {
  return detail::lower::emit_cuda(detail::module_of(kernel), false);
}

}  // namespace lanewise::inline LANEWISE_ABI
