#pragma once

// The tensor level: a function of whole tensors that becomes one kernel, or as few as it can.

#include <lanewise/dsl/derivative.hpp>
#include <lanewise/dsl/scan.hpp>
#include <lanewise/dsl/sort.hpp>
#include <lanewise/kernel.hpp>
#include <lanewise/levels/arithmetic.hpp>
#include <lanewise/runtime/device.hpp>
#include <lanewise/runtime/row_tuning.hpp>

#include <memory>
#include <optional>
#include <string>
#include <utility>

namespace lanewise::inline LANEWISE_ABI {

class TensorOperand;

namespace detail {
struct TensorNode;
struct FusedDefinition;
struct ForeignFunctions;
}  // namespace detail

/// A tensor, or a number, within the function given to Fused. Operands broadcast as in NumPy.
/// Floats are computed in f32; other types never convert on their own.
class LANEWISE_API Tensor : public detail::Arithmetic<Tensor, TensorOperand> {
 public:
  explicit Tensor(std::shared_ptr<const detail::TensorNode> node) : node_(std::move(node)) {}

  /// To a narrow float, this only rounds.
  [[nodiscard]] Tensor to(DType type, CallSite site = {}) const;
  /// Any scalar code, for each element. It runs whenever a kernel is traced, so capture by value.
  [[nodiscard]] Tensor map(std::function<Value(const Value&)> function, CallSite site = {}) const;
  /// The same with its derivative, for code that `gradients` refuses or would do worse with.
  [[nodiscard]] Tensor map(std::function<Value(const Value&)> function,
                           std::function<Value(const Value&)> derivative, CallSite site = {}) const;
  /// The same elements, through which no gradient flows.
  [[nodiscard]] Tensor detached(CallSite site = {}) const;

  /// Each leaves `axis` with extent 1. These four count it from the end, so -2 is down the
  /// columns. Of booleans, `max` is "any" and `min` is "all".
  [[nodiscard]] Tensor sum(int axis = -1, CallSite site = {}) const;
  [[nodiscard]] Tensor mean(int axis = -1, CallSite site = {}) const;
  [[nodiscard]] Tensor max(int axis = -1, CallSite site = {}) const;
  [[nodiscard]] Tensor min(int axis = -1, CallSite site = {}) const;
  /// The position, as an i32. NaN is passed over, and the lower position wins a tie.
  [[nodiscard]] Tensor argmax(int axis = -1, CallSite site = {}) const;
  [[nodiscard]] Tensor argmin(int axis = -1, CallSite site = {}) const;
  [[nodiscard]] Tensor reduce(int axis, const Combine& combine, CallSite site = {}) const;
  /// Over all axes but the last, which alone is left: a weight's gradient, say.
  [[nodiscard]] Tensor sum_rows(CallSite site = {}) const;

  /// Inclusive. The combiner need only be associative: its first operand is the one met first.
  [[nodiscard]] Tensor scan(int axis, const Combine& combine,
                            ScanDirection direction = ScanDirection::forward,
                            CallSite site = {}) const;
  [[nodiscard]] Tensor cumsum(int axis = -1, ScanDirection direction = ScanDirection::forward,
                              CallSite site = {}) const;
  /// The lower position wins a tie, and NaN is the greatest. The axis has at most 8192 positions.
  [[nodiscard]] Sorted<Tensor> sort(int axis = -1, SortOrder order = SortOrder::ascending,
                                    CallSite site = {}) const;
  /// The `k` greatest, greatest first. `k` is at most 1024, unless the axis could be sorted.
  [[nodiscard]] Sorted<Tensor> top_k(int axis, std::int64_t k, CallSite site = {}) const;

  /// The elements at these integer positions along `axis`, or 0 outside it. The other axes
  /// broadcast, so ids [N,1] take whole rows of a table [V,D] along axis 0.
  [[nodiscard]] Tensor take(const Tensor& indices, int axis, CallSite site = {}) const;

  /// 0, 1, 2... as i32s, along this tensor's last axis, or along another.
  [[nodiscard]] Tensor positions(CallSite site = {}) const;
  [[nodiscard]] Tensor positions(int axis, CallSite site = {}) const;
  /// With the last two axes exchanged, or these two.
  [[nodiscard]] Tensor transposed(CallSite site = {}) const;
  [[nodiscard]] Tensor transposed(int first, int second, CallSite site = {}) const;
  /// The same elements in row-major order. One extent may be -1, for whatever is left.
  [[nodiscard]] Tensor reshaped(const Shape& shape, CallSite site = {}) const;
  /// `extent` positions from `start`.
  [[nodiscard]] Tensor slice(int axis, std::int64_t start, std::int64_t extent,
                             CallSite site = {}) const;
  /// Into equal slices.
  [[nodiscard]] std::vector<Tensor> split(int axis, int parts, CallSite site = {}) const;

  friend const auto& node_of(const Tensor& tensor) { return tensor.node_; }

 private:
  std::shared_ptr<const detail::TensorNode> node_;
};

/// A fused function's parameter that has this type when it is given a number.
template <DType Type>
struct TensorScalar : Tensor {
  static constexpr DType type = Type;
  explicit TensorScalar(const Tensor& tensor) : Tensor(tensor) {}
};

/// What functions take where they take a Tensor or a host number.
class LANEWISE_API TensorOperand {
 public:
  TensorOperand(const Tensor& tensor, CallSite site = {}) : node_(node_of(tensor)), site_(site) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  TensorOperand(T number, CallSite site = {}) : node_(of_number({number, site})), site_(site) {}

  [[nodiscard]] CallSite site() const { return site_; }

  friend LANEWISE_API Tensor apply_elementwise(detail::Elementwise function,
                                               const std::vector<TensorOperand>& operands);
  friend LANEWISE_API Tensor map_elements(const detail::ScalarFunction& function,
                                          const std::vector<TensorOperand>& operands);

 private:
  static std::shared_ptr<const detail::TensorNode> of_number(const Operand& number);

  std::shared_ptr<const detail::TensorNode> node_;
  CallSite site_;
};

namespace fast {
/// Of floats, within 2 units in the last place: 41 / 41 may be under 1.
LANEWISE_API Tensor div(const TensorOperand& a, const TensorOperand& b);
}  // namespace fast

/// As the members of these names, for several Tensors together. They broadcast to one shape. The
/// combiner runs whenever a kernel is traced, so capture by value.
LANEWISE_API std::vector<Tensor> reduce(const std::vector<Tensor>& tensors, int axis,
                                        const TupleCombine& combine, CallSite site = {});
LANEWISE_API std::vector<Tensor> scan(const std::vector<Tensor>& tensors, int axis,
                                      const TupleCombine& combine,
                                      ScanDirection direction = ScanDirection::forward,
                                      CallSite site = {});

/// Tensors of one type, whose shapes differ only along `axis`.
LANEWISE_API Tensor concatenate(const std::vector<Tensor>& tensors, int axis, CallSite site = {});

/// a [M,K] times b [K,N], for inputs as `gemm` takes them. What follows becomes its epilogue.
LANEWISE_API Tensor matmul(const Tensor& a, const Tensor& b, CallSite site = {});

struct FusedOptions {
  /// Overrides the library's choice for the kernels that walk along rows.
  std::optional<RowTuning> tuning{};
  /// For `backward` only: the forward call's outputs, to be written by the same kernels.
  std::vector<TensorView> outputs{};
};

/// A function from Tensors to a Tensor, or to a std::vector of them. It runs once, in the
/// constructor, which throws if it cannot be fused. Kernels are kept for each object and its
/// copies, so make one and use it for every call.
class LANEWISE_API Fused {
 public:
  template <class Body>
  Fused(std::string name, Body body, CallSite site = {})
      : definition_(define(std::move(name), std::function(std::move(body)), site)) {}

  /// Each input is a view or a number, which arrives as f32. Each output has its result's shape, or
  /// that less axes of extent 1. In a function of elementwise steps and reductions along the last
  /// axis, one that is as wide as the rows may be an input.
  void operator()(const std::vector<LaunchArgument>& inputs, const std::vector<TensorView>& outputs,
                  const Stream& stream, const FusedOptions& options = {}) const;

  /// The backward pass of that call, derived from the function, which it computes again. Each
  /// gradient has the shape of its output or input, or that less axes of extent 1; an output's may
  /// be a number. Leave out, as `{}`, those of outputs that have none, and of inputs that need
  /// none.
  void backward(const std::vector<LaunchArgument>& inputs,
                const std::vector<std::optional<LaunchArgument>>& output_gradients,
                const std::vector<std::optional<TensorView>>& input_gradients, const Stream& stream,
                const FusedOptions& options = {}) const;
  /// What that would run, in order, other than the library's GEMM. No memory is read.
  [[nodiscard]] std::vector<Kernel> backward_kernels(
      Target target, const std::vector<LaunchArgument>& inputs,
      const std::vector<std::optional<LaunchArgument>>& output_gradients,
      const std::vector<std::optional<TensorView>>& input_gradients,
      const FusedOptions& options = {}) const;

  /// What the forward call would run, in order, where there is no matmul. No memory is read.
  [[nodiscard]] std::vector<Kernel> kernels(Target target,
                                            const std::vector<LaunchArgument>& inputs,
                                            const std::vector<TensorView>& outputs,
                                            const FusedOptions& options = {}) const;
  /// The same, for a call that runs just one.
  [[nodiscard]] Kernel kernel(Target target, const std::vector<LaunchArgument>& inputs,
                              const std::vector<TensorView>& outputs,
                              const FusedOptions& options = {}) const;

 private:
  using Definition = std::shared_ptr<const detail::FusedDefinition>;
  using Tensors = std::vector<Tensor>;

  friend detail::ForeignFunctions;
  explicit Fused(Definition definition) : definition_(std::move(definition)) {}

  template <class Parameter>
  static constexpr DType number_type() {
    if constexpr (requires { Parameter::type; }) return Parameter::type;
    return f32;
  }

  template <class Result, class... Parameters>
  static Definition define(std::string name, const std::function<Result(Parameters...)>& body,
                           CallSite site) {
    static_assert((std::is_base_of_v<Tensor, std::decay_t<Parameters>> && ...),
                  "a fused function's parameters are Tensors, even those that will be numbers");
    const auto unpack = [&]([[maybe_unused]] const Tensors& inputs) {
      return [&]<std::size_t... I>(std::index_sequence<I...>) {
        return Tensors{body(std::decay_t<Parameters>(inputs[I])...)};
      }(std::index_sequence_for<Parameters...>());
    };
    return define(std::move(name), {number_type<std::decay_t<Parameters>>()...}, unpack, site);
  }
  static Definition define(std::string name, const std::vector<DType>& number_types,
                           const std::function<Tensors(const Tensors&)>& body, CallSite site);

  Definition definition_;
  detail::Lease lease_ = detail::Lease::open();
};

}  // namespace lanewise::inline LANEWISE_ABI
