#pragma once

#include <sys/wait.h>

#include <cstdio>
#include <filesystem>
#include <string>

namespace lanewise::test {

struct Outcome {
  int status;
  std::string output;  ///< Standard output and standard error.
};

/// Runs a shell command in which $LANEWISE is the tool that lies beside the tests.
inline Outcome shell(const std::string& command) {
  const std::filesystem::path tool =
      std::filesystem::read_symlink("/proc/self/exe").parent_path() / "lanewise";
  // NOLINTNEXTLINE(bugprone-command-processor): the tests use the tool as a shell user does.
  FILE* pipe = popen(("exec 2>&1; LANEWISE='" + tool.string() + "'; " + command).c_str(), "r");
  Outcome outcome{};
  for (int c = std::fgetc(pipe); c != EOF; c = std::fgetc(pipe))
    outcome.output += static_cast<char>(c);
  const int status = pclose(pipe);
  outcome.status = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  return outcome;
}

}  // namespace lanewise::test
