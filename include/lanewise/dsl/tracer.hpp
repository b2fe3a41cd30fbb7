#pragma once

// The state of the trace that is running on this host thread.

#include <lanewise/error.hpp>
#include <lanewise/ir/builder.hpp>

#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <source_location>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {

/// A last parameter `CallSite site = {}` picks up the caller's file and line.
struct CallSite {
  CallSite(std::source_location where = std::source_location::current())
      : file(where.file_name()),
        line(static_cast<int>(where.line())),
        column(static_cast<int>(where.column())) {}
  const char* file;
  int line;
  int column;
};

namespace detail {

using ir::Opcode;

/// The threads that run the code being traced: the whole block, or one role.
struct Team {
  int first_thread = 0;
  int threads = 0;
  int barrier = 0;  ///< Its hardware barrier, or -1 until it needs one.
};

LANEWISE_API inline std::atomic<std::uint64_t> traces_started = 0;

/// For a body that can be traced again: the low bits that stay zero in the Vars of each of its
/// declarations. A trace assumes that they do, and holds only if it refutes nothing.
struct VariableAlignment {
  std::map<std::tuple<const char*, int, int>, int> zero_bits;
  bool refuted = false;
};

/// For a body that may be run in clusters of two without asking for them: how it could tell.
struct Pairing {
  bool sees_cluster = false;
  bool sees_block = false;
  /// It could wait for its partner, or do something twice.
  bool has_effects = false;
  int tile_loops = 0;
  /// In a scheduler's loop. This block has no tile, and repeats its partner's without writing it.
  std::optional<ir::ValueId> is_spare{};
};

/// For each value that was given a derivative: its operands, each with its slope.
using Slopes = std::map<ir::ValueId, std::vector<std::pair<ir::ValueId, ir::ValueId>>>;

/// An epilogue's code adds to a trace that the library began, so the tracer is stamped too.
struct Tracer : ir::Stamp, ir::Builder {
  std::uint64_t serial = ++traces_started;
  Team team;
  /// The block as its code sees it, which leaves out the warps that fetch for a BlockKernel.
  int block_threads = 0;
  int open_loops = 0;
  int first_warpgroup_barrier = -1;
  bool has_register_budgets = false;
  bool allowed_next = false;
  ir::ValueId warp_index = 0;
  /// How many blocks act as one on tensor memory: 1 or 2, or 0 while there is none.
  int tensor_memory_blocks = 0;
  /// Set by a destructor, which cannot throw; the next use of the tracer reports it.
  std::optional<ir::Location> abandoned_loop;
  std::optional<Pairing> pairing;
  /// Set while a function is traced to be differentiated.
  Slopes* slopes = nullptr;
  VariableAlignment* alignment = nullptr;
  /// Into `alignment`.
  std::map<ir::ValueId, int*> aligned_variables;

  void note_write(ir::ValueId variable, ir::ValueId written) {
    const auto found = aligned_variables.find(variable);
    if (found == aligned_variables.end() || zero_bits(written) >= *found->second) return;
    *found->second = zero_bits(written);
    alignment->refuted = true;
  }
};

LANEWISE_API inline thread_local Tracer* active_tracer = nullptr;

/// Asked several times for each op, about few files.
inline bool is_users_file(const char* file) {
  thread_local std::array<std::pair<const char*, bool>, 61> answers{};
  auto& [asked, answer] = answers[reinterpret_cast<std::uintptr_t>(file) % answers.size()];
  if (std::exchange(asked, file) != file)
    answer = std::strstr(file, "lanewise/dsl/") == nullptr &&
             std::strstr(file, "lanewise/kit/") == nullptr &&
             std::strstr(file, "lanewise/levels/") == nullptr &&
             std::strstr(file, "/include/c++/") == nullptr;
  return answer;
}

/// The active tracer, pointed at `site`. Sites inside the language or the standard library leave
/// the user's last line in place, so errors and IR locations never name those headers.
inline Tracer& at(CallSite site = {}) {
  Tracer* tracer = active_tracer;
  if (tracer == nullptr) {
    fail(ErrorKind::trace, site.file, ':', site.line,
         ": device code can only be written inside the function given to lanewise::trace");
  }
  tracer->ir::Stamp::check();
  if (tracer->abandoned_loop) {
    fail(ErrorKind::trace, *tracer->abandoned_loop,
         ": this traced loop was left by break or return, which happen once while tracing and not ",
         "on the device; use loop_while, or put the rest of the body under when()");
  }
  if (is_users_file(site.file)) tracer->location = {site.file, site.line};
  return *tracer;
}

template <class... Pieces>
[[noreturn, gnu::cold]] void trace_error(const Pieces&... pieces) {
  fail(ErrorKind::trace, at().location, ": ", pieces...);
}

/// Where a handle object was created. Assigning to it from a nested traced region would rebind it
/// once on the host, not on the device.
class Home {
 public:
  Home()
      : trace_(active_tracer != nullptr ? active_tracer->serial : 0),
        region_(active_tracer != nullptr ? active_tracer->current_region() : 0) {}
  Home(const Home& /*a copy lives where it is made*/) : Home() {}
  Home& operator=(const Home&) = delete;
  ~Home() = default;

  void check_assignment(CallSite site, const char* remedy) const {
    if (active_tracer == nullptr) return;
    const Tracer& tracer = at(site);
    const ir::RegionId region = trace_ == tracer.serial ? region_ : 0;
    if (region != tracer.current_region() && tracer.is_open(region)) {
      trace_error(
          "assignment to a handle from outside this traced loop or branch; it would happen ",
          "once while tracing and not on the device. Declare it as ", remedy);
    }
  }

 private:
  std::uint64_t trace_;
  ir::RegionId region_;
};

inline void require_outside_loops(const char* what) {
  if (at().open_loops > 0)
    trace_error(what, " keeps state from one use to the next, so make it outside any traced loop");
}

inline void require_whole_block(const char* what) {
  if (at().team.threads != at().block_threads)
    trace_error(what, " needs the whole block, so it cannot be inside a role");
}

inline void require_pair(const char* what) {
  const ir::Module& module = at().module;
  if (!has_tensor_memory(module.target) || module.cluster != 2) {
    trace_error(what, " needs a cluster of 2 on sm_100a or sm_103a, not of ", module.cluster,
                " on ", module.target);
  }
}

inline int checked_pending(int groups) {
  if (groups < 0 || groups > 7) trace_error("a wait leaves 0 to 7 groups pending, not ", groups);
  return groups;
}

/// Reserves `count` consecutive hardware barriers and returns the first.
inline int allocate_barriers(const std::string& name, int count) {
  std::vector<std::string>& names = at().module.barrier_names;
  const int first = static_cast<int>(names.size());
  if (count < 1 || first + count > 16) {
    trace_error("no room for ", count, " barrier(s) named '", name,
                "': a block has 16, and these are taken: ", joined(names, ", "));
  }
  for (int i = 0; i < count; ++i) names.push_back(count == 1 ? name : text(name, '[', i, ']'));
  return first;
}

}  // namespace detail
}  // namespace lanewise::inline LANEWISE_ABI
