#pragma once

#include <lanewise/version.hpp>

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace lanewise::inline LANEWISE_ABI::detail {

std::optional<std::string> read_file(const std::filesystem::path& path);
[[nodiscard]] bool write_file(const std::filesystem::path& path, std::string_view content);

/// What a path names once links are followed, whether or not that exists.
std::filesystem::path through_links(std::filesystem::path path);

/// For users' files: readers see the old content or the new, and a failure throws and changes
/// nothing.
void replace_file(const std::filesystem::path& path, std::string_view content);

/// An environment variable's value, unless it is unset or empty.
std::optional<std::string> environment(const char* name);

/// A private folder, removed with all it holds.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace lanewise::inline LANEWISE_ABI::detail
