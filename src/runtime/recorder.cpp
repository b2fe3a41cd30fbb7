#include "runtime/recorder.hpp"

#include "lower/record_spans.hpp"

#include <lanewise/error.hpp>

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI::detail {
namespace {

using lower::SpanRecord;

int warps_of(const Kernel& kernel) { return (kernel.threads() + 31) / 32; }

std::string role_of(const Kernel& kernel, int warp) {
  for (const ir::NamedRole& role : module_of(kernel).roles) {
    if (warp >= role.first_warp && warp < role.first_warp + role.warps) return role.name;
  }
  return {};
}

/// The clock has 32 bits, so each reading is taken as the nearest to the one before, moved on by
/// what the host saw pass in between.
class Unwrapped {
 public:
  void pass(std::int64_t nanoseconds) {
    time_ += nanoseconds;
    if (last_) *last_ += static_cast<std::uint32_t>(nanoseconds);
  }

  std::int64_t operator()(std::uint32_t reading) {
    time_ += static_cast<std::int32_t>(reading - last_.value_or(reading));
    last_ = reading;
    return time_;
  }

 private:
  std::optional<std::uint32_t> last_;
  std::int64_t time_ = 0;
};

}  // namespace

Recorder::Recorder(const Stream& stream, const ProfilerOptions& options)
    : stream_(stream), options_(options) {
  if (options.blocks < 1 || options.spans_per_warp < 1 ||
      std::int64_t{options.blocks} * options.spans_per_warp > 1 << 22) {
    fail(ErrorKind::argument, "a profiler's blocks and spans_per_warp must be positive, with a ",
         "product of at most 2^22; got ", options.blocks, " and ", options.spans_per_warp);
  }
}

const Recorder::Copy& Recorder::copy_of(const Kernel& kernel) {
  for (const Copy& copy : copies_) {
    if (&module_of(copy.original) == &module_of(kernel)) return copy;
  }
  ir::Module module = module_of(kernel);
  Copy copy{kernel, lower::record_spans(module, options_.blocks, options_.spans_per_warp), {}};
  if (!copy.names.empty()) copy.function = stream_.device().load(make_kernel(std::move(module)));
  return copies_.emplace_back(std::move(copy));
}

bool Recorder::launch(const Kernel& kernel, Grid grid, std::span<const LaunchArgument> arguments) {
  const std::scoped_lock lock(mutex_);
  const Copy& copy = copy_of(kernel);
  if (!copy.function) return false;
  const std::int64_t rows =
      std::min<std::int64_t>(options_.blocks, grid.x * grid.y * grid.z) * warps_of(kernel);
  const std::vector<std::byte> zeros(
      static_cast<std::size_t>(rows * (options_.spans_per_warp + 1)) * sizeof(SpanRecord));
  const Buffer records(stream_.device(), zeros.size());
  records.write(zeros);
  std::vector<LaunchArgument> extended(arguments.begin(), arguments.end());
  extended.emplace_back(TensorView(records.data(), u32, {std::ssize(zeros) / 4}));
  copy.function->launch(stream_, grid, extended);
  launches_.push_back({&copy, records, std::chrono::steady_clock::now()});
  return true;
}

Recorder::Recorded Recorder::read() {
  const std::scoped_lock lock(mutex_);
  const auto row_length = static_cast<std::size_t>(options_.spans_per_warp) + 1;
  Recorded all;
  Unwrapped unwrapped;
  for (const Launch& launch : launches_) {
    if (&launch != launches_.data() && !stream_.device().is_simulator())
      unwrapped.pass(std::chrono::nanoseconds(launch.queued - std::prev(&launch)->queued).count());
    const Kernel& kernel = launch.copy->original;
    std::vector<SpanRecord> records(launch.records.size() / sizeof(SpanRecord));
    launch.records.read(std::as_writable_bytes(std::span(records)));
    for (std::size_t i = 0; i < records.size(); ++i) {
      const SpanRecord& record = records[i];
      if (i % row_length == 0) {
        all.dropped +=
            std::max<std::int64_t>(std::int64_t{record.name} - options_.spans_per_warp, 0);
      } else if (record.name != 0) {
        const auto warp = static_cast<int>(i / row_length);
        const std::int64_t begin = unwrapped(record.begin);
        all.spans.push_back({.name = launch.copy->names.at(record.name - 1),
                             .kernel = kernel.name(),
                             .launch = static_cast<int>(&launch - launches_.data()),
                             .block = warp / warps_of(kernel),
                             .warp = warp % warps_of(kernel),
                             .role = role_of(kernel, warp % warps_of(kernel)),
                             .begin = begin,
                             .end = begin + (record.end - record.begin)});
      }
    }
  }
  const std::int64_t earliest =
      all.spans.empty() ? 0 : std::ranges::min(all.spans, {}, &ProfiledSpan::begin).begin;
  for (ProfiledSpan& span : all.spans) {
    span.begin -= earliest;
    span.end -= earliest;
  }
  return all;
}

}  // namespace lanewise::inline LANEWISE_ABI::detail
