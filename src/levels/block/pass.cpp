#include "levels/block/pass.hpp"

#include "levels/block/bands.hpp"
#include "levels/block/layouts.hpp"
#include "levels/block/ordering.hpp"
#include "levels/block/pairing.hpp"
#include "levels/scalar_functions.hpp"

#include <algorithm>
#include <numeric>

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

thread_local Pass* active = nullptr;
std::atomic<std::uint64_t> started = 0;

[[noreturn]] void refuse_changed_body() {
  detail::trace_error("a block kernel's body runs several times while tracing, and must do the ",
                      "same each time; it may not change what it captures");
}

void check_shape(const Shape& shape) {
  if (shape.empty() || std::ranges::min(shape) < 1) {
    detail::trace_error("a Block needs at least one axis, and positive extents; not ",
                        detail::shape_text(shape));
  }
  constexpr double most_elements = 1 << 22;
  if (std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies<double>()) > most_elements) {
    detail::trace_error("no block can hold a Block of ", detail::shape_text(shape),
                        "; use a smaller one in a loop");
  }
}

}  // namespace

std::optional<Replay> Sources::replay(std::function<Tile(const TileLayout&)> make) const {
  Replay all{std::move(make), 1, scalars};
  for (const State& block : blocks) {
    if (!block->replay) return std::nullopt;
    all.steps += block->replay->steps;
    if (all.steps > most_pattern_steps) return std::nullopt;
    for (const Value& scalar : block->replay->scalars) all.scalars.push_back(scalar);
  }
  return all;
}

Pass::Pass(const std::vector<TensorFacts>& tensors, Padding& padding, int threads)
    : tensors_(tensors),
      padding_(padding),
      mode_(Mode::survey),
      threads_(threads),
      serial_(++started),
      tracer_(&detail::at()),
      outer_(std::exchange(active, this)) {}

Pass::Pass(const std::vector<TensorFacts>& tensors, Padding& padding, Mode mode, const Plan& plan,
           Storage& storage)
    : Pass(tensors, padding, plan.threads) {
  mode_ = mode;
  plan_ = &plan;
  storage_ = &storage;
}

Pass::~Pass() { active = outer_; }

Pass& Pass::current(CallSite site) {
  const detail::Tracer& tracer = detail::at(site);
  if (active == nullptr || active->tracer_ != &tracer) {
    detail::trace_error("a Block can only be used in the body of a BlockKernel; in a kernel made ",
                        "by trace(), use a Tile and name its layout");
  }
  if (tracer.team.threads != active->threads_)
    detail::trace_error("a Block needs the whole block, so it cannot be used inside a role");
  return *active;
}

State Pass::take(Step step, const std::function<void(BlockState&)>& emit,
                 const std::optional<Replay>& replay) {
  return take_next(std::move(step), emit, replay);
}

State Pass::take_pattern(Step step, const Sources& sources,
                         std::function<Tile(const TileLayout&)> make,
                         const std::function<void(BlockState&)>& emit) {
  const std::optional<Replay> replay = sources.replay(make);
  int input_steps = 0;
  for (const State& block : sources.blocks)
    input_steps += block->pattern_steps > 0 ? block->pattern_steps : most_pattern_steps;
  if (input_steps >= most_pattern_steps) {
    const auto held = [&](BlockState& result) { result.tile.emplace(make(layout_of(result))); };
    return take(std::move(step), emit ? emit : held, replay);
  }
  step.kind = Kind::pattern;
  const auto state = take_next(
      std::move(step), [&](BlockState& result) { result.pattern = std::move(make); }, replay);
  state->pattern_steps = input_steps + 1;
  return state;
}

std::vector<Block> Pass::take_several(
    Step step, const std::vector<DType>& types,
    const std::function<std::vector<Tile>(const BlockState&)>& emit) {
  std::vector<Tile> tiles;
  std::vector<Block> results;
  for (const DType type : types) {
    step.type = type;
    results.emplace_back(take(step, [&](BlockState& result) {
      if (results.empty()) tiles = emit(result);
      result.tile.emplace(tiles[results.size()]);
    }));
    if (results.size() == 1) step = {Kind::member, step.shape, type, {next_ - 1}};
  }
  return results;
}

const Step& Pass::surveyed() const {
  if (next_ >= plan_->steps.count()) refuse_changed_body();
  return plan_->steps[next_];
}

std::shared_ptr<BlockState> Pass::take_next(Step step, const std::function<void(BlockState&)>& emit,
                                            const std::optional<Replay>& replay) {
  const detail::Tracer& tracer = detail::at();
  const auto state = std::make_shared<BlockState>(
      BlockState{next_++, step.shape, step.type, 0, serial_, tracer.current_region(), replay});
  newest_ = state;
  check_shape(step.shape);
  step.shape = padding_(step.shape);
  if (mode_ == Mode::survey) {
    step.location = tracer.location;
    step.is_replayable = replay.has_value();
    step.region = state->region;
    step.in_loop = tracer.open_loops > 0;
    step.is_past_exit =
        step.in_loop &&
        std::ranges::any_of(detail::at().current_ops(), [](const detail::ir::Op& op) {
          return op.opcode == detail::Opcode::exit_unless;
        });
    for (const auto& [region, stages] : pipelined_)
      step.stages = tracer.is_open(region) ? stages : step.stages;
    steps_.push_back(std::move(step));
    return state;
  }
  if (state->step >= plan_->steps.count()) refuse_changed_body();
  const Step& planned = plan_->steps[state->step];
  const bool is_changed =
      planned.kind == Kind::dot || planned.kind == Kind::moved_dot || planned.kind == Kind::unused;
  if (planned.shape != step.shape || (!is_changed && planned.kind != step.kind))
    refuse_changed_body();
  if (mode_ == Mode::fetch) return state;
  const StepPlan& plan = plan_->of[state->step];
  for (const std::size_t ring : plan.releases_before) storage_->release(ring);
  // These two can put off the wait for an input, so they see to it themselves.
  if (planned.kind != Kind::dot && planned.kind != Kind::write) {
    for (const int input : planned.inputs) storage_->in_flight().free(InFlight::Claim::step(input));
  }
  if (planned.kind != Kind::unused) as_one_step([&] { emit(*state); });
  if (plan.stays_in_shared) state->shared.emplace(storage_->keep(own_tile(*state), state->step));
  for (const std::size_t ring : plan.releases_after) storage_->release(ring);
  if (plan_->ends_straight_code(state->step)) storage_->in_flight().finish_all();
  return state;
}

int Pass::step_of(const BlockState& state) const {
  if (state.pass != serial_)
    detail::trace_error("this Block was made in another run of a kernel's body; do not keep it");
  if (!detail::at().is_open(state.region)) {
    detail::trace_error("this Block is used outside its traced loop or branch; carry it out in a ",
                        "BlockVar declared before");
  }
  return state.step;
}

DType Pass::result_type(const std::function<Value()>& function) const {
  if (mode_ == Mode::survey) {
    // In a region that is dropped, since this is no part of the kernel.
    detail::at().open_region();
    const DType type = function().dtype();
    note_effects(detail::at().close_region());
    return type;
  }
  return surveyed().type;
}

void Pass::finish() const {
  if (plan_ != nullptr && next_ != plan_->steps.count()) refuse_changed_body();
  for (int i = 0; mode_ == Mode::compute && i < next_; ++i) {
    if (plan_->moves_bands(i) && plan_->steps[i].is_addition) return finish_adding_bands();
  }
}

const TileLayout& Pass::layout_of(const BlockState& state) const {
  constexpr int most_values = 512;
  const TileLayout& layout = plan_->layouts[state.step].value();
  if (layout.value_count() > most_values) {
    detail::trace_error("a Block of ", detail::shape_text(layout.shape()), " would give each of ",
                        threads_, " threads ", layout.value_count(), " elements, and the most is ",
                        most_values, "; use a smaller one in a loop, or more threads");
  }
  return layout;
}

TileLayout Pass::coalesced(const Shape& shape, const std::optional<Access>& access) const {
  return coalesced_for(padding_(shape), threads_, access);
}

Tile Pass::tile_of(const BlockState& state, const TileLayout& layout) {
  if (is_replaying_) return replayed(state, layout);
  const TileLayout own = narrowed(layout, state.shape);
  if (state.pattern) return state.pattern(own).broadcast(layout);
  if (state.shared) return load(*state.shared, own).broadcast(layout);
  return converted(state.tile.value(), own).broadcast(layout);
}

Tile Pass::replayed(const BlockState& state, const TileLayout& layout) {
  const TileLayout own = narrowed(layout, state.shape);
  const auto make = [&] {
    const bool was_replaying = std::exchange(is_replaying_, true);
    const Tile tile = state.replay.value().make(own);
    is_replaying_ = was_replaying;
    return tile;
  };
  if (mode_ != Mode::fetch) return make().broadcast(layout);
  const auto made = std::ranges::find(state.replayed, own, &Tile::layout);
  if (made != state.replayed.end()) return made->broadcast(layout);
  // Where the author made it, so that a loop does not load the same indices again and again.
  detail::at().in_region(state.region, [&] { state.replayed.push_back(make()); });
  return state.replayed.back().broadcast(layout);
}

void Pass::as_fetchers(const std::function<void()>& emit) {
  const detail::Team computing =
      std::exchange(detail::at().team, {plan_->threads, plan_->fetching, -1});
  threads_ = plan_->fetching;
  is_replaying_ = true;
  as_one_step(emit);
  is_replaying_ = false;
  threads_ = plan_->threads;
  detail::at().team = computing;
}

Tile Pass::own_tile(const BlockState& state) {
  if (state.tile) return *state.tile;
  return tile_of(state, state.pattern ? coalesced(state.shape) : layout_of(state));
}

SharedTensor Pass::passed_through_shared(const Tile& tile, const TileLayout* reader) {
  note(detail::text("a tile of ", tile.dtype(), detail::shape_text(tile.shape()),
                    " changes layout, through shared memory"));
  return storage_->share(tile.dtype() == boolean ? tile.to(u8) : tile, Storage::Use::conversion,
                         reader);
}

Tile Pass::converted(const Tile& tile, const TileLayout& layout) {
  if (tile.layout().thread_digits() == layout.thread_digits()) return tile.broadcast(layout);
  if (tile.dtype() == boolean) return converted(tile.to(u8), layout).to(boolean);
  constexpr std::int64_t large_bytes = 32 << 10;
  const int bits = bit_width(tile.dtype());
  if (!plan_->converts_in_parts || bits <= 8 ||
      bytes_of(tile.dtype(), detail::element_count(tile.shape())) <= large_bytes)
    return load(passed_through_shared(tile, &layout), layout);
  const DType whole = bits == 64 ? u64 : bits == 32 ? u32 : u16;
  const DType half = bits == 64 ? u32 : bits == 32 ? u16 : u8;
  const auto part = [&](int shift) {
    const Tile own = tile.map([&](const Value& x) { return (x.bitcast(whole) >> shift).to(half); });
    return converted(own, layout).to(whole) << shift;
  };
  const Tile low = part(0);
  return (low | part(bits / 2)).map([&](const Value& x) { return x.bitcast(tile.dtype()); });
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
