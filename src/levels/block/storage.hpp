#pragma once

#include "levels/block/in_flight.hpp"
#include "levels/block/plan.hpp"

#include <deque>
#include <map>

namespace lanewise::inline LANEWISE_ABI::levels {

/// A block kernel's shared and tensor memory. Make it before the roles.
class Storage {
 public:
  explicit Storage(const Plan& plan);

  // In the fetching threads.
  void fetch(std::size_t ring,
             const std::function<void(const SharedTensor&, const MBarrier&)>& start);
  /// The next value that is posted.
  Value receive(DType type);

  // In the computing threads.
  SharedTensor wait(std::size_t ring);
  /// Once no product reads it.
  void release(std::size_t ring);
  /// A value that is the same in all of them.
  void post(const Value& item);

  enum class Use : std::uint8_t { conversion, first_factor, second_factor };
  /// Puts the tile where every thread and the tensor cores can read it, until the next tile of that
  /// use. `reader` is the layout that it will be loaded in, if that is known.
  SharedTensor share(const Tile& tile, Use use, const TileLayout* reader = nullptr);
  /// The same in a buffer of this step's own.
  SharedTensor keep(const Tile& factor, int step);
  /// This warp's own.
  SharedTensor band_buffer(int step);

  InFlight& in_flight() { return in_flight_; }
  static InFlight::Claim claim_on(Use use) {
    return {InFlight::Claim::On::buffer, static_cast<std::size_t>(use)};
  }

  /// Where this step's sums are in tensor memory.
  [[nodiscard]] TmemTensor sums(int step) const;
  /// Has one thread start tcgen05 products, after every thread's accesses so far, and waits.
  void run_products(const std::function<void()>& start);
  /// By the whole block, at the end.
  void finish() const;

 private:
  struct Stages {
    Pipeline pipeline;
    std::optional<SharedTensor> buffer{};
    /// What the last wait gave.
    std::optional<Value> stage{};
    /// For a ring that is released only when its load comes round again.
    std::optional<Var> held{};
  };

  /// One value at a time, from the computing threads to the fetching ones.
  struct Mailbox {
    SharedTensor slot;
    MBarrier full;
    MBarrier empty;
    Var phase;
  };

  /// An earlier one of this name, from whichever region, if one is large enough.
  SharedTensor buffer(const std::string& name, const SharedLayout& layout);

  const Plan& plan_;
  InFlight in_flight_;
  std::deque<Stages> rings_;
  std::optional<Mailbox> mailbox_;
  std::map<std::string, std::vector<SharedTensor>> buffers_;
  std::optional<TensorMemory> memory_;
  std::optional<MBarrier> products_done_;
  std::optional<Var> products_phase_;
};

}  // namespace lanewise::inline LANEWISE_ABI::levels
