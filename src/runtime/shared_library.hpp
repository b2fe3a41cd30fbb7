#pragma once

#include <lanewise/error.hpp>

#include <dlfcn.h>

#include <string>

namespace lanewise::inline LANEWISE_ABI::detail {

/// A library opened at run time, and never closed.
class SharedLibrary {
 public:
  explicit SharedLibrary(const std::string& path)
      : path_(path), handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {}

  [[nodiscard]] bool is_open() const { return handle_ != nullptr; }

  template <class Signature>
  Signature* find(const char* name) const {
    void* symbol = dlsym(handle_, name);
    if (symbol == nullptr) {
      fail(ErrorKind::device, path_, " has no ", name, "; update it to a version for CUDA 13");
    }
    return reinterpret_cast<Signature*>(symbol);
  }

 private:
  std::string path_;
  void* handle_;
};

}  // namespace lanewise::inline LANEWISE_ABI::detail
