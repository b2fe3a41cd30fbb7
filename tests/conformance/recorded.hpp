#pragma once

// What an H100 did with the conformance tests, so that a machine with no GPU can hold the simulator
// and the PTX spellings to it. h100.inc has one line for each fact. To renew it, run on a GPU
//
//   LANEWISE_RECORD=new.inc lanewise_tests --gtest_filter='Conformance/*gpu_llvm'
//   LC_ALL=C sort -u new.inc >tests/conformance/h100.inc

#include <lanewise/runtime/compile.hpp>

#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <set>
#include <sstream>
#include <string>

namespace lanewise::test {

/// It must be among the recorded ones, unless they are being made.
inline testing::AssertionResult is_recorded(const std::string& fact, bool on_gpu) {
  static const std::set<std::string> facts{
#include "conformance/h100.inc"
  };
  if (const char* path = std::getenv("LANEWISE_RECORD"); path != nullptr && on_gpu) {
    std::ofstream(path, std::ios::app) << detail::string_literal(fact) << ",\n";
  } else if (!facts.contains(fact)) {
    return testing::AssertionFailure()
           << "the H100's record lacks '" << fact << "'; see recorded.hpp";
  }
  return testing::AssertionSuccess();
}

/// The name, with its modifiers, of each instruction in the kernel's inline PTX.
inline std::set<std::string> spelled_instructions(const Kernel& kernel) {
  std::set<std::string> names;
  std::istringstream lines(to_cuda(kernel));
  for (std::string line; std::getline(lines, line);) {
    const std::size_t open = line.find("(\"", line.find("asm"));
    if (open == std::string::npos) continue;
    std::istringstream words(line.substr(open + 2, line.find('"', open + 2) - open - 2));
    for (std::string word; words >> word;) {
      if (word.ends_with(';')) word.pop_back();
      if (word.find('.') != std::string::npos && std::islower(word[0]) != 0) names.insert(word);
    }
  }
  return names;
}

}  // namespace lanewise::test
