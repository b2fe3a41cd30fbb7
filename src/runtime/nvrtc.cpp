#include "runtime/shared_library.hpp"
#include "runtime/toolkit.hpp"

#include <lanewise/error.hpp>

#include <nvrtc.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <memory>

namespace lanewise::inline LANEWISE_ABI::detail {
namespace {

// NVRTC's own cache would return a cubin without the assembler's log.
constexpr std::array fixed_options{"--fmad=false", "--ptxas-options=-v", "--no-cache", "-w"};

struct Nvrtc {
  SharedLibrary library;
  decltype(nvrtcVersion)* version = library.find<decltype(nvrtcVersion)>("nvrtcVersion");
  decltype(nvrtcCreateProgram)* create =
      library.find<decltype(nvrtcCreateProgram)>("nvrtcCreateProgram");
  decltype(nvrtcDestroyProgram)* destroy =
      library.find<decltype(nvrtcDestroyProgram)>("nvrtcDestroyProgram");
  decltype(nvrtcCompileProgram)* compile =
      library.find<decltype(nvrtcCompileProgram)>("nvrtcCompileProgram");
  decltype(nvrtcGetErrorString)* error_string =
      library.find<decltype(nvrtcGetErrorString)>("nvrtcGetErrorString");
};

const Nvrtc& nvrtc() {
  static const Nvrtc found = [] {
    for (const std::filesystem::path& root : toolkit_roots()) {
      for (const char* subfolder : {"lib64", "lib"}) {
        const std::filesystem::path folder = root.empty() ? root : root / subfolder;
        const SharedLibrary library(folder / "libnvrtc.so.13");
        if (!library.is_open()) continue;
        const Nvrtc opened{.library = library};
        // NVRTC asks the loader for its companion by name, and the loader may not know this folder.
        int major = 0;
        int minor = 0;
        opened.version(&major, &minor);
        const SharedLibrary companion(folder / text("libnvrtc-builtins.so.", major, '.', minor));
        return opened;
      }
    }
    fail(ErrorKind::compile, "NVRTC (libnvrtc.so.13) was not found; install the CUDA 13 toolkit, ",
         "or set LANEWISE_CUDA_HOME to it");
  }();
  return found;
}

std::atomic<bool> is_torn_down = false;

class Compilation {
 public:
  Compilation(const std::string& source, const std::string& architecture, bool line_info = false) {
    if (is_torn_down)
      fail(ErrorKind::compile,
           "NVRTC cannot compile while the process exits; make the call sooner");
    nvrtcProgram program = nullptr;
    nvrtcResult result = nvrtc().create(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr);
    program_.reset(program, [](nvrtcProgram destroyed) { nvrtc().destroy(&destroyed); });
    const std::string flag = "-arch=" + architecture;
    std::vector<const char*> options(fixed_options.begin(), fixed_options.end());
    options.push_back(flag.c_str());
    if (line_info) options.push_back("-lineinfo");
    if (result == NVRTC_SUCCESS)
      result = nvrtc().compile(program, static_cast<int>(options.size()), options.data());
    // Handlers run newest first, so this one runs before any that NVRTC has just registered.
    on_exit([](int /*status*/, void* /*argument*/) { is_torn_down = true; }, nullptr);
    if (result != NVRTC_SUCCESS) {
      fail(ErrorKind::compile, "NVRTC failed (", nvrtc().error_string(result), "):\n",
           text_output("ProgramLog"));
    }
  }

  /// What nvrtcGet<what> gives.
  [[nodiscard]] std::string output(const std::string& what) const {
    std::size_t size = 0;
    const SharedLibrary& library = nvrtc().library;
    library.find<decltype(nvrtcGetPTXSize)>(("nvrtcGet" + what + "Size").c_str())(program_.get(),
                                                                                  &size);
    std::string content(size, '\0');
    library.find<decltype(nvrtcGetPTX)>(("nvrtcGet" + what).c_str())(program_.get(),
                                                                     content.data());
    return content;
  }

  [[nodiscard]] std::string text_output(const std::string& what) const {
    const std::string content = output(what);
    return content.substr(0, content.find('\0'));
  }

 private:
  std::shared_ptr<std::remove_pointer_t<nvrtcProgram>> program_;
};

}  // namespace

Assembled nvrtc_cubin(const std::string& source, Target target, bool line_info) {
  const Compilation compilation(source, to_string(target), line_info);
  return {.cubin = compilation.output("CUBIN"), .log = compilation.text_output("ProgramLog")};
}

std::string nvrtc_ptx(const std::string& source, Target target) {
  return Compilation(source, "compute" + to_string(target).substr(2)).text_output("PTX");
}

std::string nvrtc_identity() {
  // nvrtcVersion leaves out the patch level, but the comment that heads any PTX has the whole
  // build.
  static const std::string identity =
      text(nvrtc_ptx("", Target::sm_80), joined(fixed_options, " "));
  return identity;
}

std::string nvrtc_version() {
  const std::string identity = nvrtc_identity();
  const std::size_t first = std::min(identity.find("release "), identity.size());
  return "NVRTC " + identity.substr(first, identity.find('\n', first) - first);
}

}  // namespace lanewise::inline LANEWISE_ABI::detail
