#pragma once

// During `warm_up`, each call names the kernels that it would choose at other lengths.

#include <lanewise/ops/warm_up.hpp>
#include <lanewise/runtime/device.hpp>

#include <algorithm>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::support {

class WantedKernels {
 public:
  /// Null unless this thread is within `warm_up`.
  static WantedKernels* current();

  template <class Config>
  void add(const Device& device, Kernel (*make)(const Config&), const Config& config) {
    const Load<Config> wanted{device, make, config};
    const auto is_same = [&](const std::function<void()>& other) {
      const auto* load = other.target<Load<Config>>();
      return load != nullptr && *load == wanted;
    };
    if (std::ranges::none_of(loads_, is_same)) loads_.emplace_back(wanted);
  }

  [[nodiscard]] const std::vector<std::function<void()>>& loads() const { return loads_; }

 private:
  template <class Config>
  struct Load {
    Device device;
    Kernel (*make)(const Config&);
    Config config;

    void operator()() const { (void)device.load(make, config); }
    bool operator==(const Load&) const = default;
  };

  std::vector<std::function<void()>> loads_;
};

}  // namespace lanewise::inline LANEWISE_ABI::support
