#pragma once

// What a fused function computes, apart from the shapes and types of any call.

#include "levels/scalar_functions.hpp"

#include <lanewise/levels/tensor.hpp>
#include <lanewise/ops/gemm_epilogue.hpp>

namespace lanewise::inline LANEWISE_ABI {

struct detail::TensorNode {
  enum class Kind : std::uint8_t {
    input,
    number,
    elementwise,
    sum,
    max,
    min,
    positions,
    /// Of its operand's last axis, as an f32.
    extent,
    transpose,
    matmul,
  };

  Kind kind;
  CallSite site;
  std::vector<std::shared_ptr<const TensorNode>> operands{};
  std::size_t input = 0;
  std::optional<Operand> number{};
  ScalarFunction function{};
  /// Of the longest chain of operands.
  int depth = 0;

  [[nodiscard]] bool reduces() const { return kind >= Kind::sum && kind <= Kind::min; }
};

namespace levels {

using NodeKind = detail::TensorNode::Kind;

/// The nodes that the outputs need, each after its operands.
struct Graph {
  struct Node {
    std::shared_ptr<const detail::TensorNode> source;
    std::vector<std::size_t> operands;

    const detail::TensorNode* operator->() const { return source.get(); }
  };

  std::string name;
  std::size_t input_count;
  std::vector<Node> nodes{};
  std::vector<std::size_t> outputs{};

  [[nodiscard]] bool has(NodeKind kind) const;
  [[noreturn]] void refuse(CallSite site, const std::string& reason) const;
};

/// Refuses an output that could not hold its result, rounding aside.
void check_output(std::size_t output, DType result, DType stored);

/// A graph with a matmul, as a call of the library's GEMM.
struct MatmulCall {
  struct Matrix {
    std::size_t input;
    bool transposed;
    bool operator==(const Matrix&) const = default;
  };

  explicit MatmulCall(const Graph& graph);
  void run(const std::string& name, const std::vector<LaunchArgument>& inputs,
           const TensorView& out, const Stream& stream) const;

  Matrix a{};
  /// One or two.
  std::vector<Matrix> b;
  /// The call's inputs that the epilogue takes, in its order.
  std::vector<std::size_t> epilogue_inputs;
  std::optional<GemmEpilogue> epilogue;
};

}  // namespace levels

struct detail::FusedDefinition {
  levels::Graph graph;
  std::optional<levels::MatmulCall> matmul;
};

}  // namespace lanewise::inline LANEWISE_ABI
