#pragma once

// ptxas 12.8 to 13.3 drop the sign of a negated operand when they join two signed 32-bit min or max
// into one instruction. They do not take a subtraction that sets the carry for a negation.

#include <llvm/ADT/StringExtras.h>

#include <set>
#include <string>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::detail::lower {

/// LLVM makes negations of its own, so only its PTX shows them all.
inline std::string with_compared_negations_hidden(llvm::StringRef ptx) {
  using Words = llvm::SmallVector<llvm::StringRef, 4>;
  const auto words_of = [](llvm::StringRef line) {
    Words words;
    llvm::SplitString(line, words, " \t,;");
    words.resize(4);
    return words;
  };
  if (!ptx.contains("neg.s32")) return ptx.str();
  std::set<llvm::StringRef> compared;
  std::vector<Words> moves;
  for (const llvm::StringRef line : llvm::split(ptx, '\n')) {
    const Words words = words_of(line);
    if (words[0] == "min.s32" || words[0] == "max.s32") compared.insert({words[2], words[3]});
    if (words[0] == "mov.b32") moves.push_back(words);
  }
  for (std::size_t before = 0; std::exchange(before, compared.size()) != compared.size();) {
    for (const Words& move : moves) {
      if (compared.contains(move[1])) compared.insert(move[2]);
    }
  }
  std::string mended;
  for (const llvm::StringRef line : llvm::split(ptx.rtrim(), '\n')) {
    const Words words = words_of(line);
    mended += words[0] == "neg.s32" && compared.contains(words[1])
                  ? ("\tsub.cc.u32 \t" + words[1] + ", 0, " + words[2] + ";\n").str()
                  : line.str() + '\n';
  }
  return mended;
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
