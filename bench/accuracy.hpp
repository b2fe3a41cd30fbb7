#pragma once

#include <lanewise/runtime.hpp>

namespace lanewise::bench {

/// Prints attention's error against float64 beside cuDNN's, from flat weights to very peaked ones.
/// Returns whether the two are alike.
bool compare_accuracy(const Stream& stream);

}  // namespace lanewise::bench
