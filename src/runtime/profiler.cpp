#include "runtime/files.hpp"
#include "runtime/recorder.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <map>
#include <set>

namespace lanewise::inline LANEWISE_ABI {

Profiler::Profiler(const Stream& stream, const ProfilerOptions& options) : stream_(stream) {
  stream_.recorder_ = nullptr;
  stream_.recorder_ = std::make_shared<detail::Recorder>(stream_, options);
}

std::vector<ProfiledSpan> Profiler::spans() const { return stream_.recorder_->read().spans; }
std::int64_t Profiler::dropped_spans() const { return stream_.recorder_->read().dropped; }

// The Trace Event format. Each block of each launch is a process, and each warp a thread.
void Profiler::save(const std::string& path) const {
  using nlohmann::json;
  const detail::Recorder::Recorded recorded = stream_.recorder_->read();
  json events = json::array();
  std::map<std::pair<int, int>, int> processes;
  std::set<int> threads;
  for (const ProfiledSpan& span : recorded.spans) {
    const auto [entry, is_new] =
        processes.emplace(std::pair(span.launch, span.block), processes.size() + 1);
    // Perfetto wants every thread's number to be its own, and no process's.
    const int process = 64 * entry->second;
    const int thread = process + 1 + span.warp;
    const auto label = [&](const char* what, const std::string& name) {
      events.push_back({{"ph", "M"},
                        {"name", what},
                        {"pid", process},
                        {"tid", thread},
                        {"args", {{"name", name}}}});
    };
    if (is_new)
      label("process_name",
            fmt::format("{}, launch {}, block {}", span.kernel, span.launch, span.block));
    if (threads.insert(thread).second)
      label("thread_name",
            fmt::format("{}{}warp {}", span.role, span.role.empty() ? "" : ", ", span.warp));
    events.push_back({{"ph", "X"},
                      {"name", span.name},
                      {"pid", process},
                      {"tid", thread},
                      {"ts", static_cast<double>(span.begin) / 1e3},
                      {"dur", static_cast<double>(span.end - span.begin) / 1e3}});
  }
  const json trace{
      {"traceEvents", events},
      {"displayTimeUnit", "ns"},
      {"otherData", {{"device", stream_.device().name()}, {"dropped_spans", recorded.dropped}}}};
  detail::replace_file(path, trace.dump(-1, ' ', false, json::error_handler_t::replace) + '\n');
}

}  // namespace lanewise::inline LANEWISE_ABI
