#pragma once

#include "support/row_tuning.hpp"
#include "support/staging.hpp"

#include <functional>
#include <optional>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::levels {

/// The kernels of one call. All are loaded and checked before any runs, so a call that is refused
/// has written nothing.
class Launches {
 public:
  Launches(const Stream& stream, const detail::Lease& lease)
      : room(stream.device()),
        limits(stream.device().limits()),
        stream_(&stream),
        lease_(&lease),
        temporaries_(stream) {}
  /// Only traces them, as if for a large device.
  explicit Launches(Target target) : room(target), limits{132, INT32_MAX, INT32_MAX} {}

  /// Returns how many of its blocks run at once.
  template <class Config>
  std::int64_t load(Kernel (*make)(const Config&), Config& config) {
    if (stream_ == nullptr) {
      traced.push_back(make(config));
      return limits.multiprocessors;
    }
    config.lease = *lease_;
    launches_.push_back({stream_->device().load(make, config)});
    return launches_.back().function.resident_blocks();
  }

  /// Of the kernel that was loaded last.
  void launch(std::int64_t blocks, std::vector<LaunchArgument> arguments) {
    if (stream_ == nullptr) return;
    launches_.back().blocks = blocks;
    launches_.back().arguments = std::move(arguments);
  }

  /// Adds a call of the library, which `check` refuses now if it would be refused then.
  void call(std::function<void(const Stream&)> run,
            const std::function<void(const Device&)>& check = {}) {
    if (stream_ == nullptr) return;
    if (check) check(stream_->device());
    calls_.emplace_back(launches_.size(), std::move(run));
  }

  /// Row-major, and kept until the kernels have run.
  TensorView scratch(DType type, const Dims& shape) {
    return temporaries_ ? temporaries_->dense(type, shape) : TensorView(nullptr, type, shape);
  }

  void run() const {
    // An empty grid only checks the arguments.
    for (std::size_t i = calls_.empty() ? 1 : 0; i < launches_.size(); ++i)
      launches_[i].function.launch(*stream_, 0, launches_[i].arguments);
    auto call = calls_.begin();
    for (std::size_t i = 0; i <= launches_.size(); ++i) {
      for (; call != calls_.end() && call->first == i; ++call) call->second(*stream_);
      if (i < launches_.size())
        launches_[i].function.launch(*stream_, launches_[i].blocks, launches_[i].arguments);
    }
  }

  [[nodiscard]] bool only_traces() const { return stream_ == nullptr; }

  support::RowRoom room;
  DeviceLimits limits;
  std::vector<Kernel> traced;

 private:
  struct Launch {
    Function function;
    std::int64_t blocks = 0;
    std::vector<LaunchArgument> arguments{};
  };

  const Stream* stream_ = nullptr;
  const detail::Lease* lease_ = nullptr;
  std::optional<support::Temporaries> temporaries_;
  std::vector<Launch> launches_;
  /// Each with the number of launches before it.
  std::vector<std::pair<std::size_t, std::function<void(const Stream&)>>> calls_;
};

}  // namespace lanewise::inline LANEWISE_ABI::levels
