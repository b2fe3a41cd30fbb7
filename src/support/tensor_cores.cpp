#include "support/tensor_cores.hpp"

#include "support/checks.hpp"

#include <cstdlib>
#include <string>

namespace lanewise::inline LANEWISE_ABI::support {

bool forces_portable(bool option) {
  // Read once, since every call asks.
  static const bool everywhere = [] {
    const char* set = std::getenv("LANEWISE_PORTABLE");
    const std::string value = set != nullptr ? set : "";
    if (!value.empty() && value != "0" && value != "1")
      Checks("LANEWISE_PORTABLE").refuse("it must be 0 or 1, not '{}'", value);
    return value == "1";
  }();
  return option || everywhere;
}

}  // namespace lanewise::inline LANEWISE_ABI::support
