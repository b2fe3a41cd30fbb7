#pragma once

// For writing a ScoreModifier.

#include <lanewise/dsl/tile_math.hpp>
#include <lanewise/kit/rows/indexed.hpp>
#include <lanewise/ops/attention.hpp>

#include <cstddef>
#include <variant>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {

/// What a modifier has besides the scores. Positions are i32s within the sequence, and can lie past
/// its end; those scores are dropped afterwards.
struct ScoreContext {
  /// The modifier's input number `i`: an f32, or an i32 if an integer was given.
  [[nodiscard]] const Value& number(std::size_t i) const { return input<Value>(i, "number"); }
  /// Read it with `gather`.
  [[nodiscard]] const GlobalTensor& tensor(std::size_t i) const {
    return input<GlobalTensor>(i, "tensor");
  }

  Value batch;
  /// These three have one value for each row.
  Tile head;
  Tile query;
  Tile own_key;
  /// This has one for each score.
  Tile key;
  std::vector<std::variant<Value, GlobalTensor>> inputs;

 private:
  template <class Kind>
  [[nodiscard]] const Kind& input(std::size_t i, const char* kind) const {
    const Kind* found = i < inputs.size() ? std::get_if<Kind>(&inputs[i]) : nullptr;
    if (found == nullptr) {
      detail::fail(ErrorKind::argument, "attention: a modifier reads input ", i, " as a ", kind,
                   ", but was not given one there; see ScoreModifier::with");
    }
    return *found;
  }
};

}  // namespace lanewise::inline LANEWISE_ABI
