#pragma once

#include <lanewise/dsl/shared_tensor.hpp>
#include <lanewise/dsl/sm100/tcgen05.hpp>
#include <lanewise/dsl/sm100/tmem_copy.hpp>
#include <lanewise/dsl/sm90/mbarrier.hpp>
#include <lanewise/dsl/sm90/tma.hpp>

#include <bit>
#include <cstdint>
#include <functional>
#include <string>

namespace lanewise::inline LANEWISE_ABI {

/// What reads a pipeline's stages.
enum class Reader : std::uint8_t {
  warps,  ///< Anything; a release fences, and syncs the warp.
  wgmma,  ///< Only `warpgroup::mma`, so a release needs neither.
  /// Only `tcgen05::mma`. Its one thread waits and releases, and a release takes effect once its
  /// products so far are done. In a pair, block 0 does that for both blocks, and each block's loads
  /// need `LoadOptions::pair`.
  tcgen05,
};

struct PipelineOptions {
  int stages = 2;
  /// How many of the block's warps release each stage, unless tcgen05 does.
  int consumer_warps = 4;
  /// Loads write into every block of the cluster, so a stage is free only when all have released
  /// it.
  bool multicast = false;
  Reader read_by = Reader::warps;
  /// If positive, this many threads fill each stage together by `cp_async::copy`, and all of them
  /// call `produce`. That works on sm_80 too.
  int copying_threads = 0;
  /// Beside TMA, this many threads add to each stage: each calls `acquire`, and after its copies
  /// `cp_async::arrive`. Call `fence_async_shared` before multiplying what they copied.
  int helping_threads = 0;
};

/// A ring of shared-memory stages that one thread fills by TMA, or several by cp.async, and whole
/// warps consume, in order. Each thread keeps its own place in the ring, across loops and tiles.
class Pipeline {
 public:
  struct Stage {
    Value index;    ///< Into the first axis of each buffer.
    MBarrier full;  ///< For the loads to count their bytes on.
  };

  /// Make it, and its buffers, before `block::specialize`.
  Pipeline(const std::string& name, const PipelineOptions& options, CallSite site = {})
      : stages_(options.stages),
        peers_(options.multicast ? cluster::blocks(site) : 1),
        reader_(options.read_by),
        paired_(reader_ == Reader::tcgen05 && tensor_core_blocks(options, site) == 2),
        is_copied_(options.copying_threads > 0),
        full_(name + " full", (is_copied_ ? options.copying_threads : 1) + options.helping_threads,
              stages_, site),
        empty_(name + " empty", reader_ == Reader::tcgen05 ? 1 : options.consumer_warps * peers_,
               stages_, site),
        produced_(0),
        awaited_(0),
        released_(0) {
    if (is_copied_ && (peers_ > 1 || paired_))
      detail::trace_error(
          "cp.async fills only its own block's stages, so it cannot serve a cluster");
  }

  /// A buffer with one `layout` for each stage. The producer must fill all of every buffer.
  SharedTensor buffer(const std::string& name, const SharedLayout& layout, CallSite site = {}) {
    detail::at(site);
    if (producing_)
      detail::trace_error("buffer '", name, "' must be added before the first produce");
    stage_bytes_ += bytes_of(layout.dtype, layout.layout.size());
    return {name, layout.repeated(stages_)};
  }

  /// In one thread: waits for the next stage to be free, then has `fill` start its loads.
  void produce(const std::function<void(const Stage&)>& fill, CallSite site = {}) {
    const Stage next = acquire(site);
    if (is_copied_) {
      fill(next);
      return cp_async::arrive(next.full);
    }
    if (paired_) {
      when(cluster::rank() == 0, [&] { next.full.arrive_expecting(2 * stage_bytes_); });
    } else {
      next.full.arrive_expecting(stage_bytes_);
    }
    fill(next);
  }

  /// The first half of `produce`, in one thread or a whole warp. One thread must then arrive on the
  /// stage's barrier, expecting whatever bytes its loads will count there.
  Stage acquire(CallSite site = {}) {
    detail::at(site);
    producing_ = true;
    const Value position = advance(produced_);
    const Value index = stage(position);
    empty_[index].wait(!phase(position), release_scope());
    return {.index = index, .full = full_[index]};
  }

  /// Before the first `produce`, every stage is free, so some of its loads can start sooner. Their
  /// bytes are expected with the rest.
  [[nodiscard]] Stage unused_stage(const Value& index) const {
    return {.index = index, .full = full_[index]};
  }

  /// Of all the buffers together.
  [[nodiscard]] std::int64_t stage_bytes() const { return stage_bytes_; }

  /// In the producing thread, after its last `produce`: waits until every stage is released. No
  /// peer reaches this block's barriers after that.
  void drain(CallSite site = {}) {
    for ([[maybe_unused]] const Value pass : range({stages_, site})) acquire();
  }

  /// Waits for the next stage to be full, and returns its index. A warp may hold several.
  Value wait(CallSite site = {}) {
    detail::at(site);
    const Value position = advance(awaited_);
    await(position);
    return stage(position);
  }

  /// The two halves of that, so that a warp can wait while it has nothing else to do. Each stage
  /// must be awaited before it is taken.
  void await_next(CallSite site = {}) const {
    detail::at(site);
    await(awaited_);
  }
  Value take_next(CallSite site = {}) {
    detail::at(site);
    return stage(advance(awaited_));
  }

  /// Gives back the oldest stage that this warp holds. Its reads, wgmma's too, must be complete.
  void release(CallSite site = {}) { release_if({true, site}); }

  /// The same, if a condition holds that is the same across the warp.
  void release_if(const Operand& condition) {
    const Value releases = condition.value(boolean);
    finish_reads(releases);
    const Value position = released_;
    released_ = wrapped(position + releases.to(i32));
    give_back(stage(position), releases);
  }

  /// For a caller that keeps what `wait` returned, which saves a register. A pipeline takes either
  /// this or the two above.
  void release_stage(const Value& index, CallSite site = {}) {
    detail::at(site);
    finish_reads(constant(boolean, true));
    give_back(index, constant(boolean, true));
  }

  /// `wait`, then `use` with the stage's index, then `release`.
  void consume(const std::function<void(const Value&)>& use, CallSite site = {}) {
    use(wait(site));
    release(site);
  }

  /// Passes over stages that other warps consume. Do not wait again until they have waited for
  /// those: a barrier tells only this phase from the last.
  void skip(const Operand& stages) {
    const Value distance = detail::index_rem(stages.value(i32), 2 * stages_);
    awaited_ = wrapped(awaited_ + distance);
    released_ = wrapped(released_ + distance);
  }

 private:
  static int tensor_core_blocks(const PipelineOptions& options, CallSite site) {
    detail::at(site);
    if (options.multicast) detail::trace_error("a pipeline that tcgen05 reads cannot be multicast");
    return detail::tensor_memory_blocks("a pipeline that tcgen05 reads");
  }

  void finish_reads(const Value& releases) const {
    const auto finish = [this] {
      // Ordinary reads must be over before TMA overwrites the stage.
      if (!is_copied_) fence_async_shared();
      warp::sync();
    };
    if (reader_ == Reader::warps) detail::known(releases) ? finish() : when(releases, finish);
  }

  void await(const Value& position) const {
    full_[stage(position)].wait(phase(position), Scope::block);
    // The tensor cores do not see what cp.async wrote without it.
    if (is_copied_ && reader_ != Reader::warps) fence_async_shared();
    if (reader_ == Reader::tcgen05) tmem::fence_after_sync();
  }

  void give_back(const Value& index, const Value& releases) const {
    const MBarrier empty = empty_[index];
    if (reader_ == Reader::tcgen05) return when(releases, [&] { tcgen05::commit(empty); });
    const Value lane = thread::lane();
    when(releases & (lane < peers_),
         [&] { (peers_ == 1 ? empty : empty.on_block(lane)).arrive(release_scope()); });
  }

  /// A finished wgmma leaves nothing to order, and the narrower scope saves a memory barrier.
  [[nodiscard]] Scope release_scope() const {
    return peers_ > 1 && reader_ == Reader::warps ? Scope::cluster : Scope::block;
  }

  // A position counts twice round the ring, since a barrier knows only the parity of its phase.
  [[nodiscard]] bool is_power_of_two() const {
    return std::has_single_bit(static_cast<unsigned>(stages_));
  }
  [[nodiscard]] Value below(const Value& position, int limit) const {
    if (is_power_of_two()) return position & (limit - 1);
    return where(position >= limit, position - limit, position);
  }
  [[nodiscard]] Value wrapped(const Value& position) const { return below(position, 2 * stages_); }
  [[nodiscard]] Value stage(const Value& position) const { return below(position, stages_); }
  [[nodiscard]] Value phase(const Value& position) const { return position >= stages_; }

  Value advance(Var& cursor) const {
    const Value position = cursor;
    cursor = wrapped(position + 1);
    return position;
  }

  int stages_;
  int peers_;
  Reader reader_;
  bool paired_;
  bool is_copied_;
  std::int64_t stage_bytes_ = 0;
  bool producing_ = false;
  MBarrier full_;
  MBarrier empty_;
  Var produced_;
  Var awaited_;
  Var released_;
};

}  // namespace lanewise::inline LANEWISE_ABI
