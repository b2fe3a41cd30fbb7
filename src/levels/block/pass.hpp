#pragma once

#include "levels/block/padding.hpp"
#include "levels/block/plan.hpp"
#include "levels/block/storage.hpp"

#include <map>
#include <set>

namespace lanewise::inline LANEWISE_ABI {

namespace levels {

/// How any threads can make a Block for themselves, at any time: from positions, scalars, and
/// memory that the kernel does not write.
struct Replay {
  std::function<Tile(const TileLayout&)> make;
  int steps;
  /// All that it uses.
  std::vector<Value> scalars;
  /// If it is all of a view: that, and its fill.
  std::optional<std::pair<GlobalTensor, Value>> window{};
};

}  // namespace levels

/// Only in the computing pass does it have contents, of one of the four kinds.
struct detail::BlockState {
  int step;
  /// The author's. Those of its step and its tile are padded.
  Shape shape;
  DType type;
  /// How many steps it takes to make a pattern afresh; 0 for anything else.
  int pattern_steps;
  std::uint64_t pass;
  ir::RegionId region;

  std::optional<levels::Replay> replay{};
  /// What the fetching threads have made of it.
  mutable std::vector<Tile> replayed{};

  std::function<Tile(const TileLayout&)> pattern{};
  std::optional<Tile> tile{};
  /// A stage of a ring, or a factor that stays in shared memory.
  std::optional<SharedTensor> shared{};
  /// Of a dot that has been moved.
  std::vector<std::shared_ptr<const BlockState>> factors{};
};

struct detail::BlockVarState {
  std::shared_ptr<const BlockState> declared;
  std::optional<TileVar> registers{};
};

namespace levels {

using detail::BlockState;
using State = std::shared_ptr<const BlockState>;

/// A longer one is computed once and held, like any other Block.
inline constexpr int most_pattern_steps = 64;

/// What a step is made from.
struct Sources {
  std::vector<State> blocks{};
  std::vector<Value> scalars{};

  /// If all of the blocks have one, and they are not too long together.
  [[nodiscard]] std::optional<Replay> replay(std::function<Tile(const TileLayout&)> make) const;
};

/// One run of a block kernel's body.
class Pass {
 public:
  enum class Mode : std::uint8_t { survey, fetch, compute };

  /// The survey.
  Pass(const std::vector<TensorFacts>& tensors, Padding& padding, int threads);
  Pass(const std::vector<TensorFacts>& tensors, Padding& padding, Mode mode, const Plan& plan,
       Storage& storage);
  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;
  ~Pass();

  /// Of the kernel being traced, which is pointed at `site`.
  static Pass& current(CallSite site = {});

  /// Takes the next step. When computing, `emit` gives the result its contents.
  State take(Step step, const std::function<void(BlockState&)>& emit,
             const std::optional<Replay>& replay = {});
  /// The same for a step that `make` computes in any layout. It is a pattern if its sources are,
  /// and are short enough; otherwise `emit`, if there is one, computes it.
  State take_pattern(Step step, const Sources& sources, std::function<Tile(const TileLayout&)> make,
                     const std::function<void(BlockState&)>& emit = {});
  /// A step with a result of each of these types, all of its shape.
  std::vector<Block> take_several(Step step, const std::vector<DType>& types,
                                  const std::function<std::vector<Tile>(const BlockState&)>& emit);
  /// The result of the step that is being taken, for contents that come later.
  [[nodiscard]] const std::shared_ptr<BlockState>& newest() const { return newest_; }
  /// What the survey made of the next step.
  [[nodiscard]] const Step& surveyed() const;
  /// The number of the step that made it, once it is checked to be usable here.
  [[nodiscard]] int step_of(const BlockState& state) const;
  /// What the function gives for these operands; the survey's answer, after the survey.
  [[nodiscard]] DType result_type(const std::function<Value()>& function) const;
  /// After the body: checks that it took all the steps of the survey.
  void finish() const;

  /// Moves elements between threads if it must. The state's shape broadcasts to the layout's.
  Tile tile_of(const BlockState& state, const TileLayout& layout);
  /// In whichever layout is cheapest.
  Tile own_tile(const BlockState& state);
  Tile converted(const Tile& tile, const TileLayout& layout);
  /// In shared memory, until the next change of layout. Booleans are there as u8.
  SharedTensor passed_through_shared(const Tile& tile, const TileLayout* reader = nullptr);
  /// As `tile_of`, by the state's Replay.
  Tile replayed(const BlockState& state, const TileLayout& layout);
  /// In the fetching pass: traces code that is kept, and in which `tile_of` replays.
  void as_fetchers(const std::function<void()>& emit);

  void mark_pipelined(int stages) { pipelined_[detail::at().current_region()] = stages; }

  [[nodiscard]] Mode mode() const { return mode_; }
  [[nodiscard]] int threads() const { return threads_; }
  [[nodiscard]] const Steps& steps() const { return steps_; }
  [[nodiscard]] const std::vector<TensorFacts>& tensors() const { return tensors_; }
  [[nodiscard]] Padding& padding() const { return padding_; }
  [[nodiscard]] bool pads(const Shape& shape) const { return padding_(shape) != shape; }
  [[nodiscard]] TileLayout coalesced(const Shape& shape,
                                     const std::optional<Access>& access = {}) const;
  [[nodiscard]] const Plan& plan() const { return *plan_; }
  [[nodiscard]] const TileLayout& layout_of(const BlockState& state) const;
  [[nodiscard]] Storage& storage() const { return *storage_; }

  /// In the survey, the steps that went down to a tile, and its layout.
  std::vector<std::pair<int, TileLayout>> handed_down;
  /// What `item` gave.
  std::set<detail::ir::ValueId> items;
  /// In the survey, the unknown value that stands for each item that only the computing threads
  /// have, and its step.
  std::map<detail::ir::ValueId, int> computed_items;

 private:
  std::shared_ptr<BlockState> take_next(Step step, const std::function<void(BlockState&)>& emit,
                                        const std::optional<Replay>& replay);

  const std::vector<TensorFacts>& tensors_;
  Padding& padding_;
  Mode mode_;
  int threads_;
  const Plan* plan_ = nullptr;
  Storage* storage_ = nullptr;
  Steps steps_;
  int next_ = 0;
  std::shared_ptr<BlockState> newest_;
  bool is_replaying_ = false;
  std::map<detail::ir::RegionId, int> pipelined_;
  std::uint64_t serial_;
  const detail::Tracer* tracer_;
  Pass* outer_;
};

}  // namespace levels
}  // namespace lanewise::inline LANEWISE_ABI
