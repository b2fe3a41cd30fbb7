#pragma once

// The tool's options that follow from the library's ops.

#include "commands.hpp"

#include <CLI/CLI.hpp>

namespace lanewise::cli {

/// The op, its type, its sizes and its own options. Those of every op are taken with any.
void add_call_options(CLI::App& command, CallRequest& request);
void add_precompile_options(CLI::App& command, PrecompileRequest& request);

}  // namespace lanewise::cli
