#pragma once

// Compiled kernels by key. A cache may miss at any time, and its failures are never errors.

#include "runtime/toolkit.hpp"

#include <cstdint>
#include <filesystem>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace lanewise::inline LANEWISE_ABI::detail {

/// 128 bits, in hexadecimal.
std::string content_hash(std::string_view content);

/// Drops the least recently used entries beyond `capacity` bytes.
class MemoryCache {
 public:
  explicit MemoryCache(std::size_t capacity) : capacity_(capacity) {}

  std::optional<Assembled> find(const std::string& key);
  void add(const std::string& key, const Assembled& entry);

 private:
  using Entries = std::list<std::pair<std::string, Assembled>>;

  std::mutex mutex_;
  Entries newest_first_;
  std::unordered_map<std::string, Entries::iterator> index_;
  std::size_t bytes_ = 0;
  std::size_t capacity_;
};

/// One file for each entry, shared by any number of processes.
class DiskCache {
 public:
  /// With no capacity, entries are never dropped, and reading one changes nothing.
  explicit DiskCache(std::filesystem::path folder, std::optional<std::uintmax_t> capacity = {})
      : folder_(std::move(folder)), capacity_(capacity) {}

  /// As LANEWISE_CACHE_DIR and LANEWISE_CACHE_MB say; none if there is no home or the size is 0.
  static std::optional<DiskCache> from_environment();
  /// The folder that LANEWISE_PRECOMPILED_DIR names, which must exist.
  static std::optional<DiskCache> precompiled_from_environment();

  [[nodiscard]] std::optional<Assembled> find(const std::string& key) const;
  /// Returns whether it could.
  bool add(const std::string& key, const Assembled& entry) const;

 private:
  [[nodiscard]] std::string_view ending() const;
  void evict() const;

  std::filesystem::path folder_;
  std::optional<std::uintmax_t> capacity_;
};

}  // namespace lanewise::inline LANEWISE_ABI::detail
