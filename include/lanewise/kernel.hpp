#pragma once

#include <lanewise/ir/module.hpp>
#include <lanewise/ir/print.hpp>
#include <lanewise/target.hpp>

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

namespace lanewise::inline LANEWISE_ABI {

class Kernel;

namespace detail {

inline Kernel make_kernel(ir::Module module);
inline const ir::Module& module_of(const Kernel& kernel);

}  // namespace detail

/// A traced and verified kernel. It is immutable, cheap to copy, and tied to no device.
class Kernel {
 public:
  [[nodiscard]] const std::string& name() const { return detail::module_of(*this).name; }
  [[nodiscard]] Target target() const { return detail::module_of(*this).target; }
  [[nodiscard]] int threads() const { return detail::module_of(*this).threads; }
  [[nodiscard]] int cluster() const { return detail::module_of(*this).cluster; }
  [[nodiscard]] std::int64_t shared_bytes() const { return detail::module_of(*this).shared_bytes; }

  /// The IR, for reading. Its form may change between versions.
  friend std::string to_string(const Kernel& kernel) {
    return detail::ir::Printer::run(detail::module_of(kernel));
  }

 private:
  explicit Kernel(detail::ir::Module module)
      : module_(std::make_shared<const detail::ir::Module>(std::move(module))) {}

  friend Kernel detail::make_kernel(detail::ir::Module module);
  friend const detail::ir::Module& detail::module_of(const Kernel& kernel);

  std::shared_ptr<const detail::ir::Module> module_;
};

inline Kernel detail::make_kernel(ir::Module module) { return Kernel(std::move(module)); }
inline const detail::ir::Module& detail::module_of(const Kernel& kernel) {
  kernel.module_->stamp.check();
  return *kernel.module_;
}

}  // namespace lanewise::inline LANEWISE_ABI
