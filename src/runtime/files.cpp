#include "runtime/files.hpp"

#include <lanewise/error.hpp>

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <random>
#include <sstream>

namespace lanewise::inline LANEWISE_ABI::detail {

std::optional<std::string> read_file(const std::filesystem::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) return std::nullopt;
  std::ostringstream content;
  content << file.rdbuf();
  return std::move(content).str();
}

bool write_file(const std::filesystem::path& path, std::string_view content) {
  std::ofstream file(path, std::ios::binary);
  file << content;
  file.close();
  return file.good();
}

std::filesystem::path through_links(std::filesystem::path path) {
  constexpr int most_links = 40;
  std::error_code problem;
  for (int links = 0; std::filesystem::is_symlink(path, problem); ++links) {
    if (links == most_links) fail(ErrorKind::argument, path.string(), " is a loop of links");
    path = path.parent_path() / std::filesystem::read_symlink(path, problem);
  }
  return path;
}

void replace_file(const std::filesystem::path& path, std::string_view content) {
  namespace fs = std::filesystem;
  std::error_code problem;
  // Through a link, not over it; and a device or a pipe cannot be replaced at all.
  const fs::file_status status = fs::status(path, problem);
  const fs::path target = through_links(path);
  const bool in_place = fs::exists(status) && !fs::is_regular_file(status);
  const fs::path draft =
      in_place ? path : fs::path(text(target.string(), ".draft", std::random_device()()));
  const bool protected_file = fs::exists(status) && access(path.c_str(), W_OK) != 0;
  if (protected_file || !write_file(draft, content)) {
    problem.assign(errno, std::generic_category());
  } else if (in_place) {
    return;
  } else {
    if (fs::exists(status)) fs::permissions(draft, status.permissions(), problem);
    fs::rename(draft, target, problem);
    if (!problem) return;
  }
  std::error_code ignored;
  if (!in_place) fs::remove(draft, ignored);
  fail(ErrorKind::argument, "cannot write ", path.string(), ": ", problem.message());
}

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

TemporaryFolder::TemporaryFolder() {
  const std::string parent = environment("TMPDIR").value_or("/tmp");
  std::string name = parent + "/lanewise-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) {
    fail(ErrorKind::compile, "cannot make a folder in ", parent, " (", std::strerror(errno),
         "); set TMPDIR to a writable one with room");
  }
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace lanewise::inline LANEWISE_ABI::detail
