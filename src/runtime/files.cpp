#include "runtime/files.hpp"

#include <lanewise/error.hpp>

#include <cstdlib>
#include <fstream>
#include <sstream>

namespace lanewise::detail {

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

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

TemporaryFolder::TemporaryFolder() {
  const std::string parent = environment("TMPDIR").value_or("/tmp");
  std::string name = parent + "/lanewise-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) {
    fail(ErrorKind::compile, "cannot make a folder in ", parent, "; set TMPDIR to a writable one");
  }
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace lanewise::detail
