#pragma once

#include <lanewise/detail/per_thread.hpp>
#include <lanewise/runtime/function.hpp>

#include <vector>

namespace lanewise::inline LANEWISE_ABI::support {

/// This thread's list for `User`. It is reused, so a warm call allocates nothing.
template <class T, class User>
std::vector<T>& emptied_list() {
  auto& list = detail::per_thread<std::vector<T>, User>();
  list.clear();
  return list;
}

template <class User>
std::vector<LaunchArgument>& emptied_arguments() {
  return emptied_list<LaunchArgument, User>();
}

}  // namespace lanewise::inline LANEWISE_ABI::support
