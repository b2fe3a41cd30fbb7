#pragma once

#include <lanewise/error.hpp>

#include <gtest/gtest.h>

#include <functional>
#include <initializer_list>
#include <string>

namespace lanewise::test {

inline testing::AssertionResult contains(const std::string& text,
                                         std::initializer_list<std::string> pieces) {
  for (const std::string& piece : pieces) {
    if (text.find(piece) == std::string::npos) {
      return testing::AssertionFailure() << "'" << piece << "' is not in:\n" << text;
    }
  }
  return testing::AssertionSuccess();
}

/// Whether `action` throws an Error of this kind whose message has every piece.
inline testing::AssertionResult fails(ErrorKind kind, std::initializer_list<std::string> pieces,
                                      const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.kind() != kind)
      return testing::AssertionFailure() << "another kind of error: " << error.what();
    return contains(error.what(), pieces);
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace lanewise::test
