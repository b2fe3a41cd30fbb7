#include "runtime/files.hpp"
#include "runtime/toolkit.hpp"

#include <lanewise/error.hpp>

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>

namespace lanewise::inline LANEWISE_ABI::detail {
namespace {

struct Finished {
  bool succeeded;
  std::string output;
};

Finished run(std::vector<std::string> command, const TemporaryFolder& folder) {
  const std::filesystem::path log = folder.path() / "log";
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  pid_t child = 0;
  const int problem = posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (problem != 0) return {.succeeded = false, .output = "it could not be started"};
  // If the host program reaps children itself the status is lost, and only the output can tell.
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return {.succeeded = status == 0, .output = read_file(log).value_or("")};
}

struct Assembler {
  std::string program;
  std::string version;
};

std::string program_in(const std::filesystem::path& root) {
  return root.empty() ? "ptxas" : (root / "bin/ptxas").string();
}

/// Tells builds of a program apart without running it: its size, and the headers and section table
/// at its two ends. None for a script, which could run anything.
std::optional<std::string> fingerprint(const std::string& program) {
  constexpr std::streamsize sample = 4096;
  std::ifstream file(program, std::ios::binary);
  std::string ends(2 * sample, '\0');
  file.read(ends.data(), sample).seekg(-sample, std::ios::end).read(ends.data() + sample, sample);
  const std::streamoff size = file.tellg();
  if (!file || size < 1 << 22 || !ends.starts_with("\177ELF")) return std::nullopt;
  return text(size, ' ', ends);
}

const Assembler& assembler() {
  static const Assembler found = [] {
    const TemporaryFolder folder;
    std::vector<std::string> tried;
    for (const std::filesystem::path& root : toolkit_roots()) {
      tried.push_back(program_in(root));
      const Finished asked = run({tried.back(), "--version"}, folder);
      const std::size_t release = asked.output.find("release ");
      if (asked.succeeded && release != std::string::npos &&
          asked.output.substr(release + 8, 2) >= "13") {
        return Assembler{.program = tried.back(), .version = asked.output.substr(release)};
      }
    }
    fail(ErrorKind::compile, "no ptxas from CUDA 13 was found (tried ", joined(tried, ", "),
         "); install the CUDA toolkit, or set LANEWISE_CUDA_HOME to it");
  }();
  return found;
}

}  // namespace

Assembled ptxas(const std::string& ptx, Target target, bool line_info) {
  const TemporaryFolder folder;
  const std::filesystem::path input = folder.path() / "kernel.ptx";
  const std::filesystem::path output = folder.path() / "kernel.cubin";
  if (!write_file(input, ptx))
    fail(ErrorKind::compile, "cannot write ", input.string(), "; is the disk full?");
  std::vector<std::string> command{
      assembler().program, text("-arch=", target), "-v", input, "-o", output};
  if (line_info) command.emplace_back("-lineinfo");
  Finished finished = run(command, folder);
  std::optional<std::string> cubin = read_file(output);
  if (!finished.succeeded || !cubin) fail(ErrorKind::compile, "ptxas failed:\n", finished.output);
  return {.cubin = std::move(*cubin), .log = std::move(finished.output)};
}

std::string ptxas_version() {
  return "ptxas " + assembler().version.substr(0, assembler().version.find('\n'));
}

// Starting ptxas to ask would take longer than all the rest of a cache hit. The first root's is the
// one that runs, if it is of CUDA 13, as its headers say.
std::string ptxas_identity() {
  static const std::string identity = [] {
    const std::filesystem::path root = toolkit_roots().front();
    std::ifstream header(root / "include/cuda.h");
    std::string line;
    while (std::getline(header, line) && !line.starts_with("#define CUDA_VERSION")) {
    }
    const auto quick =
        line.starts_with("#define CUDA_VERSION 13") ? fingerprint(program_in(root)) : std::nullopt;
    return "ptxas " + (quick ? *quick : assembler().version);
  }();
  return identity;
}

}  // namespace lanewise::inline LANEWISE_ABI::detail
