#pragma once

#include <lanewise/version.hpp>

#include <utility>

namespace lanewise::inline LANEWISE_ABI::detail {

/// This thread's own T, one for each Tag. Unlike a `thread_local` it can be used from a static's
/// destructor, which runs after the thread's own have.
template <class T, class Tag>
T& per_thread() {
  thread_local T* object = nullptr;
  if (object == nullptr) {
    struct Owner {
      ~Owner() { delete std::exchange(object, nullptr); }
    };
    [[maybe_unused]] thread_local const Owner owner;
    object = new T();
  }
  return *object;
}

}  // namespace lanewise::inline LANEWISE_ABI::detail
