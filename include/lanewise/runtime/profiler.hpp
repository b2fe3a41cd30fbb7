#pragma once

#include <lanewise/runtime/device.hpp>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {

struct ProfilerOptions {
  /// The first this many blocks of each launch are recorded.
  int blocks = 8;
  /// Spans that a warp begins beyond this many are dropped.
  int spans_per_warp = 1024;
};

/// One warp's pass through a `profile::Span`.
struct ProfiledSpan {
  std::string name;
  std::string kernel;
  /// Counts the profiler's launches.
  int launch;
  int block;
  int warp;
  /// The warp's `Role::name`, if it has one.
  std::string role;
  /// Nanoseconds from the earliest span. A simulator counts its cluster's instructions instead.
  std::int64_t begin;
  std::int64_t end;
};

/// Records the spans of every kernel launched on its stream, the library's included.
class LANEWISE_API Profiler {
 public:
  explicit Profiler(const Stream& stream, const ProfilerOptions& options = {});

  /// The same queue of work. Launches on it run a recording copy of their kernel, and allocate.
  [[nodiscard]] const Stream& stream() const { return stream_; }

  /// All three wait for the device.
  [[nodiscard]] std::vector<ProfiledSpan> spans() const;
  [[nodiscard]] std::int64_t dropped_spans() const;
  /// Writes a trace in the JSON form that Perfetto opens.
  void save(const std::string& path) const;

 private:
  Stream stream_;
};

}  // namespace lanewise::inline LANEWISE_ABI
