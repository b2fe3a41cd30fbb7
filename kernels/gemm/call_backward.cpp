#include "gemm/backward.hpp"
#include "support/staging.hpp"

#include <lanewise/ops/gemm_backward.hpp>
#include <lanewise/ops/mlp.hpp>

namespace lanewise::inline LANEWISE_ABI {
namespace kernels::gemm {
namespace {

/// Of a [?,M,K] and b [?,K,N], as the forward call would check them.
void check_product(const support::Checks& checks, support::Named a, support::Named b,
                   const TensorView& d_out, bool allow_tf32 = false) {
  if (!allow_tf32 || a.view.dtype() != f32) checks.half_type(a.view.dtype());
  checks.same_type(b, a);
  std::int64_t batches = 1;
  for (const support::Named& each : {a, b}) {
    if (each.view.rank() != 3) checks.rank(each, 2, "or a batch axis before them");
    if (each.view.rank() == 3 && batches == 1) batches = each.view.extent(0);
    if (each.view.rank() == 3 && each.view.extent(0) != 1 && each.view.extent(0) != batches)
      checks.refuse("'{}' has {} matrices but '{}' has {}", a.name, batches, b.name,
                    each.view.extent(0));
  }
  if (a.view.extent(-1) != b.view.extent(-2))
    checks.refuse("K is {} in '{}' but {} in '{}'", a.view.extent(-1), a.name, b.view.extent(-2),
                  b.name);
  const Dims shape{batches, a.view.extent(-2), b.view.extent(-1)};
  checks.floats(
      {{"d_out", d_out}},
      std::span(shape).last(static_cast<std::size_t>(std::max(a.view.rank(), b.view.rank()))),
      "the output's shape");
}

void check_mlp(const support::Checks& checks, const TensorView& x, const TensorView& w_gate,
               const TensorView& w_up, const TensorView& w_down, support::Named out,
               std::initializer_list<support::MaybeNamed> products) {
  checks.half_type(x.dtype());
  checks.rank({"x", x}, 2, "[M,K]");
  checks.rank({"w_down", w_down}, 2, "[E,N]");
  const auto check = [&](support::MaybeNamed tensor, const Dims& shape, std::string_view axes) {
    checks.floats({tensor}, shape, axes);
    if (tensor.view != nullptr) checks.same_type({tensor.name, *tensor.view}, {"x", x});
  };
  checks.same_type({"w_down", w_down}, {"x", x});
  check({"w_gate", w_gate}, {w_down.extent(1), x.extent(1)}, "[N,K]");
  check({"w_up", w_up}, w_gate.shape(), "[N,K]");
  check({out.name, out.view}, {x.extent(0), w_down.extent(0)}, "[M,E]");
  for (const support::MaybeNamed& each : products)
    check(each, {x.extent(0), w_down.extent(1)}, "[M,N]");
}

class ProductGradients {
 public:
  ProductGradients(const Stream& stream, bool accumulates)
      : temporaries(stream), stream_(stream), accumulates_(accumulates) {}

  /// As a GEMM's factor.
  TensorView in_type(const TensorView& view, DType type) {
    if (view.dtype() == type) return view;
    const TensorView rounded = temporaries.aligned(type, view.shape());
    scaled_sum()({view, 1, 0}, {rounded}, stream_);
    return rounded;
  }

  /// to = alpha a b + onto, summed over the batch if `to` has none.
  void multiply(TensorView a, TensorView b, TensorView to, float alpha,
                std::optional<TensorView> onto) {
    const auto count = [](const TensorView& view) { return view.rank() == 3 ? view.extent(0) : 1; };
    const std::int64_t batches = count(a) != 1 ? count(a) : count(b);
    if (count(to) != batches) {
      a = stacked(a.transposed(), batches).transposed();
      b = stacked(b, batches);
    } else if (to.rank() < std::max(a.rank(), b.rank())) {
      to = to.unsqueeze(0);
    }
    lanewise::gemm(to.rank() > a.rank() ? a.unsqueeze(0) : a, b, to, stream_,
                   {.alpha = alpha, .beta = onto ? 1.0F : 0.0F, .c = onto, .allow_tf32 = true});
  }

  void write_product(const TensorView& a, const TensorView& b, const std::optional<TensorView>& to,
                     float alpha = 1) {
    if (to) multiply(a, b, *to, alpha, accumulates_ ? to : std::nullopt);
  }

  /// From the gradients of the gate's product and the other.
  void write_gated(const TensorView& x, const TensorView& w_gate, const TensorView& w_up,
                   const TensorView& d_gate, const TensorView& d_up, const auto& wanted) {
    write_product(d_gate.transposed(), x, wanted.d_w_gate);
    write_product(d_up.transposed(), x, wanted.d_w_up);
    write_product(d_gate, w_gate, wanted.d_x);
    if (wanted.d_x) multiply(d_up, w_up, *wanted.d_x, 1, wanted.d_x);
  }

  /// That of a term that is scaled, and broadcast to the output.
  void write_sum(const std::optional<TensorView>& to, float scale, const TensorView& d_out) {
    if (!to) return;
    const TensorView sums = accumulates_ ? temporaries.dense(f32, to->shape()) : *to;
    // It is linear, so only the term's shape matters.
    scaled_sum().backward(
        {support::broadcast(temporaries.dense(f32, {}), to->shape()), scale, d_out}, {d_out},
        {sums, {}, {}}, stream_);
    if (accumulates_) scaled_sum()({sums, 1, *to}, {*to}, stream_);
  }

  support::Temporaries temporaries;

 private:
  /// The rows of all the matrices, as one.
  TensorView stacked(const TensorView& matrices, std::int64_t batches) {
    TensorView all =
        support::broadcast(matrices, {batches, matrices.extent(-2), matrices.extent(-1)});
    if (all.stride(0) != all.extent(1) * all.stride(1)) {
      const TensorView apart = std::exchange(all, temporaries.aligned(all.dtype(), all.shape()));
      support::copy(apart, all, stream_);
    }
    return {all.data(),
            all.dtype(),
            {batches * all.extent(1), all.extent(2)},
            {all.stride(1), all.stride(2)}};
  }

  const Stream& stream_;
  bool accumulates_;
};

}  // namespace
}  // namespace kernels::gemm

void gemm_backward(const TensorView& a, const TensorView& b, const TensorView& d_out,
                   const Stream& stream, const GemmBackwardOptions& options) {
  constexpr support::Checks checks("gemm_backward");
  kernels::gemm::check_product(checks, {"a", a}, {"b", b}, d_out, options.allow_tf32);
  checks.product_gradient({"d_a", options.d_a}, {"a", a});
  checks.product_gradient({"d_b", options.d_b}, {"b", b});
  checks.gradient({"d_c", options.d_c}, {"c", options.c});
  checks.gradient({"d_bias", options.d_bias}, {"bias", options.bias});
  const std::initializer_list<support::MaybeNamed> sums{{"d_c", options.d_c},
                                                        {"d_bias", options.d_bias}};
  for (const auto [name, view] : sums) {
    if (view != nullptr) checks.broadcasts({name, *view}, {"d_out", d_out});
  }
  checks.outputs({{"d_a", options.d_a},
                  {"d_b", options.d_b},
                  {"d_c", options.d_c},
                  {"d_bias", options.d_bias}},
                 {{"a", a}, {"b", b}, {"c", options.c}, {"bias", options.bias}, {"d_out", d_out}});

  kernels::gemm::ProductGradients gradients(stream, options.accumulate);
  if (options.d_a || options.d_b) {
    const TensorView factor = gradients.in_type(d_out, a.dtype());
    gradients.write_product(factor, b.transposed(), options.d_a, options.alpha);
    gradients.write_product(a.transposed(), factor, options.d_b, options.alpha);
  }
  gradients.write_sum(options.d_c, options.beta, d_out);
  gradients.write_sum(options.d_bias, 1, d_out);
}

void gemm_swiglu_backward(const TensorView& x, const TensorView& w_gate, const TensorView& w_up,
                          const TensorView& d_out, const Stream& stream,
                          const GatedBackwardOptions& options) {
  constexpr support::Checks checks("gemm_swiglu_backward");
  for (const support::Named& weight : {support::Named{"w_gate", w_gate}, {"w_up", w_up}}) {
    if (weight.view.rank() < 2) checks.rank(weight, 2, "[N,K]");
    checks.same_type(weight, {"x", x});
  }
  const bool gate_has_batch =
      w_gate.rank() > w_up.rank() || (w_gate.rank() == w_up.rank() && w_up.extent(0) == 1);
  const support::Named widest =
      gate_has_batch ? support::Named{"w_gate", w_gate} : support::Named{"w_up", w_up};
  kernels::gemm::check_product(checks, {"x", x}, {widest.name, widest.view.transposed()}, d_out);
  checks.product_gradient({"d_x", options.d_x}, {"x", x});
  checks.product_gradient({"d_w_gate", options.d_w_gate}, {"w_gate", w_gate});
  checks.product_gradient({"d_w_up", options.d_w_up}, {"w_up", w_up});
  checks.outputs({{"d_x", options.d_x}, {"d_w_gate", options.d_w_gate}, {"d_w_up", options.d_w_up}},
                 {{"x", x}, {"w_gate", w_gate}, {"w_up", w_up}, {"d_out", d_out}});

  kernels::gemm::ProductGradients gradients(stream, options.accumulate);
  const TensorView d_gate = gradients.temporaries.aligned(x.dtype(), d_out.shape());
  const TensorView d_up = gradients.temporaries.aligned(x.dtype(), d_out.shape());
  dual_gemm(x, w_gate.transposed(), w_up.transposed(), std::vector{d_gate, d_up},
            kernels::gemm::gate_gradients(options.activation), {d_out}, stream);
  gradients.write_gated(x, w_gate, w_up, d_gate, d_up, options);
}

void swiglu_mlp(const TensorView& x, const TensorView& w_gate, const TensorView& w_up,
                const TensorView& w_down, const TensorView& out, const Stream& stream,
                const MlpOptions& options) {
  constexpr support::Checks checks("swiglu_mlp");
  if (options.gate.has_value() != options.up.has_value())
    checks.refuse("give both 'gate' and 'up', or neither");
  kernels::gemm::check_mlp(checks, x, w_gate, w_up, w_down, {"out", out},
                           {{"gate", options.gate}, {"up", options.up}});
  checks.outputs({{"out", out}, {"gate", options.gate}, {"up", options.up}},
                 {{"x", x}, {"w_gate", w_gate}, {"w_up", w_up}, {"w_down", w_down}});
  support::Temporaries temporaries(stream);
  const TensorView gated = temporaries.aligned(x.dtype(), {x.extent(0), w_up.extent(0)});
  if (options.gate && options.up) {
    dual_gemm(x, w_gate.transposed(), w_up.transposed(),
              std::vector{gated, *options.gate, *options.up},
              kernels::gemm::gate_and_products(options.activation), {}, stream);
  } else {
    gemm_swiglu(x, w_gate, w_up, gated, stream, {options.activation});
  }
  gemm(gated, w_down.transposed(), out, stream);
}

void swiglu_mlp_backward(const TensorView& x, const TensorView& w_gate, const TensorView& w_up,
                         const TensorView& w_down, const TensorView& gate, const TensorView& up,
                         const TensorView& d_out, const Stream& stream,
                         const MlpBackwardOptions& options) {
  constexpr support::Checks checks("swiglu_mlp_backward");
  kernels::gemm::check_mlp(checks, x, w_gate, w_up, w_down, {"d_out", d_out},
                           {{"gate", gate}, {"up", up}});
  checks.product_gradient({"d_x", options.d_x}, {"x", x});
  checks.product_gradient({"d_w_gate", options.d_w_gate}, {"w_gate", w_gate});
  checks.product_gradient({"d_w_up", options.d_w_up}, {"w_up", w_up});
  checks.product_gradient({"d_w_down", options.d_w_down}, {"w_down", w_down});
  checks.outputs({{"d_x", options.d_x},
                  {"d_w_gate", options.d_w_gate},
                  {"d_w_up", options.d_w_up},
                  {"d_w_down", options.d_w_down}},
                 {{"x", x},
                  {"w_gate", w_gate},
                  {"w_up", w_up},
                  {"w_down", w_down},
                  {"gate", gate},
                  {"up", up},
                  {"d_out", d_out}});

  kernels::gemm::ProductGradients gradients(stream, options.accumulate);
  std::vector<TensorView> found;
  for (int left = options.d_w_down ? 3 : 2; left > 0; --left)
    found.push_back(gradients.temporaries.aligned(x.dtype(), gate.shape()));
  gemm(d_out, w_down, found,
       kernels::gemm::saved_gate_gradients(options.activation, options.d_w_down.has_value()),
       {gate, up}, stream);
  gradients.write_product(d_out.transposed(), found.back(), options.d_w_down);
  gradients.write_gated(x, w_gate, w_up, found[0], found[1], options);
}

}  // namespace lanewise::inline LANEWISE_ABI
