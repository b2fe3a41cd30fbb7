// Runs a grid: admits clusters as room allows, and interleaves warps and asynchronous work in a
// seeded order.

#include "sim/check/checks.hpp"
#include "sim/launch.hpp"
#include "sim/step.hpp"

#include <algorithm>
#include <list>
#include <random>

namespace lanewise::inline LANEWISE_ABI::detail::sim {
namespace {

class Scheduler {
 public:
  Scheduler(const Program& program, const Launch& launch)
      : machine_{.program = &program, .launch = &launch, .ordering = Ordering(program.module())},
        module_(program.module()),
        code_(program.code()),
        options_(*launch.options) {
    if (options_.advise) machine_.advisor.emplace();
  }

  void run() {
    const std::array<std::int64_t, 3>& grid = machine_.launch->grid;
    const std::int64_t clusters = grid[0] * grid[1] * grid[2] / module_.cluster;
    std::int64_t& next = machine_.next_cluster;
    while (next < clusters || !resident_.empty()) {
      while (next < clusters && std::ssize(resident_) < machine_.launch->resident_clusters)
        admit(next++);
      const bool moved = run_every_warp();
      // Asynchronous work mostly completes only when nothing else can happen.
      if ((!moved || random_() % 8 == 0) && !complete_one() && !moved)
        report_stuck("is deadlocked");
      // Enough for every strand of a warp that spins to have had a turn.
      constexpr int most_idle_rounds = 256;
      if (++idle_rounds_ > most_idle_rounds && !complete_one()) report_stuck("spins for ever");
      resident_.remove_if([](const Cluster& cluster) {
        return cluster.in_flight.empty() && std::ranges::all_of(cluster.blocks, [](const Block& b) {
                 return b.running_warps == 0;
               });
      });
    }
    if (!machine_.advisor) return;
    for (const MemoryAdvice& advice : machine_.advisor->advice()) options_.advise(advice);
  }

 private:
  void admit(std::int64_t number) {
    const std::array<std::int64_t, 3>& grid = machine_.launch->grid;
    idle_rounds_ = 0;
    Cluster& cluster = resident_.emplace_back();
    cluster.number = number;
    cluster.blocks.resize(static_cast<std::size_t>(module_.cluster));
    for (unsigned rank = 0; rank < cluster.blocks.size(); ++rank) {
      Block& block = cluster.blocks[rank];
      const std::int64_t linear = number * module_.cluster + rank;
      block.cluster = &cluster;
      block.rank = rank;
      block.index = {linear % grid[0], linear / grid[0] % grid[1], linear / grid[0] / grid[1]};
      // All ones is a NaN in every float type, so reading what nobody wrote shows.
      block.shared.assign(static_cast<std::size_t>(module_.shared_bytes), std::byte{0xff});
      start_warps(block);
    }
    check::cluster_starts(machine_, cluster);
  }

  void start_warps(Block& block) const {
    const auto threads = static_cast<unsigned>(module_.threads);
    block.running_warps = (threads + warp_size - 1) / warp_size;
    block.warps.resize(block.running_warps);
    for (unsigned index = 0; index < block.warps.size(); ++index) {
      Warp& warp = block.warps[index];
      warp.block = &block;
      warp.index = index;
      warp.present = ~Mask{0} >> (warp_size - std::min(warp_size, threads - index * warp_size));
      warp.strands = {{.pc = 0, .lanes = warp.present}};
      warp.registers.resize(machine_.program->register_count());
      warp.register_budget = module_.entry_registers();
    }
  }

  template <class Visit>
  void for_each_running_warp(const Visit& visit) {
    for (Cluster& cluster : resident_) {
      for (Block& block : cluster.blocks) {
        for (Warp& warp : block.warps) {
          if (!warp.strands.empty()) visit(warp);
        }
      }
    }
  }

  bool run_every_warp() {
    order_.clear();
    for_each_running_warp([&](Warp& warp) { order_.push_back(&warp); });
    // Not std::shuffle, whose order differs between standard libraries.
    for (std::size_t i = order_.size(); i > 1; --i) std::swap(order_[i - 1], order_[random_() % i]);
    bool moved = false;
    for (Warp* warp : order_)
      moved = run_warp(*warp, std::uint64_t{1} << (random_() % 10)) || moved;
    return moved;
  }

  /// The earliest strand goes first, so that lanes rejoin. Now and then the latest does, so that
  /// lanes spinning on another lane of their own warp cannot starve it.
  bool run_warp(Warp& warp, std::uint64_t budget) {
    const bool latest_first = warp.strands.size() > 1 && random_() % 8 == 0;
    bool moved = false;
    for (std::size_t tried = 0; budget > 0 && tried < warp.strands.size();) {
      const std::size_t index = latest_first ? warp.strands.size() - 1 - tried : tried;
      const Strand strand = warp.strands[index];
      if (advance(warp, index)) {
        moved = true;
        tried = 0;
        const bool spun = (strand.lanes & ~warp.spins.lanes()) == 0 && strand.pc < code_.size() &&
                          code_[strand.pc].ends_pass;
        budget = spun ? 0 : budget - 1;
      } else {
        ++tried;
      }
    }
    if (warp.strands.empty()) retire(warp);
    if (warp.block->cluster->steps > options_.max_steps) {
      report_stuck(
          text("is still running after ", options_.max_steps,
               " steps of one cluster; if it is not stuck, raise SimulatorOptions::max_steps"));
    }
    return moved;
  }

  Step execute(Warp& warp, Strand strand, std::string* explanation = nullptr) {
    const Instruction& instruction = code_[strand.pc];
    Step step(machine_, warp, instruction, strand.lanes);
    step.explanation = explanation;
    if (ir::row(instruction.opcode).group != ir::Group::thread && strand.lanes != warp.present) {
      step.wait(strand.lanes, [&] {
        return text("'", ir::row(instruction.opcode).name, "' needs the whole warp, but only ",
                    std::popcount(strand.lanes), " of its threads get here");
      });
    } else {
      handlers_[instruction.opcode](step);
    }
    return step;
  }

  /// Returns whether anything changed.
  bool advance(Warp& warp, std::size_t index) {
    const Strand strand = warp.strands[index];
    const auto remove = [&] {
      warp.strands.erase(warp.strands.begin() + static_cast<std::ptrdiff_t>(index));
    };
    if (strand.pc == code_.size()) {
      remove();
      return true;
    }
    const bool was_at_barrier = warp.barrier_round.has_value();
    const Step step = execute(warp, strand);
    if (step.waiting == strand.lanes) return warp.barrier_round.has_value() != was_at_barrier;
    if (ir::row(code_[strand.pc].opcode).group != ir::Group::thread) check::collective(step);
    if (machine_.advisor) machine_.advisor->finish(step.op());
    ++warp.block->cluster->steps;
    if (warp.spins.note(step)) idle_rounds_ = 0;
    remove();
    place(warp, {.pc = strand.pc, .lanes = step.waiting});
    place(warp, {.pc = code_[strand.pc].target, .lanes = step.jumping});
    place(warp, {.pc = strand.pc + 1, .lanes = strand.lanes & ~step.waiting & ~step.jumping});
    return true;
  }

  static void place(Warp& warp, Strand strand) {
    if (strand.lanes == 0) return;
    const auto at = std::ranges::lower_bound(warp.strands, strand.pc, {}, &Strand::pc);
    if (at != warp.strands.end() && at->pc == strand.pc) {
      at->lanes |= strand.lanes;
    } else {
      warp.strands.insert(at, strand);
    }
  }

  void retire(Warp& warp) {
    check::warp_exits(machine_, warp);
    for (GroupQueue& queue : warp.copies) queue.drain();
    for (GroupQueue& queue : warp.tma_stores) queue.drain();
    if (--warp.block->running_warps > 0) return;
    if (const ir::Op* leaked = warp.block->tensor_memory.allocation) {
      report(machine_, *leaked, warp.block->index, 0,
             "leak: the block exits with this tensor memory still allocated; call its release()");
    }
  }

  bool complete_one() {
    std::size_t total = 0;
    for (const Cluster& cluster : resident_) total += cluster.in_flight.size();
    std::size_t chosen = total == 0 ? 0 : random_() % total;
    for (Cluster& cluster : resident_) {
      if (chosen < cluster.in_flight.size()) {
        std::swap(cluster.in_flight[chosen], cluster.in_flight.back());
        cluster.in_flight.back()();
        cluster.in_flight.pop_back();
        idle_rounds_ = 0;
        return true;
      }
      chosen -= cluster.in_flight.size();
    }
    return false;
  }

  [[noreturn]] void report_stuck(const std::string& state) {
    constexpr std::size_t most_lines = 12;
    std::vector<std::pair<std::string, std::vector<const Warp*>>> places;
    for_each_running_warp([&](Warp& warp) {
      for (const Strand strand : warp.strands) {
        if (strand.pc == code_.size()) continue;
        std::string why;
        const Step step = execute(warp, strand, &why);
        const bool runs = why.empty();
        if (runs) why = "running" + warp.spins.last_poll(step);
        const bool spins = code_[strand.pc].polls && (strand.lanes & warp.spins.lanes()) != 0;
        const std::string place =
            spins ? warp.spins.describe(step) : text(step.op().location, ": ", why);
        auto same = std::ranges::find(places, place, [](const auto& entry) { return entry.first; });
        if (same == places.end())
          same = places.insert(spins || runs ? places.begin() : same, {place, {}});
        same->second.push_back(&warp);
      }
    });
    std::string report = text("kernel '", module_.name, "' ", state, " (seed ", options_.seed, ')');
    for (std::size_t i = 0; i < std::min(places.size(), most_lines); ++i) {
      const std::vector<const Warp*>& warps = places[i].second;
      report += text("\n  ", places[i].first, "\n    warp ", warps[0]->index, " of ",
                     block_name(warps[0]->block->index),
                     warps.size() > 1 ? text(" and ", warps.size() - 1, " more") : "");
    }
    if (places.size() > most_lines)
      report += text("\n  and ", places.size() - most_lines, " more places");
    fail(ErrorKind::fault, report);
  }

  Machine machine_;
  const ir::Module& module_;
  const std::vector<Instruction>& code_;
  const SimulatorOptions& options_;
  const HandlerTable& handlers_ = handlers();
  std::mt19937_64& random_ = machine_.random;
  std::list<Cluster> resident_;
  std::vector<Warp*> order_;
  /// Since any thread did more than spin.
  int idle_rounds_ = 0;
};

}  // namespace

void run(const Program& program, const Launch& launch) { Scheduler(program, launch).run(); }

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
