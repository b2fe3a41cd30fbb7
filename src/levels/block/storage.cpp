#include "levels/block/storage.hpp"

#include "levels/scalar_functions.hpp"

#include <algorithm>
#include <array>

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

/// The digit in which each thread holds consecutive positions.
TileLayout::Digit run_of(const TileLayout& layout) {
  const TileLayout::Digits& values = layout.value_digits();
  return !values.empty() && values[0].step == 1 ? values[0] : TileLayout::Digit{1, 1, 1};
}

/// Contiguous along the axis that the tile's threads write in runs.
SharedLayout layout_for(const Tile& tile, const TileLayout* reader) {
  const Shape& shape = tile.shape();
  const int first = run_of(tile.layout()).axis;
  if (shape.size() == 2 && reader != nullptr && run_of(*reader).axis != first &&
      run_of(*reader).extent >= 4) {
    // Neighbouring readers are a run of lines apart, which a swizzle would put in the same banks.
    const std::int64_t run = run_of(*reader).extent;
    const std::int64_t length = shape[static_cast<std::size_t>(first)];
    const Layout lines({run, shape[static_cast<std::size_t>(1 - first)] / run},
                       {length, run * length + elements_in(tile.dtype(), 16)});
    const Layout along(length, 1);
    return {tile.dtype(),
            first == 1 ? Layout::of_modes({lines, along}) : Layout::of_modes({along, lines})};
  }
  for (const int axis : {first, 1}) {
    if (shape.size() == 2 &&
        shape[static_cast<std::size_t>(axis)] % elements_in(tile.dtype(), 16) == 0)
      return SharedLayout::swizzled(tile.dtype(), shape, axis);
  }
  return SharedLayout::row_major(tile.dtype(), shape);
}

void publish(const SharedTensor& shared, const Tile& tile, bool is_factor, bool is_reused = true) {
  // The tile before may still be being read.
  if (is_reused) role::sync();
  store(shared, tile);
  if (is_factor && kit::best_tensor_cores(detail::at().module.target) != TensorCores::mma_sync)
    fence_async_shared();
  role::sync();
}

}  // namespace

Storage::Storage(const Plan& plan) : plan_(plan) {
  if (plan.tmem_columns > 0) {
    memory_.emplace(TensorMemoryOptions{.columns = plan.tmem_columns});
    products_done_.emplace("products done", 1);
    products_phase_.emplace(0);
  }
  const auto name_of = [](const Ring& ring) {
    return detail::text("tiles of parameter ", ring.parameter);
  };
  for (const Ring& ring : plan.rings) {
    rings_.push_back({Pipeline(
        name_of(ring), {.stages = ring.stages,
                        .consumer_warps = plan.threads / warp_threads,
                        .multicast = ring.filler == Filler::multicast,
                        .read_by = ring.reader,
                        .copying_threads = ring.filler == Filler::cp_async ? plan.fetching : 0})});
    if (!ring.free_from && ring.is_refilled) rings_.back().held.emplace(false);
  }
  if (plan.fetching > 0 && std::ranges::any_of(plan.steps, &Step::is_posted)) {
    mailbox_.emplace(Mailbox{SharedTensor("item", u64, {1}), MBarrier("item full", 1),
                             MBarrier("item empty", plan.copies() ? plan.fetching : 1), Var(0)});
  }
  // After all the barriers, so that only the first buffer is padded.
  for (std::size_t i = 0; i < rings_.size(); ++i)
    rings_[i].buffer.emplace(
        rings_[i].pipeline.buffer(name_of(plan.rings[i]), plan.rings[i].layout));
}

void Storage::fetch(std::size_t ring,
                    const std::function<void(const SharedTensor&, const MBarrier&)>& start) {
  Stages& stages = rings_[ring];
  const auto produce = [&] {
    stages.pipeline.produce(
        [&](const Pipeline::Stage& stage) { start((*stages.buffer)[stage.index], stage.full); });
  };
  const bool needs_one_of_many = plan_.copies() && plan_.rings[ring].filler != Filler::cp_async;
  needs_one_of_many ? when(role::elect(), produce) : produce();
}

void Storage::post(const Value& item) {
  when(role::elect(), [&] {
    mailbox_->empty.wait(mailbox_->phase ^ 1, Scope::block);
    store(mailbox_->slot(0), to_word(item));
    mailbox_->full.arrive();
    mailbox_->phase ^= 1;
  });
}

Value Storage::receive(DType type) {
  mailbox_->full.wait(mailbox_->phase, Scope::block);
  const Value bits = load(mailbox_->slot(0));
  mailbox_->empty.arrive();
  mailbox_->phase ^= 1;
  return from_word(bits, type);
}

SharedTensor Storage::wait(std::size_t ring) {
  Stages& stages = rings_[ring];
  // The stage that comes next may be the one whose release is put off.
  in_flight_.free({InFlight::Claim::On::ring, ring});
  if (stages.held) {
    stages.pipeline.release_if(*stages.held);
    *stages.held = true;
  }
  const Value stage = stages.stage.emplace(stages.pipeline.wait());
  // The pipeline does this itself if only the tensor cores read.
  const Ring& planned = plan_.rings[ring];
  if (planned.filler == Filler::cp_async && planned.reader == Reader::warps && plan_.multiplies() &&
      kit::best_tensor_cores(detail::at().module.target) != TensorCores::mma_sync)
    fence_async_shared();
  return (*stages.buffer)[stage];
}

void Storage::release(std::size_t ring) {
  if (!plan_.rings[ring].is_refilled) return;
  in_flight_.once_free({InFlight::Claim::On::ring, ring},
                       [&stages = rings_[ring]] { stages.pipeline.release_stage(*stages.stage); });
}

SharedTensor Storage::buffer(const std::string& name, const SharedLayout& layout) {
  std::vector<SharedTensor>& made = buffers_[name];
  for (const SharedTensor& earlier : made) {
    if (earlier.layout().bytes() >= layout.bytes() &&
        earlier.layout().alignment() >= layout.alignment() &&
        (layout.swizzle.bits() == 0 || layout.bytes() % 128 == 0))
      return relaid(earlier, layout);
  }
  detail::at().at_top_level([&] { made.emplace_back(name, layout); });
  return made.back();
}

SharedTensor Storage::share(const Tile& tile, Use use, const TileLayout* reader) {
  constexpr std::array names{"change of layout", "first factor", "second factor"};
  const bool is_along_k = use != Use::conversion && !is_half(tile.dtype());
  const SharedTensor shared = buffer(
      names.at(static_cast<std::size_t>(use)),
      is_along_k
          ? SharedLayout::swizzled(tile.dtype(), tile.shape(), use == Use::first_factor ? 1 : 0)
          : layout_for(tile, reader));
  in_flight_.free(claim_on(use));
  publish(shared, tile, use != Use::conversion);
  return shared;
}

SharedTensor Storage::keep(const Tile& factor, int step) {
  const SharedTensor shared = buffer(detail::text("factor ", step), layout_for(factor, nullptr));
  publish(shared, factor, true, detail::at().open_loops > 0);
  return shared;
}

SharedTensor Storage::band_buffer(int step) {
  // No barrier parts its uses, so each warp's part must stay where it is.
  const auto [name, layout] = plan_.band_buffer(step);
  return buffer(name, layout)[role::warp_index()];
}

TmemTensor Storage::sums(int step) const {
  const StepPlan& plan = plan_.of[step];
  return memory_->tensor()
      .as(plan.product->sum_type())
      .columns(*plan.tmem_column, plan.product->tmem_columns());
}

void Storage::run_products(const std::function<void()>& start) {
  tmem::fence_before_sync();
  role::sync();
  when(role::elect(), [&] {
    tmem::fence_after_sync();
    start();
    tcgen05::commit(*products_done_);
  });
  tmem::take_over(*products_done_, *products_phase_);
  *products_phase_ ^= 1;
}

void Storage::finish() const {
  if (!memory_) return;
  tmem::fence_before_sync();
  memory_->release();
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
