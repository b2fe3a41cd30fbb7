#pragma once

#include <lanewise/version.hpp>

#include <atomic>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <shared_mutex>
#include <string>
#include <string_view>
#include <utility>

namespace lanewise::inline LANEWISE_ABI {

/// What won each tuned problem on one model of device. The library's calls look here before they
/// choose for themselves. Safe to use from many threads.
class LANEWISE_API Tunings {
 public:
  explicit Tunings(std::string device_name) : device_name_(std::move(device_name)) {}

  [[nodiscard]] bool empty() const { return empty_; }
  /// The text stays valid as long as this table.
  [[nodiscard]] std::optional<std::string_view> find(std::string_view problem) const;
  void set(std::string_view problem, std::string_view winner);
  void clear();

  /// Adds the file's winners for this model of device, and returns how many it has.
  std::size_t load(const std::string& path);
  /// Adds these winners to the file, and keeps whatever else it holds; one that was only loaded
  /// replaces nothing. A file that is not a tuning file is refused, and left alone.
  void save(const std::string& path) const;

 private:
  std::string device_name_;
  mutable std::shared_mutex mutex_;
  std::atomic<bool> empty_ = true;
  std::set<std::string, std::less<>> texts_;
  std::map<std::string, std::string_view, std::less<>> winners_;
  /// The problems whose winners came from a file, which may have newer ones by now.
  std::set<std::string, std::less<>> loaded_;
};

}  // namespace lanewise::inline LANEWISE_ABI
