#include "cross_entropy/functions.hpp"
#include "support/staging.hpp"

#include <lanewise/ops/cross_entropy.hpp>
#include <lanewise/ops/gemm.hpp>

namespace lanewise::inline LANEWISE_ABI {
namespace kernels::cross_entropy {
namespace {

using support::Checks;

/// The steps of a loss, each of which can take some of the rows at a time.
class Loss {
 public:
  Loss(const Checks& checks, const Dims& logits, const TensorView& labels,
       const CrossEntropyOptions& options, const Stream& stream)
      : labels_(labels), options_(options), stream_(stream), temporaries_(stream) {
    if (logits.size() == 0 || logits[logits.size() - 1] == 0)
      checks.refuse("the logits have shape {}, but need a last axis with at least one class",
                    to_string(logits));
    classes_ = logits[logits.size() - 1];
    if (labels.dtype() != i32 && labels.dtype() != i64)
      checks.refuse("'labels' is {} but must be i32 or i64", to_string(labels.dtype()));
    checks.shape({"labels", labels}, std::span(logits.begin(), logits.end() - 1),
                 "one for each row of logits");
    checks.floats({{"weight", options.weight}}, {classes_}, "[C]");
    if (const float part = options.label_smoothing; std::isnan(part) || part < 0 || part > 1)
      checks.refuse("label_smoothing is {} but must be from 0 to 1", part);
  }

  void check_like_result(const Checks& checks,
                         std::initializer_list<support::MaybeNamed> tensors) const {
    reduces() ? checks.floats(tensors, {}, "a scalar, since the losses are reduced")
              : checks.floats(tensors, labels_.shape(), "the shape of 'labels'");
  }

  /// Where the rows' losses go.
  TensorView rows_of(const TensorView& out) {
    return reduces() ? temporaries_.dense(f32, labels_.shape()) : out;
  }

  void forward(const TensorView& logits, const TensorView& labels, const TensorView& losses) const {
    function()(inputs(logits, labels), {losses}, stream_);
  }

  void reduce(const TensorView& losses, const TensorView& out) {
    if (reduces()) add_up(support::as_line(losses), out);
  }

  /// The gradient of each row's loss, from that of the result.
  TensorView spread(const std::optional<TensorView>& d_out) {
    if (d_out && options_.reduction != LossReduction::mean)
      return support::broadcast(*d_out, labels_.shape());
    const TensorView each = temporaries_.dense(f32, {});
    add_up(support::or_number(d_out, 1), each);
    return support::broadcast(each, labels_.shape());
  }

  void backward(const TensorView& logits, const TensorView& labels, const TensorView& d_losses,
                const TensorView& d_logits) const {
    function().backward(inputs(logits, labels), {d_losses}, {d_logits, {}, {}, {}, {}, {}},
                        stream_);
  }

  /// Both in one pass, which leaves the gradient in place of the logits.
  void both(const TensorView& logits, const TensorView& labels, const TensorView& losses,
            const TensorView& d_losses) const {
    overwritten_row_losses(options_.label_smoothing > 0)
        .backward(inputs(logits, labels), {d_losses}, {logits, {}, {}, {}, {}, {}}, stream_,
                  {.outputs = {losses}});
  }

 private:
  [[nodiscard]] bool reduces() const { return options_.reduction != LossReduction::none; }
  [[nodiscard]] const Fused& function() const {
    return row_losses(options_.weight.has_value(), options_.label_smoothing > 0);
  }
  [[nodiscard]] std::vector<LaunchArgument> inputs(const TensorView& logits,
                                                   const TensorView& labels) const {
    return {logits,
            labels.unsqueeze(-1),
            support::or_number(options_.weight, 1),
            options_.ignore_index,
            classes_,
            options_.label_smoothing};
  }

  void add_up(const LaunchArgument& terms, const TensorView& out) {
    if (options_.reduction != LossReduction::mean) return total_loss()({terms}, {out}, stream_);
    TensorView labels = labels_;
    if (!support::is_row_major(labels)) {
      labels = temporaries_.dense(labels.dtype(), labels.shape());
      support::copy(labels_, labels, stream_);
    }
    mean_over_labels(options_.weight.has_value())(
        {terms, support::as_line(labels), support::or_number(options_.weight, 1),
         options_.ignore_index},
        {out}, stream_);
  }

  const TensorView& labels_;
  CrossEntropyOptions options_;
  const Stream& stream_;
  support::Temporaries temporaries_;
  std::int64_t classes_;
};

void check_linear(const Checks& checks, const TensorView& x, const TensorView& weight,
                  const LinearCrossEntropyOptions& options) {
  checks.half_type(x.dtype());
  checks.same_type({"weight", weight}, {"x", x});
  checks.rank({"x", x}, 2, "[M,K]");
  checks.rank({"weight", weight}, 2, "[C,K]");
  checks.shape({"weight", weight}, {weight.extent(0), x.extent(1)}, "[C,K]");
  checks.product_gradient({"d_x", options.d_x}, {"x", x});
  checks.product_gradient({"d_weight", options.d_weight}, {"weight", weight});
  if (options.logits_bytes < 1)
    checks.refuse("logits_bytes is {} but must be positive", options.logits_bytes);
}

/// As few passes as fit, all about as long, and whole tiles of the products where they can be.
std::int64_t rows_at_a_time(std::int64_t rows, std::int64_t row_bytes, std::int64_t room) {
  const std::int64_t fitting = std::max<std::int64_t>(room / row_bytes, 1);
  const std::int64_t step = fitting < 128 ? 1 : 128;
  const std::int64_t passes = ceil_div(rows, fitting / step * step);
  return std::min(rows, ceil_div(ceil_div(rows, passes), step) * step);
}

}  // namespace
}  // namespace kernels::cross_entropy

void cross_entropy(const TensorView& logits, const TensorView& labels, const TensorView& out,
                   const Stream& stream, const CrossEntropyOptions& options) {
  constexpr support::Checks checks("cross_entropy");
  checks.float_type({"logits", logits});
  kernels::cross_entropy::Loss loss(checks, logits.shape(), labels, options, stream);
  loss.check_like_result(checks, {{"out", out}});
  checks.outputs({{"out", out}},
                 {{"logits", logits}, {"labels", labels}, {"weight", options.weight}});
  const TensorView losses = loss.rows_of(out);
  loss.forward(logits, labels, losses);
  loss.reduce(losses, out);
}

void cross_entropy_backward(const TensorView& logits, const TensorView& labels,
                            const TensorView& d_out, const TensorView& d_logits,
                            const Stream& stream, const CrossEntropyOptions& options) {
  constexpr support::Checks checks("cross_entropy_backward");
  checks.floats({{"logits", logits}, {"d_logits", d_logits}}, logits.shape(),
                "the shape of 'logits'");
  kernels::cross_entropy::Loss loss(checks, logits.shape(), labels, options, stream);
  loss.check_like_result(checks, {{"d_out", d_out}});
  checks.outputs({{"d_logits", d_logits}},
                 {{"labels", labels}, {"weight", options.weight}, {"d_out", d_out}},
                 {{"logits", logits}});
  if (options.weight) checks.apart({"d_logits", d_logits}, {"logits", logits});
  loss.backward(logits, labels, loss.spread(d_out), d_logits);
}

void linear_cross_entropy(const TensorView& x, const TensorView& weight, const TensorView& labels,
                          const TensorView& out, const Stream& stream,
                          const LinearCrossEntropyOptions& options) {
  using namespace kernels::cross_entropy;
  constexpr Checks checks("linear_cross_entropy");
  check_linear(checks, x, weight, options);
  const std::int64_t rows = x.extent(0);
  const std::int64_t classes = weight.extent(0);
  Loss loss(checks, {rows, classes}, labels,
            {{}, options.ignore_index, options.reduction, options.label_smoothing}, stream);
  loss.check_like_result(checks, {{"out", out}, {"d_out", options.d_out}});
  checks.outputs({{"out", out}, {"d_x", options.d_x}, {"d_weight", options.d_weight}},
                 {{"x", x}, {"weight", weight}, {"labels", labels}, {"d_out", options.d_out}});

  const TensorView losses = loss.rows_of(out);
  const std::optional<TensorView> d_losses =
      options.d_x || options.d_weight ? std::optional(loss.spread(options.d_out)) : std::nullopt;
  const std::int64_t row_bytes =
      bytes_of(x.dtype(), support::padded_shape({nullptr, x.dtype(), {classes}})[0]);
  const std::int64_t most =
      rows_at_a_time(std::max<std::int64_t>(rows, 1), row_bytes, options.logits_bytes);
  support::Temporaries temporaries(stream);
  const TensorView room = temporaries.aligned(x.dtype(), {most, classes});
  // With no rows, one pass still clears the weight's gradient.
  for (std::int64_t first = 0; first == 0 || first < rows; first += most) {
    const auto part = [&](const TensorView& whole) {
      return whole.slice(0, first, std::min(most, rows - first));
    };
    const TensorView logits = room.slice(0, 0, part(x).extent(0));
    gemm(part(x), weight.transposed(), logits, stream);
    d_losses ? loss.both(logits, part(labels), part(losses), part(*d_losses))
             : loss.forward(logits, part(labels), part(losses));
    if (options.d_x) gemm(logits, weight, part(*options.d_x), stream);
    if (options.d_weight)
      gemm(logits.transposed(), part(x), *options.d_weight, stream,
           {.beta = first == 0 ? 0.0F : 1.0F, .c = options.d_weight});
  }
  loss.reduce(losses, out);
}

}  // namespace lanewise::inline LANEWISE_ABI
