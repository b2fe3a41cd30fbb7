#pragma once

#include <lanewise/dsl/control.hpp>
#include <lanewise/dsl/hierarchy.hpp>

#include <functional>

namespace lanewise::inline LANEWISE_ABI::kit {

/// For whole warps: the last index below `count` that `passes`, where those that pass come first.
/// Index 0 always does. The lanes try 32 at a time, and must read nothing unless `tried`.
inline Value last_passing(
    const Value& count,
    const std::function<Value(const Value& index, const Value& tried)>& passes) {
  Var low(0);
  Var span(count);
  loop_while([&] { return span > 1; },
             [&] {
               const Value step = (span + 31) >> 5;
               const Value ahead = thread::lane() * step;
               const Value tried = (ahead > 0) & (ahead < span);
               const Value passed =
                   popcount(warp::ballot(tried & passes(low + ahead, tried))) * step;
               low += passed;
               span = min(step, span - passed);
             });
  return low;
}

}  // namespace lanewise::inline LANEWISE_ABI::kit
