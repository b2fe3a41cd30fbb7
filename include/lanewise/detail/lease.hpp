#pragma once

#include <lanewise/version.hpp>

#include <memory>

namespace lanewise::inline LANEWISE_ABI::detail {

/// Shared by a user's object and its copies, but not by the configs that a device keeps. Once it
/// has gone, nothing can ask for that object's kernels again, and the device frees them.
struct Lease {
  static Lease open() { return {std::make_shared<const int>()}; }
  /// No part of what a kernel depends on.
  bool operator==(const Lease& /*other*/) const { return true; }

  std::shared_ptr<const void> token;
};

}  // namespace lanewise::inline LANEWISE_ABI::detail
