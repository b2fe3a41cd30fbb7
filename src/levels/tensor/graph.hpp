#pragma once

// What a fused function computes, apart from the shapes and types of any call.

#include "levels/scalar_functions.hpp"

#include <lanewise/levels/block_kernel.hpp>
#include <lanewise/levels/tensor.hpp>
#include <lanewise/ops/gemm_epilogue.hpp>

#include <map>
#include <mutex>

namespace lanewise::inline LANEWISE_ABI {

struct detail::TensorNode {
  enum class Kind : std::uint8_t {
    input,
    number,
    elementwise,
    sum,
    max,
    min,
    /// Its second operand is the first's sum along axis -2, for where nothing better can be done.
    sum_rows,
    positions,
    /// Of its operand's axis, as an f32.
    extent,
    /// Its operands are the table and the indices.
    take,
    /// These three have several results, which are reached through `member`.
    tuple_reduce,
    scan,
    sort,
    member,
    transpose,
    /// With a second operand, to that one's shape.
    reshape,
    /// With further operands, the last one's part of their concatenation.
    slice,
    /// One of equal slices.
    part,
    concatenate,
    /// The reverse of `take`: it adds up values by their indices, in a third operand's shape.
    scatter,
    /// Operand `index` is an input or its transpose, and the other is rounded to its type.
    matmul,
  };

  Kind kind;
  CallSite site;
  std::vector<std::shared_ptr<const TensorNode>> operands{};
  int axis = -1;
  /// Which input, member or part.
  std::size_t index = 0;
  std::optional<Operand> number{};
  ScalarFunction function{};
  TupleCombine combine{};
  /// A backward scan, or a descending sort.
  bool is_reversed = false;
  /// A transpose's other axis; a new shape; a slice's start and extent; a count of parts; a top k.
  Shape numbers{};
  /// Of the longest chain of operands.
  int depth = 0;

  [[nodiscard]] bool reduces() const { return kind >= Kind::sum && kind <= Kind::min; }
  [[nodiscard]] levels::Reduction reduction() const {
    return kind == Kind::max   ? levels::Reduction::max
           : kind == Kind::min ? levels::Reduction::min
                               : levels::Reduction::sum;
  }
};

namespace levels {

using NodeKind = detail::TensorNode::Kind;

inline constexpr int deepest_graph = 1000;

/// The nodes that the outputs need, each after its operands.
struct Graph {
  struct Node {
    std::shared_ptr<const detail::TensorNode> source;
    std::vector<std::size_t> operands;

    const detail::TensorNode* operator->() const { return source.get(); }
  };

  std::string name;
  /// For each input, in case it is a number.
  std::vector<DType> number_types;
  std::vector<Node> nodes{};
  std::vector<std::size_t> outputs{};

  [[nodiscard]] std::size_t input_count() const { return number_types.size(); }
  /// And so has what it was converted from, since a conversion may do nothing.
  [[nodiscard]] bool has_one_user(std::size_t node) const {
    std::ptrdiff_t users = std::ranges::count(outputs, node);
    for (const Node& other : nodes) users += std::ranges::count(other.operands, node);
    const std::vector<std::size_t>& sources = nodes[node].operands;
    return users == 1 && (sources.size() != 1 || has_one_user(sources[0]));
  }
  /// Whether it is all elementwise steps and reductions along the last axis.
  [[nodiscard]] bool walks_rows() const;
  [[nodiscard]] bool has(NodeKind kind) const;
  [[noreturn]] void refuse(CallSite site, const std::string& reason) const;
};

Tensor tensor_of(detail::TensorNode node);
Tensor input_tensor(std::size_t index, CallSite site);
/// One result of a node that has several.
Tensor member_of(const std::shared_ptr<const detail::TensorNode>& whole, std::size_t index);

/// Gives a graph that has no nodes yet those that the outputs need.
void add_nodes(Graph& graph, const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs);

/// What a kernel knows of an input or output.
struct RowOperand {
  DType type = f32;
  bool is_tensor = false;
  /// Otherwise it has one element for each row.
  bool is_wide = false;
  bool varies_by_row = false;
  bool is_contiguous = false;
  /// Its rows' bodies can be copied in whole vectors.
  bool has_vectors = false;
  /// A `take` reads it. It is one position of the table, along an axis that further arguments give.
  bool is_table = false;
  /// An output that gets the sum over rows. It has a row of its own for each block.
  bool is_summed = false;

  bool operator==(const RowOperand&) const = default;
};

/// A row is walked once for each round of reductions that depend on the one before, and once more
/// to write the outputs.
struct Passes {
  Passes(const Graph& graph, const std::vector<RowOperand>& operands);

  /// For each node.
  std::vector<bool> is_wide;
  /// How many passes must be over before it is known.
  std::vector<int> known_after;
  int reducing = 0;
  /// For each input, how many passes read it.
  std::vector<int> reads;
};

/// While tracing: the type that each node is computed in, given those of the inputs. A node with
/// several results has its first one's.
std::vector<DType> types_of(const Graph& graph, const std::vector<DType>& inputs);

Value widened(const Value& value);

/// Rounding aside.
bool can_hold(DType stored, DType result);
std::string misfit_text(std::size_t output, DType result, DType stored);
/// While tracing: refuses an output that could not hold its result.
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
           const std::vector<TensorView>& outputs, const Stream& stream) const;

  Matrix a{};
  /// One or two.
  std::vector<Matrix> b;
  /// The call's inputs that the epilogue takes, in its order.
  std::vector<std::size_t> epilogue_inputs;
  std::optional<GemmEpilogue> epilogue;
  /// For each output, whether it is a sum along the rows.
  std::vector<bool> is_summed;
};

/// Results that are made once, and kept for any thread.
template <class Key, class Result>
class Memo {
 public:
  Result operator()(const Key& key, const std::function<Result()>& make) const {
    std::unique_lock lock(mutex_);
    if (const auto found = results_.find(key); found != results_.end()) return found->second;
    // Making it runs the user's code, which could do anything.
    lock.unlock();
    Result made = make();
    lock.lock();
    return results_.emplace(key, std::move(made)).first->second;
  }

 private:
  mutable std::mutex mutex_;
  mutable std::map<Key, Result> results_;
};

}  // namespace levels

struct detail::FusedDefinition {
  levels::Graph graph;
  std::optional<levels::MatmulCall> matmul{};

  /// As `types_of`, for these inputs.
  [[nodiscard]] std::vector<DType> types_for(std::span<const LaunchArgument> inputs) const;
  /// A function of the same name that gives each input, or each one's reduction of this kind.
  [[nodiscard]] std::shared_ptr<const FusedDefinition> of_each_input(TensorNode::Kind kind,
                                                                     std::size_t inputs,
                                                                     CallSite site) const;

  // What calls have derived from the graph.
  levels::Memo<std::vector<DType>, std::vector<DType>> types{};
  levels::Memo<std::vector<std::size_t>, std::shared_ptr<const FusedDefinition>> stages{};
  levels::Memo<std::vector<std::int64_t>, std::shared_ptr<const BlockDefinition>> tile_kernels{};
  levels::Memo<std::vector<std::int64_t>, std::shared_ptr<const FusedDefinition>> backwards{};
};

}  // namespace lanewise::inline LANEWISE_ABI
