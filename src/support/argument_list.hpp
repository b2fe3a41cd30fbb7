#pragma once

#include <lanewise/detail/per_thread.hpp>
#include <lanewise/runtime/function.hpp>

#include <vector>

namespace lanewise::inline LANEWISE_ABI::support {

/// This thread's list for the launches of `User`. It is reused, so a warm call allocates nothing.
template <class User>
std::vector<LaunchArgument>& emptied_arguments() {
  auto& arguments = detail::per_thread<std::vector<LaunchArgument>, User>();
  arguments.clear();
  return arguments;
}

}  // namespace lanewise::inline LANEWISE_ABI::support
