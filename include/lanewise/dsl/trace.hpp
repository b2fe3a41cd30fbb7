#pragma once

// Turns a C++ function into a kernel, by running it once.

#include <lanewise/dsl/global_tensor.hpp>
#include <lanewise/dsl/hierarchy.hpp>
#include <lanewise/ir/dead_code.hpp>
#include <lanewise/ir/prefetch_maps.hpp>
#include <lanewise/ir/set_up_fences.hpp>
#include <lanewise/ir/unused_parameters.hpp>
#include <lanewise/ir/verify.hpp>
#include <lanewise/kernel.hpp>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>

namespace lanewise::inline LANEWISE_ABI {

struct KernelOptions {
  Target target = Target::sm_90a;
  /// In a block: 1 to 1024.
  int threads = 128;
  /// Blocks in a cluster: 1 to 16.
  int cluster = 1;
  /// Caps registers so that this many blocks fit on one multiprocessor. With 0 the assembler weighs
  /// registers against occupancy itself, which suits a kernel that waits on memory.
  int min_blocks_per_sm = 1;
  /// As `CompileOptions::allow_advisories`, for a kernel that had better run slowly than not at
  /// all.
  bool allow_advisories = false;
};

/// In `TensorOptions::extents`, an extent that the launch supplies.
inline constexpr std::int64_t dynamic = detail::ir::Argument::any_extent;

/// What a kernel may assume of a tensor argument. Every launch checks it.
struct TensorOptions {
  /// The axis whose stride is 1, negative from the end; none allows any strides.
  std::optional<int> contiguous_axis = -1;
  /// The address, the contiguous extent and the other strides are multiples of this many
  /// elements: a power of two, up to 16 bytes' worth. Tile copies use it for wide accesses.
  int vector = 1;
  /// Extents fixed when tracing, or `dynamic`. Empty leaves all of them dynamic.
  Shape extents{};
  /// The type of the extents: i32, or i64 for an axis of 2^31 or more.
  DType index_type = i32;
  /// Lets the contiguous extent be any length. Then only `cp_async::copy` uses whole vectors.
  bool ragged = false;
};

namespace detail {

inline Value add_parameter(const ir::Parameter& parameter) {
  auto& parameters = at().module.parameters;
  parameters.push_back(parameter);
  return pure(Opcode::parameter, parameter.type, {}, parameters.size() - 1);
}

}  // namespace detail

/// Declares a kernel's arguments, in the order that a launch passes them.
class Arguments {
 public:
  Arguments(const Arguments&) = delete;
  Arguments& operator=(const Arguments&) = delete;
  ~Arguments() = default;

  Value scalar(const std::string& name, DType type, CallSite site = {}) {
    detail::at(site);
    const int argument = declare({.name = name, .type = type}, site);
    const DType passed = bit_width(type) < 8 ? u32 : type;
    const Value value = detail::add_parameter({Kind::scalar, passed, argument});
    return detail::is_nibble(type) ? value.to(u4).bitcast(type) : value.to(type);
  }

  GlobalTensor tensor(const std::string& name, DType type, int rank,
                      const TensorOptions& options = {}, CallSite site = {}) {
    detail::at(site);
    const detail::ir::Argument declared = described(name, type, rank, options);
    const int argument = declare(declared, site);
    const auto parameter = [&](Kind kind, DType of, int axis, int multiple) {
      const Value value = detail::add_parameter({kind, of, argument, axis});
      tracer_->assume_zero_bits(detail::Access::id(value),
                                std::countr_zero(static_cast<unsigned>(multiple)));
      return value;
    };

    const Value base =
        parameter(Kind::address, u64, 0, static_cast<int>(bytes_of(type, options.vector)));
    detail::GlobalView view{
        .argument = argument, .type = type, .base = base, .axes = {}, .visible = {}};
    for (int axis = 0; axis < rank; ++axis) {
      const bool contiguous = axis == declared.contiguous_axis;
      const std::int64_t fixed = declared.extents[static_cast<std::size_t>(axis)];
      view.visible.push_back(view.axes.size());
      view.axes.push_back(
          {.origin = constant(options.index_type, 0),
           .extent = fixed != dynamic
                         ? constant(options.index_type, fixed)
                         : parameter(Kind::extent, options.index_type, axis,
                                     contiguous && !options.ragged ? options.vector : 1),
           .stride =
               contiguous ? constant(i64, 1) : parameter(Kind::stride, i64, axis, options.vector)});
    }
    return GlobalTensor(std::move(view));
  }

 private:
  using Kind = detail::ir::Parameter::Kind;
  friend Kernel trace(const std::string& name, const KernelOptions& options,
                      const std::function<void(Arguments&)>& body, CallSite site);
  explicit Arguments(detail::Tracer& tracer) : tracer_(&tracer) {}

  int declare(detail::ir::Argument argument, CallSite site) {
    if (site.file == previous_.file && site.line == previous_.line &&
        site.column < previous_.column) {
      detail::trace_error(
          "C++ evaluates a call's operands in any order, so argument '", argument.name,
          "' would be declared after the one to its right; give each its own statement");
    }
    previous_ = site;
    if (detail::active_tracer != tracer_ || tracer_->depth() != 1) {
      detail::trace_error("argument '", argument.name,
                          "' must be declared at the top level of its own kernel");
    }
    tracer_->module.arguments.push_back(std::move(argument));
    return static_cast<int>(tracer_->module.arguments.size()) - 1;
  }

  static detail::ir::Argument described(const std::string& name, DType type, int rank,
                                        const TensorOptions& options) {
    const auto require = [&](bool holds, const std::string& rule) {
      if (!holds) detail::trace_error("tensor '", name, "': ", rule);
    };
    require(type != boolean, "memory cannot hold booleans; use u8");
    require(rank >= 1 && rank <= 8, detail::text("the rank must be 1 to 8, not ", rank));
    const int axis = options.contiguous_axis.value_or(0);
    require(axis >= -rank && axis < rank, detail::text("there is no axis ", axis));
    require(options.vector >= 1 && std::has_single_bit(static_cast<unsigned>(options.vector)) &&
                options.vector <= elements_in(type, 16),
            "vector must be a power of two, and at most 16 bytes");
    require(options.vector == 1 || options.contiguous_axis, "a vector needs a contiguous axis");
    require(options.index_type == i32 || options.index_type == i64,
            "index_type must be i32 or i64");
    const Shape extents =
        options.extents.empty() ? Shape(static_cast<std::size_t>(rank), dynamic) : options.extents;
    require(std::ssize(extents) == rank && std::ranges::min(extents) >= dynamic,
            "extents needs a size or `dynamic` for each axis");
    return {.name = name,
            .type = type,
            .is_tensor = true,
            .extents = extents,
            .contiguous_axis = options.contiguous_axis ? (axis + rank) % rank : -1,
            .vector = options.vector,
            .index_type = options.index_type,
            .ragged = options.ragged};
  }

  detail::Tracer* tracer_;
  CallSite previous_;
};

namespace detail {

inline void check_options(const KernelOptions& options) {
  if (options.threads < 1 || options.threads > 1024) {
    trace_error("a block has 1 to 1024 threads, not ", options.threads);
  }
  if (options.cluster < 1 || options.cluster > (options.target == Target::sm_80 ? 1 : 16)) {
    trace_error("a cluster of ", options.cluster, " blocks does not exist on ", options.target);
  }
  if (options.min_blocks_per_sm < 0 || options.min_blocks_per_sm > 32 ||
      options.min_blocks_per_sm * options.threads > 2048) {
    trace_error(options.min_blocks_per_sm, " blocks of ", options.threads,
                " threads cannot share a multiprocessor");
  }
}

class ActiveTrace {
 public:
  explicit ActiveTrace(Tracer& tracer) : outer_(std::exchange(active_tracer, &tracer)) {}
  ActiveTrace(const ActiveTrace&) = delete;
  ActiveTrace& operator=(const ActiveTrace&) = delete;
  ~ActiveTrace() { active_tracer = outer_; }

 private:
  Tracer* outer_;
};

}  // namespace detail

/// Runs `body` once on the host and records what it does with device values.
inline Kernel trace(const std::string& name, const KernelOptions& options,
                    const std::function<void(Arguments&)>& body, CallSite site = {}) {
  detail::Tracer tracer;
  const detail::ActiveTrace active(tracer);
  detail::at(site);
  detail::check_options(options);
  detail::ir::Module& module = tracer.module;
  module.name = name;
  module.target = options.target;
  module.threads = tracer.block_threads = tracer.team.threads = options.threads;
  module.cluster = options.cluster;
  module.min_blocks_per_sm = options.min_blocks_per_sm;
  module.allows_advisories = options.allow_advisories;
  // The shuffle proves to the assembler that the index is uniform across the warp. It comes first,
  // where no lane can have diverged.
  tracer.warp_index = detail::Access::id(warp::shuffle(thread::index() >> 5, 0));

  try {
    Arguments arguments(tracer);
    body(arguments);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::layout) throw;
    detail::fail(ErrorKind::layout, "at or after ", tracer.location, ": ", error.what());
  }
  module.body = detail::at().close_region();
  detail::ir::Verifier::run(module);
  detail::ir::DeadCodeRemoval::run(module);
  detail::ir::merge_set_up_fences(module);
  detail::ir::drop_unused_parameters(module);
  detail::ir::prefetch_tensor_maps(module);
  return detail::make_kernel(std::move(module));
}

}  // namespace lanewise::inline LANEWISE_ABI
