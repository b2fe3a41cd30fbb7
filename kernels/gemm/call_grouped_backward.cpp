#include "gemm/backward.hpp"
#include "gemm/call.hpp"
#include "gemm/gather.hpp"

namespace lanewise::inline LANEWISE_ABI {
namespace kernels::gemm {
namespace {

class GroupedGradients {
 public:
  /// Checks them. `weights` is [G,K,N].
  GroupedGradients(std::string_view op, Named a, Named weights, const GroupArguments& groups,
                   const TensorView& d_out, const Stream& stream)
      : temporaries(stream), op_(op), a_(a.view), groups_(groups), stream_(stream) {
    const Checks checks(op);
    checks.half_type(a_.dtype());
    checks.same_type(weights, a);
    checks.rank(a, 2, "[rows,K]");
    if (a_.extent(1) != weights.view.extent(1))
      checks.refuse("K is {} in '{}' but {} in '{}'", a_.extent(1), a.name, weights.view.extent(1),
                    weights.name);
    check_groups(checks, groups, weights.view.extent(0));
    checks.floats({{"d_out", d_out}}, {rows(), weights.view.extent(2)}, "the output's shape");
  }

  [[nodiscard]] std::int64_t rows() const {
    return (groups_.gather ? *groups_.gather : a_).extent(0);
  }

  /// As a GEMM's factor.
  TensorView in_type(const TensorView& view) {
    if (view.dtype() == a_.dtype()) return view;
    const TensorView rounded = temporaries.aligned(a_.dtype(), view.shape());
    scaled_sum()({view, 1, 0}, {rounded}, stream_);
    return rounded;
  }

  /// `to` is [G,K,N].
  void write_weights(const TensorView& d_product, const TensorView& to, float alpha) {
    if (groups_.gather && !gathered_) {
      gathered_ = temporaries.aligned(a_.dtype(), {rows(), a_.extent(1)});
      gather_rows(a_, *groups_.gather, *gathered_, stream_);
    }
    GemmCall(gathered_.value_or(a_).transposed(), d_product, to, stream_.device(), {.alpha = alpha},
             nullptr, {}, nullptr, {},
             {op_, GroupArguments{.offsets = groups_.offsets, .divide_k = true}})
        .run(stream_);
  }

  /// The sum over some products, from the gradient of each and its weights as [G,N,K].
  void write_rows(std::initializer_list<std::pair<TensorView, TensorView>> products,
                  const TensorView& to, float alpha) {
    const TensorView each =
        groups_.gather ? temporaries.aligned(to.dtype(), {rows(), to.extent(1)}) : to;
    GroupedOptions options{{.alpha = alpha}};
    for (const auto& [d_product, weights] : products) {
      grouped_gemm(d_product, weights, groups_.offsets, each, stream_, options);
      options.beta = 1;
      options.c = each;
    }
    clear_spare_rows(each, groups_.offsets, stream_);
    if (!groups_.gather) return;
    const TensorView sums = to.dtype() == f32 ? to : temporaries.dense(f32, to.shape());
    fill(sums, 0, stream_);
    add_to_rows(each, *groups_.gather, sums, stream_);
    if (to.dtype() != f32) scaled_sum()({sums, 1, 0}, {to}, stream_);
  }

  Temporaries temporaries;

 private:
  std::string_view op_;
  TensorView a_;
  GroupArguments groups_;
  const Stream& stream_;
  std::optional<TensorView> gathered_;
};

}  // namespace
}  // namespace kernels::gemm

void grouped_gemm_backward(const TensorView& a, const TensorView& b, const TensorView& offsets,
                           const TensorView& d_out, const Stream& stream,
                           const GroupedBackwardOptions& options) {
  constexpr std::string_view op = "grouped_gemm_backward";
  constexpr support::Checks checks(op);
  checks.rank({"b", b}, 3, "[G,K,N]");
  kernels::gemm::GroupedGradients gradients(op, {"a", a}, {"b", b}, {offsets, options.gather},
                                            d_out, stream);
  checks.product_gradient({"d_a", options.d_a}, {"a", a});
  checks.product_gradient({"d_b", options.d_b}, {"b", b});
  checks.outputs(
      {{"d_a", options.d_a}, {"d_b", options.d_b}},
      {{"a", a}, {"b", b}, {"offsets", offsets}, {"gather", options.gather}, {"d_out", d_out}});
  const TensorView factor = gradients.in_type(d_out);
  if (options.d_a) gradients.write_rows({{factor, b.transposed()}}, *options.d_a, options.alpha);
  if (options.d_b) gradients.write_weights(factor, *options.d_b, options.alpha);
}

void grouped_gemm_swiglu_backward(const TensorView& x, const TensorView& w_gate,
                                  const TensorView& w_up, const TensorView& offsets,
                                  const TensorView& d_out, const Stream& stream,
                                  const GroupedGatedBackwardOptions& options) {
  using namespace kernels::gemm;
  constexpr std::string_view op = "grouped_gemm_swiglu_backward";
  constexpr support::Checks checks(op);
  checks.rank({"w_gate", w_gate}, 3, "[G,N,K]");
  checks.shape({"w_up", w_up}, w_gate.shape(), "the shape of 'w_gate'");
  checks.same_type({"w_up", w_up}, {"x", x});
  if (options.activation > GateActivation::gelu_tanh)
    checks.refuse("there is no activation number {}", static_cast<int>(options.activation));
  const GroupArguments groups{offsets, options.gather};
  GroupedGradients gradients(op, {"x", x}, {"w_gate", w_gate.transposed()}, groups, d_out, stream);
  checks.product_gradient({"d_x", options.d_x}, {"x", x});
  checks.product_gradient({"d_w_gate", options.d_w_gate}, {"w_gate", w_gate});
  checks.product_gradient({"d_w_up", options.d_w_up}, {"w_up", w_up});
  checks.outputs({{"d_x", options.d_x}, {"d_w_gate", options.d_w_gate}, {"d_w_up", options.d_w_up}},
                 {{"x", x},
                  {"w_gate", w_gate},
                  {"w_up", w_up},
                  {"offsets", offsets},
                  {"gather", options.gather},
                  {"d_out", d_out}});

  const TensorView d_gate = gradients.temporaries.aligned(x.dtype(), d_out.shape());
  const TensorView d_up = gradients.temporaries.aligned(x.dtype(), d_out.shape());
  const TensorView second = w_up.transposed();
  GemmCall(x, w_gate.transposed(), d_gate, stream.device(), {}, &gate_gradients(options.activation),
           std::array<LaunchArgument, 1>{d_out}, &second, std::array{d_up}, {op, groups})
      .run(stream);
  if (options.d_w_gate) gradients.write_weights(d_gate, options.d_w_gate->transposed(), 1);
  if (options.d_w_up) gradients.write_weights(d_up, options.d_w_up->transposed(), 1);
  if (options.d_x) gradients.write_rows({{d_gate, w_gate}, {d_up, w_up}}, *options.d_x, 1);
}

}  // namespace lanewise::inline LANEWISE_ABI
