#include "softmax/call.hpp"

#include "softmax/tuning.hpp"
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
  if (WantedKernels* wanted = WantedKernels::current()) want_other_lengths(*wanted);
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
  std::vector<RowTuning> tunings = candidate_row_tunings(tuned_for(), byte_width(config_.dtype),
                                                         width_, widest_ != RowAccess::elements);
  const RowTuning own = own_choice(rows_ * width_ / device_.multiprocessors());
  std::erase(tunings, own);
  tunings.insert(tunings.begin(), own);
  return tunings;
}

std::optional<RowTuning> SoftmaxCall::tuning_for_runs() const {
  const auto is_one_line = [&](const std::optional<TensorView>& rows) {
    return rows && (rows_ == 1 || rows->stride(0) == width_) &&
           std::bit_cast<std::uintptr_t>(rows->data()) % 16 == 0;
  };
  if (width_ == 0 || width_ > widest_narrow_row || widest_ == RowAccess::vectors ||
      !is_one_line(from_) || !is_one_line(to_)) {
    return std::nullopt;
  }
  return RowTuning{1, static_cast<int>(ceil_div(width_, narrow_step) * narrow_step), 1};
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
  return own_choice(rows_ * width_ / device_.multiprocessors());
}

RowTuning SoftmaxCall::own_choice(std::int64_t elements_for_each) const {
  if (const auto runs = tuning_for_runs()) return *runs;
  const int bytes = byte_width(config_.dtype);
  const RowTuning usual =
      choose_row_tuning(tuned_for(), bytes, width_, widest_ != RowAccess::elements);
  if (!usual.shared) return usual;
  return spread_tuning(tuned_for(), bytes, width_, elements_for_each).value_or(usual);
}

void SoftmaxCall::want_other_lengths(WantedKernels& wanted) const {
  if (options_.tuning) return;
  for (const std::int64_t elements : {few_elements, some_elements, INT64_MAX}) {
    SoftmaxConfig config = config_;
    config.tuning = own_choice(elements);
    config.access = access_with(config.tuning);
    if (capacity(config.tuning) >= width_) wanted.add(device_, softmax_kernel, config);
  }
}

RowAccess SoftmaxCall::access_with(const RowTuning& tuning) const {
  if (tuning == tuning_for_runs()) return RowAccess::runs;
  const bool lacks_threads = widest_ == RowAccess::ragged && tuning.threads < least_ragged_threads;
  return lacks_threads ? RowAccess::elements : widest_;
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
  config_.access = access_with(tuning);
  if (tuning.shared && config_.access == RowAccess::elements) {
    checks.refuse("the tuning '{}' needs the rows of x and y to be aligned alike",
                  to_string(tuning));
  }
}

void SoftmaxCall::launch(const TensorView& from, const TensorView& to, Scratch& scratch,
                         const Stream& stream) const {
  if (parts_ == 0) {
    // Kernels count rows, blocks and the elements of runs in 32 bits.
    constexpr std::int64_t most_rows = std::int64_t{1} << 24;
    const Function function = device_.load(softmax_kernel, config_);
    for (std::int64_t first = 0; first < rows_; first += most_rows) {
      const std::int64_t rows = std::min(rows_ - first, most_rows);
      const std::int64_t blocks = ceil_div(rows, config_.rows_per_block()) * config_.tuning.cluster;
      const TensorView x = from.slice(0, first, rows);
      const TensorView y = to.slice(0, first, rows);
      if (config_.access == RowAccess::runs) {
        function.launch(stream, blocks,
                        {TensorView(x.data(), x.dtype(), {x.size()}),
                         TensorView(y.data(), y.dtype(), {y.size()}), options_.scale, width_});
      } else {
        function.launch(stream, blocks, {x, y, options_.scale});
      }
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
