#include "runtime/files.hpp"
#include "runtime/toolkit.hpp"

#include <lanewise/error.hpp>

#include <elf.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>

namespace lanewise::inline LANEWISE_ABI::detail {
namespace {

struct Finished {
  bool succeeded;
  std::string output;
};

/// Its output comes through a pipe, which a full disk cannot cut.
Finished run(std::vector<std::string> command) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    fail(ErrorKind::compile, "cannot make a pipe for ptxas: ", std::strerror(errno));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int output : {STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_adddup2(&actions, ends[1], output);
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  pid_t child = 0;
  const int problem = posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  std::string output;
  std::array<char, 4096> piece{};
  for (ssize_t count = 0; (count = read(ends[0], piece.data(), piece.size())) != 0;) {
    if (count < 0 && errno != EINTR) break;
    output.append(piece.data(), static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
  }
  close(ends[0]);
  if (problem != 0) return {.succeeded = false, .output = "it could not be started"};
  // If the host program reaps children itself the status is lost, and only the output can tell.
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return {.succeeded = status == 0, .output = output};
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
    std::vector<std::string> tried;
    for (const std::filesystem::path& root : toolkit_roots()) {
      tried.push_back(program_in(root));
      const Finished asked = run({tried.back(), "--version"});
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

bool is_whole_cubin(std::string_view cubin) {
  Elf64_Ehdr header{};
  if (cubin.copy(reinterpret_cast<char*>(&header), sizeof header) != sizeof header) return false;
  // The two tables come last.
  return cubin.starts_with(ELFMAG) &&
         header.e_shoff + std::size_t{header.e_shnum} * header.e_shentsize <= cubin.size() &&
         header.e_phoff + std::size_t{header.e_phnum} * header.e_phentsize <= cubin.size();
}

Assembled ptxas(const std::string& ptx, Target target, bool line_info) {
  const TemporaryFolder folder;
  const std::filesystem::path input = folder.path() / "kernel.ptx";
  const std::filesystem::path output = folder.path() / "kernel.cubin";
  if (!write_file(input, ptx))
    fail(ErrorKind::compile, "cannot write ", input.string(),
         "; is the disk full? Set TMPDIR to a folder with room");
  std::vector<std::string> command{
      assembler().program, text("-arch=", target), "-v", input, "-o", output};
  if (line_info) command.emplace_back("-lineinfo");
  Finished finished = run(command);
  std::optional<std::string> cubin = read_file(output);
  // It does not notice a write that fails.
  if (cubin && !is_whole_cubin(*cubin)) {
    fail(ErrorKind::compile, "ptxas wrote only part of ", output.string(),
         "; is the disk full? Set TMPDIR to a folder with room\n", finished.output);
  }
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
