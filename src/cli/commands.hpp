#pragma once

#include <lanewise/dtype.hpp>
#include <lanewise/runtime/compile.hpp>

#include <cstdint>
#include <string>
#include <vector>

namespace lanewise::cli {

struct EmitRequest {
  std::string op{};
  std::string target = "sm_90a";
  std::string form = "ptx";
  std::string route{};
  std::string dtype = "bf16";
  std::int64_t width = 4096;
  std::int64_t m = 4096;
  std::int64_t n = 4096;
  std::int64_t k = 4096;
  std::int64_t head_dimension = 128;
  bool causal = false;
  std::string output{};
};

struct PrecompileRequest {
  std::vector<std::string> ops{"softmax", "gemm", "gemm_swiglu", "attention"};
  std::string target = "sm_90a";
  std::string route;
  std::vector<std::string> dtypes{"bf16"};
  std::vector<std::int64_t> head_dimensions{128};
  std::string folder;
};

struct LayoutRequest {
  std::string expression;
  bool with_offsets = false;
  std::string svg;
  int element_bytes = 0;  ///< If not 0, the picture shows banks.
  std::string tile;       ///< If not empty, the picture shows threads.
};

DType requested_type(const EmitRequest& request);
CompileOptions options_for(const std::string& route);

void emit(const EmitRequest& request);
/// Tunes the request's op on `device`, which is "gpu" or "simulator", and adds the winner to its
/// output file. Softmax has `m` rows.
void tune(const EmitRequest& request, const std::string& device);
/// Exports each kernel that the request's call launches, into its output folder.
void export_call(const EmitRequest& request, const std::string& given_name);
void precompile(const PrecompileRequest& request);
void show_layout(const LayoutRequest& request);
/// Returns whether every variant assembled with no spills and no advisories.
bool assemble_library(const std::string& target, const std::string& route);

}  // namespace lanewise::cli
