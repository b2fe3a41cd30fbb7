#pragma once

#include "api/op.hpp"

namespace lanewise::inline LANEWISE_ABI::api {

/// In the order of their names.
LANEWISE_API const std::vector<const Op*>& library_ops();
LANEWISE_API const Op& library_op(std::string_view name);

/// Those of every op, and the copies that they share. The upper levels' are traced at once.
LANEWISE_API std::vector<Variant> library_variants(Target target, bool with_upper_levels = true);

/// For a function that gives a class derived from Op.
template <auto Define>
const Op& erased() {
  return Define();
}

/// One of these at namespace scope, beside an op's definition, adds it to the library.
class Registration {
 public:
  explicit Registration(const Op& (*define)()) noexcept;

  [[nodiscard]] const Op& op() const { return define_(); }

 private:
  friend const std::vector<const Op*>& library_ops();

  const Op& (*define_)();
  const Registration* previous_;
};

}  // namespace lanewise::inline LANEWISE_ABI::api
