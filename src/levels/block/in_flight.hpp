#pragma once

#include "levels/block/product.hpp"

#include <deque>

namespace lanewise::inline LANEWISE_ABI::levels {

/// The wgmma products that have been started. Each is waited for only when something needs its
/// result or its factors' memory, so that the steps in between run beside it.
class InFlight {
 public:
  /// What a product keeps busy.
  struct Claim {
    enum class On : std::uint8_t { step, ring, buffer };

    On on;
    std::size_t which;

    static Claim step(int number) { return {On::step, static_cast<std::size_t>(number)}; }
    bool operator==(const Claim&) const = default;
  };
  using Claims = std::vector<Claim>;
  using Sums = std::vector<Accumulator>;

  /// `deliver` gets the sums' values once they are done.
  void add(Sums sums, Claims claims, std::function<void(const std::vector<Value>&)> deliver);
  /// The sums of this step, if they are the newest, for another product to add to with no wait.
  /// The next `add` inherits their claims.
  std::optional<Sums> take_over(int step);

  /// Waits for the products that have this claim, and so for all older ones.
  void free(Claim claim);
  void finish_all();
  /// Runs the action once the claim is free, which may be now. Until then `also` is claimed too.
  void once_free(Claim claim, std::function<void()> action, std::optional<Claim> also = {});

 private:
  struct Started {
    Sums sums;
    Claims claims;
    std::function<void(const std::vector<Value>&)> deliver;
    std::vector<std::function<void()>> afterwards{};
  };

  /// How many must finish before the claim is free.
  [[nodiscard]] std::size_t before_free(Claim claim) const;
  void finish_oldest(std::size_t count);

  /// Oldest first.
  std::deque<Started> started_;
};

}  // namespace lanewise::inline LANEWISE_ABI::levels
