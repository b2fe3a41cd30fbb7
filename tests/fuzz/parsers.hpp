#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lanewise::test {

/// Gives the rest of `input` to the parser that its first byte chooses, and returns whether that
/// accepted it. Throws if it is refused by anything but an Error with a message, or if what was
/// read does not print back to text that means the same.
bool parse_any(std::string_view input);

/// At least one for each parser. All are accepted.
std::vector<std::string> parser_samples();

}  // namespace lanewise::test
