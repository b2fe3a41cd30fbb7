#include "runtime/toolkit.hpp"

#include "runtime/files.hpp"

namespace lanewise::detail {

std::vector<std::filesystem::path> toolkit_roots() {
  if (const auto chosen = environment("LANEWISE_CUDA_HOME")) return {*chosen};
  std::vector<std::filesystem::path> roots{LANEWISE_BUILD_CUDA_HOME};
  if (const auto home = environment("CUDA_HOME")) roots.emplace_back(*home);
  roots.emplace_back("/usr/local/cuda");
  // An empty root stands for PATH and the dynamic loader's own search.
  roots.emplace_back();
  return roots;
}

}  // namespace lanewise::detail
