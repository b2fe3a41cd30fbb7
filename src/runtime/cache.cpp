#include "runtime/cache.hpp"

#include "runtime/files.hpp"

#include <lanewise/error.hpp>

#include <fmt/format.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <random>
#include <tuple>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::detail {
namespace {

namespace fs = std::filesystem;

// An entry is: this line; the hash of the key and the rest; the log; a zero byte; the cubin.
constexpr std::string_view format_line = "lanewise cache entry 1\n";
constexpr std::size_t hash_length = 32;

std::size_t bytes_of(const Assembled& entry) { return entry.cubin.size() + entry.log.size(); }

std::uintmax_t capacity_from_environment() {
  const std::string given = environment("LANEWISE_CACHE_MB").value_or("1024");
  std::uint32_t megabytes = 0;
  const auto [end, problem] = std::from_chars(given.data(), given.data() + given.size(), megabytes);
  if (problem != std::errc() || *end != '\0') {
    fail(ErrorKind::argument, "LANEWISE_CACHE_MB must be a whole number of megabytes, not '", given,
         "'");
  }
  return std::uintmax_t{megabytes} << 20;
}

/// Eviction looks at every file, which in a full cache takes longer than compiling. So a process
/// does it for its first entry, and then for each hundredth of the capacity that it adds.
bool is_due_for_eviction(std::uintmax_t bytes, std::uintmax_t capacity) {
  static std::atomic<std::uintmax_t> added = 0;
  const std::uintmax_t before = added.fetch_add(bytes);
  const std::uintmax_t interval = std::max<std::uintmax_t>(capacity / 100, 1);
  return before == 0 || before / interval != (before + bytes) / interval;
}

}  // namespace

std::string content_hash(std::string_view content) {
  const XXH128_hash_t hash = XXH3_128bits(content.data(), content.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::optional<Assembled> MemoryCache::find(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  const auto found = index_.find(key);
  if (found == index_.end()) return std::nullopt;
  newest_first_.splice(newest_first_.begin(), newest_first_, found->second);
  return found->second->second;
}

void MemoryCache::add(const std::string& key, const Assembled& entry) {
  const std::scoped_lock lock(mutex_);
  if (index_.contains(key)) return;
  index_[key] = newest_first_.emplace(newest_first_.begin(), key, entry);
  for (bytes_ += bytes_of(entry); bytes_ > capacity_; newest_first_.pop_back()) {
    bytes_ -= bytes_of(newest_first_.back().second);
    index_.erase(newest_first_.back().first);
  }
}

std::optional<DiskCache> DiskCache::from_environment() {
  const std::uintmax_t capacity = capacity_from_environment();
  if (capacity == 0) return std::nullopt;
  if (const auto folder = environment("LANEWISE_CACHE_DIR")) return DiskCache(*folder, capacity);
  if (const auto caches = environment("XDG_CACHE_HOME"))
    return DiskCache(*caches + "/lanewise", capacity);
  if (const auto home = environment("HOME")) return DiskCache(*home + "/.cache/lanewise", capacity);
  return std::nullopt;
}

std::optional<DiskCache> DiskCache::precompiled_from_environment() {
  const std::optional<std::string> folder = environment("LANEWISE_PRECOMPILED_DIR");
  if (!folder) return std::nullopt;
  if (std::error_code problem; !fs::is_directory(*folder, problem))
    fail(ErrorKind::argument, "LANEWISE_PRECOMPILED_DIR is '", *folder, "', which is not a folder");
  return DiskCache(*folder);
}

// Eviction removes only files that it can tell are its own, by their ending.
std::string_view DiskCache::ending() const { return capacity_ ? ".lanewise-jit" : ".lanewise-aot"; }

std::optional<Assembled> DiskCache::find(const std::string& key) const {
  const fs::path path = folder_ / text(key, ending());
  const std::string content = read_file(path).value_or("");
  const std::size_t body_start = format_line.size() + hash_length;
  if (!content.starts_with(format_line) || content.size() < body_start) return std::nullopt;
  const std::string body = content.substr(body_start);
  if (content.substr(format_line.size(), hash_length) != content_hash(key + body))
    return std::nullopt;

  std::error_code read_only;
  if (capacity_) fs::last_write_time(path, fs::file_time_type::clock::now(), read_only);
  const std::size_t log_end = body.find('\0');
  return Assembled{.cubin = body.substr(log_end + 1), .log = body.substr(0, log_end)};
}

bool DiskCache::add(const std::string& key, const Assembled& entry) const {
  std::error_code problem;
  fs::create_directories(folder_, problem);
  const std::string body = text(entry.log, '\0', entry.cubin);
  // Readers see the whole entry or none of it. A draft left by a crash is evicted in its turn.
  std::random_device random;
  const fs::path draft = folder_ / text(key, '.', random(), random(), ending());
  const bool written = write_file(draft, text(format_line, content_hash(key + body), body));
  if (written) fs::rename(draft, folder_ / text(key, ending()), problem);
  const bool added = written && !problem;
  fs::remove(draft, problem);
  if (capacity_ && is_due_for_eviction(body.size(), *capacity_)) evict();
  return added;
}

void DiskCache::evict() const {
  std::vector<std::tuple<fs::file_time_type, std::uintmax_t, fs::path>> entries;
  std::uintmax_t total = 0;
  std::error_code problem;
  for (fs::directory_iterator file(folder_, problem); !problem && file != fs::directory_iterator();
       file.increment(problem)) {
    std::error_code vanished;
    const std::uintmax_t bytes = file->file_size(vanished);
    if (vanished || file->path().extension() != ending()) continue;
    entries.emplace_back(file->last_write_time(vanished), bytes, file->path());
    total += bytes;
  }
  std::ranges::sort(entries);
  for (const auto& [used, bytes, path] : entries) {
    if (total <= *capacity_) break;
    fs::remove(path, problem);
    total -= bytes;
  }
}

}  // namespace lanewise::inline LANEWISE_ABI::detail
