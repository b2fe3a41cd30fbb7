#include "levels/block/in_flight.hpp"

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI::levels {

void InFlight::add(Sums sums, Claims claims,
                   std::function<void(const std::vector<Value>&)> deliver) {
  const bool inherits = !started_.empty() && started_.back().sums.empty();
  Started& own = inherits ? started_.back() : started_.emplace_back();
  own.sums = std::move(sums);
  own.claims.insert(own.claims.end(), claims.begin(), claims.end());
  own.deliver = std::move(deliver);
}

std::optional<InFlight::Sums> InFlight::take_over(int step) {
  if (started_.empty() || before_free(Claim::step(step)) != started_.size()) return std::nullopt;
  return std::exchange(started_.back().sums, {});
}

std::size_t InFlight::before_free(Claim claim) const {
  std::size_t count = started_.size();
  while (count > 0 && std::ranges::count(started_[count - 1].claims, claim) == 0) --count;
  return count;
}

void InFlight::free(Claim claim) { finish_oldest(before_free(claim)); }
void InFlight::finish_all() { finish_oldest(started_.size()); }

void InFlight::once_free(Claim claim, std::function<void()> action, std::optional<Claim> also) {
  const std::size_t count = before_free(claim);
  if (count == 0) return action();
  started_[count - 1].afterwards.push_back(std::move(action));
  if (also) started_[count - 1].claims.push_back(*also);
}

void InFlight::finish_oldest(std::size_t count) {
  // Each accumulator's product is a group of its own.
  constexpr std::size_t most_pending = 7;
  std::size_t pending = 0;
  for (std::size_t i = count; i < started_.size(); ++i) pending += started_[i].sums.size();
  for (; count > 0; --count) {
    Started oldest = std::move(started_.front());
    started_.pop_front();
    std::vector<Value> values;
    for (Accumulator& sum : oldest.sums) {
      const Tile done = sum.wait(static_cast<int>(std::min(pending, most_pending)));
      for (const Value& value : done.values()) values.push_back(value);
    }
    oldest.deliver(values);
    for (const std::function<void()>& action : oldest.afterwards) action();
  }
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
