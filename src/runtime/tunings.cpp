// A tuning file is JSON:
//   {"format": "lanewise-tunings", "version": 1, "devices": {DEVICE: {PROBLEM: WINNER}}}

#include "runtime/files.hpp"

#include <lanewise/error.hpp>
#include <lanewise/runtime/tunings.hpp>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>
#include <nlohmann/json.hpp>

#include <mutex>

namespace lanewise::inline LANEWISE_ABI {
namespace {

using detail::fail;
using nlohmann::json;

constexpr const char* format_name = "lanewise-tunings";
constexpr int format_version = 1;

/// Reports what a plain parse would pass over: a repeated key, or nesting without end.
json parsed(const std::string& content, const std::function<void(const std::string&)>& refuse) {
  std::vector<std::set<std::string>> keys;
  const auto watch = [&](int depth, json::parse_event_t event, const json& value) {
    if (depth > 32) refuse("it is nested too deeply");
    if (event == json::parse_event_t::object_start) keys.emplace_back();
    if (event == json::parse_event_t::object_end) keys.pop_back();
    if (event == json::parse_event_t::key && !keys.back().insert(value).second)
      refuse(value.dump() + " appears twice");
    return true;
  };
  try {
    return json::parse(content, watch);
  } catch (const json::exception& error) {
    refuse(std::string("it must be JSON in UTF-8: ") + error.what());
  }
  return {};
}

json read_tuning_file(const std::string& path) {
  std::error_code problem;
  const std::optional<std::string> content = detail::read_file(path);
  if (!content || std::filesystem::is_directory(path, problem)) {
    fail(ErrorKind::argument, "cannot read tuning file ", path, ": ",
         content ? "it is a folder" : std::generic_category().message(errno));
  }
  const auto refuse = [&](const std::string& why) {
    fail(ErrorKind::argument, path, " is not a Lanewise tuning file: ", why);
  };
  json file = parsed(*content, refuse);
  if (!file.is_object() || file["format"] != format_name)
    refuse(detail::text(R"(it lacks "format": ")", format_name, '"'));
  if (!file["version"].is_number() || file["version"] < 1) refuse(R"(it needs a "version" number)");
  if (file["version"] != format_version) {
    fail(ErrorKind::argument, "tuning file ", path, " has version ", file["version"].dump(),
         " but this Lanewise reads up to ", format_version,
         "; upgrade Lanewise, or use another file");
  }
  if (!file["devices"].is_object()) refuse(R"("devices" must be an object)");
  for (const auto& [device, winners] : file["devices"].items()) {
    if (!winners.is_object()) refuse(detail::text("device '", device, "' must hold an object"));
    for (const auto& [name, winner] : winners.items()) {
      if (!winner.is_string()) refuse(detail::text("the winner of '", name, "' must be a string"));
    }
  }
  return file;
}

/// Keeps two savers from each missing the other's entries. The file itself is replaced, so the lock
/// is on its folder.
class FolderLock {
 public:
  explicit FolderLock(const std::string& file) {
    std::error_code problem;
    const auto whole = std::filesystem::absolute(detail::through_links(file), problem);
    folder_ = open(whole.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    while (folder_ >= 0 && flock(folder_, LOCK_EX) != 0 && errno == EINTR) {
    }
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() {
    if (folder_ >= 0) close(folder_);
  }

 private:
  int folder_;
};

}  // namespace

std::optional<std::string_view> Tunings::find(std::string_view problem) const {
  const std::shared_lock lock(mutex_);
  const auto found = winners_.find(problem);
  return found == winners_.end() ? std::nullopt : std::optional(found->second);
}

void Tunings::set(std::string_view problem, std::string_view winner) {
  try {
    (void)json({problem, winner}).dump();
  } catch (const json::exception&) {
    fail(ErrorKind::argument, "the names of a tuned problem and its winner must be UTF-8");
  }
  const std::scoped_lock lock(mutex_);
  winners_[std::string(problem)] = *texts_.emplace(winner).first;
  loaded_.erase(std::string(problem));
  empty_ = false;
}

void Tunings::clear() {
  const std::scoped_lock lock(mutex_);
  winners_.clear();
  loaded_.clear();
  empty_ = true;
}

std::size_t Tunings::load(const std::string& path) {
  const json winners = read_tuning_file(path).at("devices").value(device_name_, json::object());
  for (const auto& [problem, winner] : winners.items()) {
    set(problem, winner.get<std::string>());
    const std::scoped_lock lock(mutex_);
    loaded_.insert(problem);
  }
  return winners.size();
}

void Tunings::save(const std::string& path) const {
  const FolderLock folder_lock(path);
  std::error_code problem;
  const bool has_content = std::filesystem::is_regular_file(path, problem) &&
                           std::filesystem::file_size(path, problem) != 0;
  json file =
      has_content
          ? read_tuning_file(path)
          : json{{"format", format_name}, {"version", format_version}, {"devices", json::object()}};
  const std::shared_lock lock(mutex_);
  for (const auto& [name, winner] : winners_) {
    json& stored = file["devices"][device_name_][name];
    if (stored.is_null() || !loaded_.contains(name)) stored = winner;
  }
  detail::replace_file(path, file.dump(2) + '\n');
}

}  // namespace lanewise::inline LANEWISE_ABI
