#pragma once

#include <lanewise/runtime/buffer.hpp>
#include <lanewise/runtime/profiler.hpp>

#include <chrono>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::detail {

/// Launches recording copies of kernels for a Profiler, and keeps what they record.
class Recorder {
 public:
  struct Recorded {
    std::vector<ProfiledSpan> spans;
    std::int64_t dropped = 0;
  };

  Recorder(const Stream& stream, const ProfilerOptions& options);

  /// Returns false, having launched nothing, for a kernel with no spans.
  bool launch(const Kernel& kernel, Grid grid, std::span<const LaunchArgument> arguments);
  Recorded read();

 private:
  struct Copy {
    Kernel original;
    std::vector<std::string> names;
    std::optional<Function> function;
  };
  struct Launch {
    const Copy* copy;
    Buffer records;
    std::chrono::steady_clock::time_point queued;
  };

  const Copy& copy_of(const Kernel& kernel);

  Stream stream_;
  ProfilerOptions options_;
  std::mutex mutex_;
  std::list<Copy> copies_;
  std::vector<Launch> launches_;
};

}  // namespace lanewise::inline LANEWISE_ABI::detail
