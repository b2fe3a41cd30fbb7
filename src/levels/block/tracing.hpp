#pragma once

#include "levels/block/step.hpp"

#include <lanewise/levels/block_kernel.hpp>

namespace lanewise::inline LANEWISE_ABI {

struct detail::BlockDefinition {
  std::string name;
  std::vector<BlockParameter> parameters;
  std::function<void(const std::vector<BlockArgument>&)> body;
  BlockOptions options;
  CallSite site;
  /// For errors: where it was defined, and its name.
  std::string label;
};

namespace levels {

/// All that a traced kernel depends on.
struct Variant {
  std::shared_ptr<const detail::BlockDefinition> definition;
  Target target;
  /// What the plan may spend.
  std::int64_t shared_bytes;
  int cluster;
  bool may_pair = false;
  /// One for each argument of the launch; a scalar has rank 0.
  std::vector<TensorFacts> facts{};
  std::vector<std::int64_t> constants{};
  detail::Lease lease{};

  std::array<detail::Lease*, 1> leases() { return {&lease}; }
  bool operator==(const Variant&) const = default;
};

Kernel trace_variant(const Variant& variant);

/// A launch, with its constants taken out.
struct BlockCall {
  BlockCall(const std::shared_ptr<const detail::BlockDefinition>& definition, Target target,
            const std::vector<LaunchArgument>& given,
            const DeviceLimits& limits = {1, INT32_MAX, INT32_MAX});

  Variant variant;
  std::vector<LaunchArgument> arguments;

 private:
  /// Of the newest argument.
  void note_overlaps();
};

}  // namespace levels
}  // namespace lanewise::inline LANEWISE_ABI
