#pragma once

#include "api/registry.hpp"

#include <lanewise/runtime/compile.hpp>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace lanewise::cli {

/// A library call, on row-major tensors and weights [N,K].
struct CallRequest {
  std::string op;
  std::string dtype = "bf16";
  api::Sizes sizes;
  std::map<std::string_view, api::Given> options;
};

struct CompilerRequest {
  std::string target = "sm_90a";
  std::string route;
};

struct PrecompileRequest {
  /// All of them, if it is empty.
  std::vector<std::string> ops;
  std::vector<std::string> dtypes{"bf16"};
  /// Of those that kernels are specialised for.
  std::map<std::string_view, std::vector<std::int64_t>> sizes;
};

struct LayoutRequest {
  std::string expression;
  bool with_offsets = false;
  std::string svg;
  int element_bytes = 0;  ///< If not 0, the picture shows banks.
  std::string tile;       ///< If not empty, the picture shows threads.
};

api::OpArguments requested_call(const CallRequest& request);
CompileOptions options_for(const std::string& route);

/// To standard output, if `path` is empty.
void emit(const CallRequest& call, const CompilerRequest& compiler, const std::string& form,
          const std::string& path);
/// Tunes the call on `device`, which is "gpu" or "simulator", and adds the winner to the file.
void tune(const CallRequest& call, const std::string& device, const std::string& path);
/// Exports each kernel that the call launches.
void export_call(const CallRequest& call, const CompilerRequest& compiler,
                 const std::string& given_name, const std::string& folder);
void precompile(const PrecompileRequest& request, const CompilerRequest& compiler,
                const std::string& folder);
void show_layout(const LayoutRequest& request);
/// Returns whether every variant assembled with no spills and no advisories.
bool assemble_library(const CompilerRequest& compiler);

}  // namespace lanewise::cli
