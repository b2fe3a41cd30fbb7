#pragma once

// The two CUDA compilers, found and opened on first use.

#include <lanewise/target.hpp>

#include <filesystem>
#include <string>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::detail {

struct Assembled {
  std::string cubin;
  std::string log;
  bool operator==(const Assembled&) const = default;
};

/// Where to look for the CUDA toolkit, in order.
std::vector<std::filesystem::path> toolkit_roots();

/// A program rather than nvJitLink, which assembles only relocatable code, where `setmaxnreg` is
/// ignored.
bool is_whole_cubin(std::string_view cubin);

Assembled ptxas(const std::string& ptx, Target target, bool line_info);
/// Its version and options.
std::string ptxas_identity();
std::string ptxas_version();

Assembled nvrtc_cubin(const std::string& source, Target target, bool line_info);
std::string nvrtc_ptx(const std::string& source, Target target);
std::string nvrtc_identity();
std::string nvrtc_version();

}  // namespace lanewise::inline LANEWISE_ABI::detail
