#include "common/staging.hpp"
#include "common/tensor_cores.hpp"
#include "softmax/kernel.hpp"
#include "softmax/tuning.hpp"

#include <lanewise/layout/int_tuple.hpp>
#include <lanewise/ops/catalog.hpp>

#include <bit>
#include <cmath>

namespace lanewise {
namespace kernels {
namespace {

constexpr Checks checks("softmax");

void check_type(DType dtype) {
  if (!is_float(dtype)) checks.refuse("'x' is {} but must be f32, f16 or bf16", to_string(dtype));
}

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

/// A checked call, and how it will run.
class SoftmaxCall {
 public:
  SoftmaxCall(const TensorView& x, const TensorView& y, const Device& device,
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

  [[nodiscard]] SoftmaxPlan plan() const {
    const bool repacks = rows_ > 0 && (!from_ || !to_);
    return {.tuning = config_.tuning,
            .repacks_x = repacks && !from_,
            .repacks_y = repacks && !to_,
            .workspace_bytes = (repacks ? Scratch::bytes_for(dense()) : 0) +
                               (parts_ > 0 ? Scratch::bytes_for(summaries()) : 0)};
  }

  void run(const Stream& stream) const {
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

  [[nodiscard]] ProblemName name() const {
    constexpr std::array accesses{"vectors", "ragged", "elements"};
    return ProblemName("softmax {} rows={} width={} {}{}", to_string(config_.dtype), rows_, width_,
                       accesses.at(static_cast<std::size_t>(widest_)),
                       tuned_for() != config_.target ? " portable" : "");
  }

  [[nodiscard]] std::vector<SoftmaxTuning> candidates() const {
    return candidate_tunings(tuned_for(), config_.dtype, width_, widest_ != RowAccess::elements);
  }

 private:
  void check_arguments() const {
    if (x_.rank() == 0) checks.refuse("'x' has no axes, but needs at least one");
    check_type(x_.dtype());
    checks.shape({"y", y_}, x_.shape(), "the shape of x");
    checks.same_type({"x", x_}, {"y", y_});
    checks.writable({"y", y_});
    checks.same_or_apart({"y", y_}, {"x", x_});
    if (!std::isfinite(options_.scale))
      checks.refuse("the scale is {} but must be finite", options_.scale);
  }

  /// The portable tunings are those that need no cluster.
  [[nodiscard]] Target tuned_for() const {
    return forces_portable(options_.portable) ? Target::sm_80 : config_.target;
  }

  [[nodiscard]] SoftmaxTuning preferred() const {
    if (options_.tuning) return *options_.tuning;
    if (const auto stored = stored_tuning(checks, device_, *this, read_softmax_tuning))
      return *stored;
    return choose_tuning(tuned_for(), config_.dtype, width_, widest_ != RowAccess::elements);
  }

  void choose() {
    widest_ = config_.access;
    SoftmaxTuning& tuning = config_.tuning = preferred();
    check_tuning(checks, tuning, config_.target, config_.dtype);
    if (capacity(tuning) < width_ && rows_ > 0) {
      tuning = two_pass_tuning;
      // Enough blocks to fill the device many times, or else one for each chunk.
      parts_ = std::min({ceil_div(width_, capacity(tuning)), most_row_parts,
                         ceil_div(std::int64_t{64} * device_.multiprocessors(), rows_)});
    }
    // The edges need a thread for each of their elements.
    if (config_.access == RowAccess::ragged && tuning.threads < 16)
      config_.access = RowAccess::elements;
    if (tuning.shared && config_.access == RowAccess::elements) {
      checks.refuse("the tuning '{}' needs the rows of x and y to be aligned alike",
                    to_string(tuning));
    }
  }

  [[nodiscard]] TensorView dense() const { return {nullptr, x_.dtype(), x_.shape()}; }
  [[nodiscard]] TensorView summaries() const { return {nullptr, f32, {rows_, 2, parts_}}; }

  void launch(const TensorView& from, const TensorView& to, Scratch& scratch,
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

  const TensorView& x_;
  const TensorView& y_;
  const Device& device_;
  const SoftmaxOptions& options_;
  std::int64_t rows_ = 0;
  std::int64_t width_ = 0;
  std::optional<TensorView> from_;
  std::optional<TensorView> to_;
  RowAccess widest_{};
  SoftmaxConfig config_{};
  /// The blocks that share a row in two passes; 0 for one pass.
  std::int64_t parts_ = 0;
};

}  // namespace

void add_softmax_variants(Target target, Variants& variants) {
  using enum RowAccess;
  const auto add = [&](const SoftmaxConfig& config) {
    variants.emplace_back([=] { return softmax_kernel(config); });
  };
  for (const DType dtype : {bf16, f16, f32}) {
    for (const RowAccess access : {vectors, ragged, elements}) {
      // f16 stands in for the scale and the logarithm too.
      const bool extras = dtype == f16 && access == ragged;
      for (const SoftmaxTuning& tuning : default_tunings(target, dtype)) {
        if (access == elements ? !tuning.shared : access == vectors || tuning.threads >= 16)
          add({target, dtype, tuning, access, SoftmaxPass::whole, extras, extras});
      }
      for (const SoftmaxPass pass : {SoftmaxPass::summarise, SoftmaxPass::finish})
        add({target, dtype, two_pass_tuning, access, pass, extras, extras});
    }
  }
}

}  // namespace kernels

void softmax(const TensorView& x, const TensorView& y, const Stream& stream,
             const SoftmaxOptions& options) {
  kernels::SoftmaxCall(x, y, stream.device(), options).run(stream);
}

SoftmaxPlan plan_softmax(const TensorView& x, const TensorView& y, const Device& device,
                         const SoftmaxOptions& options) {
  return kernels::SoftmaxCall(x, y, device, options).plan();
}

TuningResult tune_softmax(const TensorView& x, const TensorView& y, const Device& device,
                          const SoftmaxOptions& options, const AutotuneOptions& tuner) {
  const kernels::SoftmaxCall call(x, y, device, options);
  std::vector<TuningCandidate> candidates;
  for (const SoftmaxTuning& tuning : call.candidates()) {
    const SoftmaxOptions forced{.scale = options.scale, .log = options.log, .tuning = tuning};
    candidates.push_back(
        {to_string(tuning), [=](const std::vector<TensorView>& tensors, const Stream& stream) {
           softmax(tensors[0], tensors[1], stream, forced);
         }});
  }
  return autotune(device, std::string(call.name().text()), {{x}, {y, TuningTensor::Use::output}},
                  candidates, tuner);
}

std::vector<SoftmaxTuning> catalog::softmax_tunings(Target target, DType dtype) {
  kernels::check_type(dtype);
  return kernels::default_tunings(target, dtype);
}

Kernel catalog::softmax(Target target, DType dtype, std::int64_t width) {
  using namespace kernels;
  check_type(dtype);
  const SoftmaxTuning tuning =
      choose_tuning(forces_portable(false) ? Target::sm_80 : target, dtype, width, true);
  const RowAccess unaligned = tuning.threads < 16 ? RowAccess::elements : RowAccess::ragged;
  return softmax_kernel({target, dtype, tuning,
                         width * byte_width(dtype) % 16 == 0 ? RowAccess::vectors : unaligned,
                         capacity(tuning) < width ? SoftmaxPass::finish : SoftmaxPass::whole});
}

}  // namespace lanewise
