#include "runtime/toolkit.hpp"

#include "runtime/files.hpp"

#include <dlfcn.h>

namespace lanewise::inline LANEWISE_ABI::detail {

std::vector<std::filesystem::path> toolkit_roots() {
  if (const auto chosen = environment("LANEWISE_CUDA_HOME")) return {*chosen};
  std::vector<std::filesystem::path> roots;
  if (std::error_code problem; std::filesystem::exists(LANEWISE_BUILD_CUDA_HOME, problem))
    roots.emplace_back(LANEWISE_BUILD_CUDA_HOME);
  // In a Python environment, NVIDIA's wheels lie beside the package that holds this library.
  if (Dl_info own{}; dladdr(reinterpret_cast<void*>(&toolkit_roots), &own) != 0) {
    const auto wheels = std::filesystem::path(own.dli_fname).parent_path() / "../../nvidia/cu13";
    if (std::error_code problem; std::filesystem::exists(wheels, problem)) roots.push_back(wheels);
  }
  if (const auto home = environment("CUDA_HOME")) roots.emplace_back(*home);
  roots.emplace_back("/usr/local/cuda");
  // An empty root stands for PATH and the dynamic loader's own search.
  roots.emplace_back();
  return roots;
}

}  // namespace lanewise::inline LANEWISE_ABI::detail
