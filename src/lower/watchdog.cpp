#include "lower/watchdog.hpp"

#include "lower/spelling.hpp"

#include <lanewise/error.hpp>

#include <fmt/format.h>

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI::detail::lower {
namespace {

using ir::Opcode;

// Named and cluster barriers cannot be polled. So each gets a counter in shared memory that sees
// the same arrivals, and a wait polls that before it goes on to the real barrier.
constexpr std::int64_t cluster_counter = std::int64_t{16} * 4;
constexpr std::int64_t counter_bytes = cluster_counter + 4;

std::int64_t place_counters(ir::Module& module) {
  const std::int64_t offset = module.free_shared_offset(counter_bytes, 4);
  module.shared_bytes = std::max(module.shared_bytes, offset + counter_bytes);
  if (module.shared_bytes > max_shared_bytes(module.target)) {
    fail(ErrorKind::compile, "kernel '", module.name, "' has no room for the ", counter_bytes,
         " bytes of shared memory that wait_limit_ms needs; use a stage fewer while debugging");
  }
  return offset;
}

class Watchdog {
 public:
  Watchdog(ir::Module& module, int limit_ms)
      : module_(module),
        limit_ns_(std::int64_t{limit_ms} * 1'000'000),
        counters_(place_counters(module)),
        records_(module_.add_value(u64)),
        shared_(module_.add_value(u32)),
        cluster_target_(module_.add_value(u32, ir::ValueKind::variable)) {}

  std::vector<WaitSite> run() {
    module_.parameters.push_back({ir::Parameter::Kind::wait_records, u64, 0});
    ir::Region body{{.opcode = Opcode::parameter,
                     .results = {records_},
                     .attributes = {module_.parameters.size() - 1}},
                    {.opcode = Opcode::shared_base, .results = {shared_}},
                    {.opcode = Opcode::variable,
                     .operands = {module_.add_value(u32, ir::ValueKind::constant)},
                     .results = {cluster_target_}}};
    std::string clear;
    for (std::int64_t at = 0; at < counter_bytes; at += 4)
      clear += fmt::format("st.volatile.shared.u32 [%1 + {}], 0; ", counters_ + at);
    body.push_back(
        ptx(clear + (module_.cluster > 1 ? "barrier.cluster.arrive; barrier.cluster.wait;"
                                         : "bar.sync 0;")));
    guard(module_.body);
    body.insert(body.end(), module_.body.begin(), module_.body.end());
    module_.body = std::move(body);
    return sites_;
  }

 private:
  /// %0 is the records, %1 the start of shared memory, and `operands` follow.
  [[nodiscard]] ir::Op ptx(const std::string& code, std::vector<ir::ValueId> operands = {}) const {
    operands.insert(operands.begin(), {records_, shared_});
    return {
        .opcode = Opcode::inline_ptx,
        .operands = std::move(operands),
        .attributes = {0},
        .text =
            ".reg .pred ok; .reg .b32 at, seen, goal, which, who<2>; .reg .b64 now, deadline; " +
            code};
  }

  /// Repeats `test` until it sets `ok`. At the limit it records `which`, gives the other stuck
  /// warps as long again to do the same, and traps.
  std::string poll(const ir::Op& op, const std::string& test) {
    sites_.push_back({op.opcode, op.location});
    return fmt::format(
        "mov.u64 deadline, %globaltimer; add.u64 deadline, deadline, {0}; "
        "again: {1} @ok bra passed; mov.u64 now, %globaltimer; setp.lt.u64 ok, now, deadline; @ok "
        "bra again; "
        "mov.u32 who0, %ctaid.x; mov.u32 who1, %tid.x; mov.u32 seen, 1; "
        "st.volatile.global.v4.u32 [%0 + {2}], {{seen, which, who0, who1}}; fence.acq_rel.sys; "
        "add.u64 deadline, deadline, {0}; "
        "linger: mov.u64 now, %globaltimer; setp.lt.u64 ok, now, deadline; @ok bra linger; trap; "
        "passed: ",
        limit_ns_, test, (sites_.size() - 1) * sizeof(WaitRecord));
  }

  std::string poll_counter(const ir::Op& op) {
    return poll(op,
                "ld.volatile.shared.u32 seen, [at]; sub.u32 seen, seen, goal; setp.ge.s32 ok, "
                "seen, 0;") +
           "bar.warp.sync 0xffffffff;";
  }

  void guard_named_barrier(const ir::Op& op, ir::Region& out) {
    const std::int64_t warps = op.attribute(0) / 32;
    const std::string arrive = fmt::format(
        "mov.u32 which, %2; mad.lo.u32 at, which, 4, %1; add.u32 at, at, {0}; mov.u32 seen, "
        "%laneid; "
        "setp.eq.u32 ok, seen, 0; @ok atom.shared.add.u32 seen, [at], 1; shfl.sync.idx.b32 seen, "
        "seen, 0, 31, 0xffffffff; "
        "div.u32 goal, seen, {1}; mad.lo.u32 goal, goal, {1}, {1}; ",
        counters_, warps);
    out.push_back(
        ptx(arrive + (op.opcode == Opcode::barrier_sync ? poll_counter(op) : ""), op.operands));
  }

  void guard_cluster_arrival(ir::Region& out) const {
    std::string code =
        fmt::format("add.u32 at, %1, {}; mov.u32 seen, %laneid; setp.eq.u32 ok, seen, 0; ",
                    counters_ + cluster_counter);
    for (int rank = 0; rank < module_.cluster; ++rank) {
      code += fmt::format(
          "mapa.shared::cluster.u32 goal, at, {}; @ok red.relaxed.cluster.shared::cluster.add.u32 "
          "[goal], 1; ",
          rank);
    }
    out.push_back(ptx(code + "fence.acq_rel.cluster;"));
  }

  void guard_cluster_wait(const ir::Op& op, ir::Region& out) {
    const ir::ValueId warps = module_.add_value(u32, ir::ValueKind::constant,
                                                static_cast<ir::Bits>((module_.threads + 31) / 32) *
                                                    static_cast<ir::Bits>(module_.cluster));
    const ir::ValueId before = module_.add_value(u32);
    const ir::ValueId target = module_.add_value(u32);
    out.push_back({.opcode = Opcode::read, .operands = {cluster_target_}, .results = {before}});
    out.push_back({.opcode = Opcode::add, .operands = {before, warps}, .results = {target}});
    out.push_back({.opcode = Opcode::write, .operands = {cluster_target_, target}});
    out.push_back(ptx(fmt::format("add.u32 at, %1, {}; mov.u32 goal, %2; mov.u32 which, 0; ",
                                  counters_ + cluster_counter) +
                          poll_counter(op),
                      {target}));
  }

  void guard(ir::Region& region) {
    ir::Region out;
    for (ir::Op& op : region) {
      for (ir::Region& nested : op.regions) guard(nested);
      if (op.opcode == Opcode::barrier_sync || op.opcode == Opcode::barrier_arrive)
        guard_named_barrier(op, out);
      if (op.opcode == Opcode::cluster_arrive) guard_cluster_arrival(out);
      if (op.opcode == Opcode::cluster_wait) guard_cluster_wait(op, out);
      if (op.opcode == Opcode::mbarrier_wait) {
        const std::string test =
            fmt::format("{}.parity.acquire.{}.shared::cta.b64 ok, [%2], %3;",
                        mbarrier_poll(module_.target), ir::attribute_text(op, 0));
        op = ptx("sub.u32 which, %2, %1; " + poll(op, test), op.operands);
      }
      out.push_back(std::move(op));
    }
    region = std::move(out);
  }

  ir::Module& module_;
  std::int64_t limit_ns_;
  std::int64_t counters_;
  ir::ValueId records_;
  ir::ValueId shared_;
  ir::ValueId cluster_target_;
  std::vector<WaitSite> sites_;
};

std::string barrier_name(const ir::Module& module, Opcode opcode, std::uint32_t barrier) {
  if (opcode == Opcode::cluster_wait) return "the cluster barrier";
  if (opcode == Opcode::mbarrier_wait) return "mbarrier " + module.mbarrier_name(barrier);
  return barrier < module.barrier_names.size()
             ? text("barrier '", module.barrier_names[barrier], '\'')
             : text("barrier ", barrier);
}

}  // namespace

std::vector<WaitSite> add_watchdog(ir::Module& module, int limit_ms) {
  return Watchdog(module, limit_ms).run();
}

std::string describe_timeouts(const ir::Module& module, std::span<const WaitSite> sites,
                              std::span<const WaitRecord> records) {
  std::string lines;
  for (std::size_t i = 0; i < sites.size(); ++i) {
    if (records[i].timed_out == 0) continue;
    lines += text("\n  ", sites[i].location, ": waits on ",
                  barrier_name(module, sites[i].opcode, records[i].barrier), "\n    thread ",
                  records[i].thread, " of block ", records[i].block, ", among others");
  }
  return lines.empty() ? lines
                       : text("kernel '", module.name, "' waited longer than its limit", lines);
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
