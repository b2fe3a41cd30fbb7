// For `./dev fuzz`.

#include "fuzz/parsers.hpp"

#include <cstdint>
#include <fstream>
#include <string>

/// Puts the samples in the corpus folder, which is the last argument.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  const std::string corpus = (*arguments)[*count - 1];
  int number = 0;
  for (const std::string& sample : lanewise::test::parser_samples())
    std::ofstream(corpus + "/sample" + std::to_string(number++)) << sample;
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  (void)lanewise::test::parse_any({reinterpret_cast<const char*>(data), size});
  return 0;
}
