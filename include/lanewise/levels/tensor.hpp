#pragma once

// The tensor level: a function of whole tensors that becomes one kernel.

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
}  // namespace detail

/// A tensor, or a number, within the function given to Fused. Operands broadcast as in NumPy.
/// Floats are computed in f32; other types never convert on their own.
class LANEWISE_API Tensor : public detail::Arithmetic<Tensor, TensorOperand> {
 public:
  explicit Tensor(std::shared_ptr<const detail::TensorNode> node) : node_(std::move(node)) {}

  /// To a 16-bit float, this only rounds.
  [[nodiscard]] Tensor to(DType type, CallSite site = {}) const;
  /// Any scalar code, for each element. It runs whenever a kernel is traced, so capture by value.
  [[nodiscard]] Tensor map(std::function<Value(const Value&)> function, CallSite site = {}) const;

  /// Each leaves the last axis with extent 1. No other axis can be fused. Of booleans, `max` is
  /// "any" and `min` is "all".
  [[nodiscard]] Tensor sum(int axis = -1, CallSite site = {}) const;
  [[nodiscard]] Tensor mean(int axis = -1, CallSite site = {}) const;
  [[nodiscard]] Tensor max(int axis = -1, CallSite site = {}) const;
  [[nodiscard]] Tensor min(int axis = -1, CallSite site = {}) const;

  /// 0, 1, 2... as i32s, along this tensor's last axis.
  [[nodiscard]] Tensor positions(CallSite site = {}) const;
  /// With the last two axes exchanged; only for an input on its way to `matmul`.
  [[nodiscard]] Tensor transposed(CallSite site = {}) const;

  friend const auto& node_of(const Tensor& tensor) { return tensor.node_; }

 private:
  std::shared_ptr<const detail::TensorNode> node_;
};

/// What functions take where they take a Tensor or a host number.
class LANEWISE_API TensorOperand {
 public:
  TensorOperand(const Tensor& tensor, CallSite site = {}) : node_(node_of(tensor)), site_(site) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  TensorOperand(T number, CallSite site = {}) : node_(of_number({number, site})), site_(site) {}

  friend LANEWISE_API Tensor apply_elementwise(detail::Elementwise function,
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

/// a [M,K] times b [K,N], for inputs as `gemm` takes them. What follows becomes its epilogue.
LANEWISE_API Tensor matmul(const Tensor& a, const Tensor& b, CallSite site = {});

struct FusedOptions {
  /// Overrides the library's choice, where there is no matmul.
  std::optional<RowTuning> tuning{};
};

/// A function from Tensors to a Tensor, or to a std::vector of them. It runs once, in the
/// constructor, which throws if it cannot be one kernel. Kernels are kept for each object and its
/// copies, so make one and use it for every call.
class LANEWISE_API Fused {
 public:
  template <class Body>
  Fused(std::string name, Body body, CallSite site = {})
      : definition_(define(std::move(name), std::function(std::move(body)), site)) {}

  /// Each input is a view or a number, which arrives as f32. Each output has its result's shape, or
  /// that less a last axis of extent 1. One that is as wide as the rows may be an input.
  void operator()(const std::vector<LaunchArgument>& inputs, const std::vector<TensorView>& outputs,
                  const Stream& stream, const FusedOptions& options = {}) const;

  /// What that call would run, where there is no matmul. No memory is read.
  [[nodiscard]] Kernel kernel(Target target, const std::vector<LaunchArgument>& inputs,
                              const std::vector<TensorView>& outputs,
                              const FusedOptions& options = {}) const;

 private:
  using Definition = std::shared_ptr<const detail::FusedDefinition>;
  using Tensors = std::vector<Tensor>;

  template <class Result, class... Parameters>
  static Definition define(std::string name, const std::function<Result(Parameters...)>& body,
                           CallSite site) {
    static_assert((std::is_same_v<std::decay_t<Parameters>, Tensor> && ...),
                  "a fused function's parameters are Tensors, even those that will be numbers");
    const auto unpack = [&]([[maybe_unused]] const Tensors& inputs) {
      return [&]<std::size_t... I>(std::index_sequence<I...>) {
        return Tensors{body(inputs[I]...)};
      }(std::index_sequence_for<Parameters...>());
    };
    return define(std::move(name), sizeof...(Parameters), unpack, site);
  }
  static Definition define(std::string name, std::size_t inputs,
                           const std::function<Tensors(const Tensors&)>& body, CallSite site);

  Definition definition_;
  detail::Lease lease_ = detail::Lease::open();
};

}  // namespace lanewise::inline LANEWISE_ABI
