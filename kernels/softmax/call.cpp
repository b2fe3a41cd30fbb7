#include "softmax/call.hpp"

#include "support/tensor_cores.hpp"

#include <lanewise/layout/int_tuple.hpp>

#include <bit>
#include <cmath>

namespace lanewise::inline LANEWISE_ABI::kernels::softmax {

using namespace support;

namespace {

constexpr Checks checks("softmax");

/// The view as [rows, width], if its rows are contiguous and evenly spaced.
std::optional<TensorView> as_rows(const TensorView& view) {
  if (view.extent(-1) > 1 && view.stride(-1) != 1) return std::nullopt;
  std::int64_t rows = 1;
  std::int64_t pitch = 0;
  for (int axis = view.rank() - 2; axis >= 0; --axis) {
    if (view.extent(axis) == 1) continue;
    if (rows == 1) pitch = view.stride(axis);
    if (view.stride(axis) != rows * pitch) return std::nullopt;
    rows *= view.extent(axis);
  }
  return TensorView(view.data(), view.dtype(), {rows, view.extent(-1)}, {pitch, 1});
}

/// A view that is not given goes through a copy, whose rows start aligned.
RowAccess widest_access(const std::optional<TensorView>& x, const std::optional<TensorView>& y,
                        std::int64_t row_bytes) {
  const auto misalignment = [](const std::optional<TensorView>& rows) {
    if (!rows) return std::pair<std::int64_t, std::int64_t>();
    return std::pair(std::bit_cast<std::int64_t>(rows->data()) & 15,
                     rows->stride(0) * byte_width(rows->dtype()) & 15);
  };
  if (misalignment(x) != misalignment(y)) return RowAccess::elements;
  return row_bytes % 16 == 0 && misalignment(x) == misalignment({}) ? RowAccess::vectors
                                                                    : RowAccess::ragged;
}

}  // namespace

SoftmaxCall::SoftmaxCall(const TensorView& x, const TensorView& y, const Device& device,
                         const SoftmaxOptions& options)
    : x_(x), y_(y), device_(device), options_(options) {
  check_arguments();
  width_ = x.extent(-1);
  rows_ = x.size() == 0 ? 0 : x.size() / width_;
  from_ = as_rows(x);
  to_ = as_rows(y);
  config_ = {.target = device.target(),
             .dtype = x.dtype(),
             .tuning = {},
             .access = widest_access(from_, to_, width_ * byte_width(x.dtype())),
             .scaled = options.scale != 1,
             .log = options.log};
  choose();
}

SoftmaxPlan SoftmaxCall::plan() const {
  const bool repacks = rows_ > 0 && (!from_ || !to_);
  return {.tuning = config_.tuning,
          .repacks_x = repacks && !from_,
          .repacks_y = repacks && !to_,
          .workspace_bytes = (repacks ? Scratch::bytes_for(dense()) : 0) +
                             (parts_ > 0 ? Scratch::bytes_for(summaries()) : 0)};
}

void SoftmaxCall::run(const Stream& stream) const {
  if (rows_ == 0) return;
  Scratch scratch(checks, stream, options_.workspace, plan().workspace_bytes,
                  {{"x", x_}, {"y", y_}});
  if (from_ && to_) {
    launch(*from_, *to_, scratch, stream);
    return;
  }
  // One copy serves for both, since the kernels work in place.
  const TensorView packed = scratch.like(dense());
  if (!from_) copy(x_, packed, stream);
  const TensorView packed_rows = as_rows(packed).value();
  launch(from_.value_or(packed_rows), to_.value_or(packed_rows), scratch, stream);
  if (!to_) copy(packed, y_, stream);
}

ProblemName SoftmaxCall::name() const {
  constexpr std::array accesses{"vectors", "ragged", "elements"};
  return ProblemName("softmax {} rows={} width={} {}{}", to_string(config_.dtype), rows_, width_,
                     accesses.at(static_cast<std::size_t>(widest_)),
                     tuned_for().target != config_.target ? " portable" : "");
}

std::vector<RowTuning> SoftmaxCall::candidates() const {
  return candidate_row_tunings(tuned_for(), byte_width(config_.dtype), width_,
                               widest_ != RowAccess::elements);
}

void SoftmaxCall::check_arguments() const {
  if (x_.rank() == 0) checks.refuse("'x' has no axes, but needs at least one");
  checks.float_type({"x", x_});
  checks.shape({"y", y_}, x_.shape(), "the shape of x");
  checks.same_type({"x", x_}, {"y", y_});
  checks.writable({"y", y_});
  checks.same_or_apart({"y", y_}, {"x", x_});
  if (!std::isfinite(options_.scale))
    checks.refuse("the scale is {} but must be finite", options_.scale);
}

/// The portable tunings are those that need no cluster.
RowRoom SoftmaxCall::tuned_for() const {
  return forces_portable(options_.portable) ? RowRoom(Target::sm_80) : RowRoom(device_);
}

RowTuning SoftmaxCall::preferred() const {
  if (options_.tuning) return *options_.tuning;
  if (const auto stored = stored_tuning<RowTuning>(checks, device_, [&] { return name(); }))
    return *stored;
  return choose_row_tuning(tuned_for(), byte_width(config_.dtype), width_,
                           widest_ != RowAccess::elements);
}

void SoftmaxCall::choose() {
  widest_ = config_.access;
  RowTuning& tuning = config_.tuning = preferred();
  check_row_tuning(checks, tuning, device_, byte_width(config_.dtype));
  if (capacity(tuning) < width_ && rows_ > 0) {
    tuning = two_pass_tuning;
    // Enough blocks to fill the device many times, or else one for each chunk.
    parts_ = std::min({ceil_div(width_, capacity(tuning)), most_row_parts,
                       ceil_div(std::int64_t{64} * device_.multiprocessors(), rows_)});
  }
  if (config_.access == RowAccess::ragged && tuning.threads < least_ragged_threads)
    config_.access = RowAccess::elements;
  if (tuning.shared && config_.access == RowAccess::elements) {
    checks.refuse("the tuning '{}' needs the rows of x and y to be aligned alike",
                  to_string(tuning));
  }
}

void SoftmaxCall::launch(const TensorView& from, const TensorView& to, Scratch& scratch,
                         const Stream& stream) const {
  if (parts_ == 0) {
    // Kernels count rows and blocks in 32 bits.
    constexpr std::int64_t most_rows = std::int64_t{1} << 26;
    const Function function = device_.load(softmax_kernel, config_);
    for (std::int64_t first = 0; first < rows_; first += most_rows) {
      const std::int64_t rows = std::min(rows_ - first, most_rows);
      function.launch(stream, ceil_div(rows, config_.rows_per_block()) * config_.tuning.cluster,
                      {from.slice(0, first, rows), to.slice(0, first, rows), options_.scale});
    }
    return;
  }
  const TensorView parts = scratch.like(summaries());
  SoftmaxConfig config = config_;
  for (const SoftmaxPass pass : {SoftmaxPass::summarise, SoftmaxPass::finish}) {
    config.pass = pass;
    device_.load(softmax_kernel, config)
        .launch(stream, rows_ * parts_, {from, to, options_.scale, parts});
  }
}

Kernel SoftmaxCall::kernel() const {
  SoftmaxConfig config = config_;
  if (parts_ > 0) config.pass = SoftmaxPass::finish;
  return softmax_kernel(config);
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::softmax
