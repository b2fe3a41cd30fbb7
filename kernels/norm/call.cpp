#include "norm/functions.hpp"
#include "support/staging.hpp"

#include <lanewise/ops/norm.hpp>

#include <cmath>

namespace lanewise::inline LANEWISE_ABI {
namespace kernels::norm {
namespace {

using support::Checks;

std::vector<LaunchArgument> checked_inputs(const Checks& checks, const TensorView& x,
                                           const auto& options) {
  if (x.rank() == 0) checks.refuse("'x' has no axes, but needs at least one");
  checks.floats({{"x", x}, {"residual", options.residual}}, x.shape(), "the shape of 'x'");
  checks.floats({{"weight", options.weight}, {"bias", options.bias}}, {x.extent(-1)}, "[N]");
  const float eps = options.eps.value_or(1e-5F);
  if (!std::isfinite(eps) || eps < 0)
    checks.refuse("eps is {} but must be finite, and at least 0", eps);
  return {x, support::or_number(options.residual, 0), support::or_number(options.weight, 1),
          support::or_number(options.bias, 0), eps};
}

void normalise(const Checks& checks, bool centres, const TensorView& x, const TensorView& out,
               const Stream& stream, const NormOptions& options) {
  const std::vector<LaunchArgument> inputs = checked_inputs(checks, x, options);
  checks.floats({{"out", out}, {"sum", options.sum}}, x.shape(), "the shape of 'x'");
  checks.outputs({{"out", out}, {"sum", options.sum}},
                 {{"weight", options.weight}, {"bias", options.bias}},
                 {{"x", x}, {"residual", options.residual}});
  std::vector outputs{out};
  if (options.sum) outputs.push_back(*options.sum);
  norm_function(centres, options.sum.has_value())(inputs, outputs, stream);
}

void differentiate(const Checks& checks, bool centres, const TensorView& x, const TensorView& d_out,
                   const TensorView& d_x, const Stream& stream,
                   const NormBackwardOptions& options) {
  const std::vector<LaunchArgument> inputs = checked_inputs(checks, x, options);
  checks.floats({{"d_out", d_out}, {"d_sum", options.d_sum}, {"d_x", d_x}}, x.shape(),
                "the shape of 'x'");
  checks.gradient({"d_weight", options.d_weight}, {"weight", options.weight});
  checks.gradient({"d_bias", options.d_bias}, {"bias", options.bias});
  checks.outputs({{"d_x", d_x}, {"d_weight", options.d_weight}, {"d_bias", options.d_bias}},
                 {{"x", x},
                  {"residual", options.residual},
                  {"weight", options.weight},
                  {"bias", options.bias},
                  {"d_out", d_out},
                  {"d_sum", options.d_sum}});
  norm_function(centres, true)
      .backward(inputs, {d_out, options.d_sum}, {d_x, {}, options.d_weight, options.d_bias, {}},
                stream);
}

}  // namespace
}  // namespace kernels::norm

void rms_norm(const TensorView& x, const TensorView& out, const Stream& stream,
              const NormOptions& options) {
  kernels::norm::normalise(support::Checks("rms_norm"), false, x, out, stream, options);
}

void rms_norm_backward(const TensorView& x, const TensorView& d_out, const TensorView& d_x,
                       const Stream& stream, const NormBackwardOptions& options) {
  kernels::norm::differentiate(support::Checks("rms_norm_backward"), false, x, d_out, d_x, stream,
                               options);
}

void layer_norm(const TensorView& x, const TensorView& out, const Stream& stream,
                const NormOptions& options) {
  kernels::norm::normalise(support::Checks("layer_norm"), true, x, out, stream, options);
}

void layer_norm_backward(const TensorView& x, const TensorView& d_out, const TensorView& d_x,
                         const Stream& stream, const NormBackwardOptions& options) {
  kernels::norm::differentiate(support::Checks("layer_norm_backward"), true, x, d_out, d_x, stream,
                               options);
}

}  // namespace lanewise::inline LANEWISE_ABI
