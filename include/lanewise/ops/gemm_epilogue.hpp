#pragma once

// The library's GEMM with an epilogue of your own, written in the kernel language.

#include <lanewise/dsl/tile_math.hpp>
#include <lanewise/ops/gemm.hpp>

#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {

/// What an epilogue has besides the product, each a tile in the product's layout.
struct EpilogueInputs {
  /// The call's extra input number `i`. Numbers and float tensors arrive as f32.
  const Tile& operator[](std::size_t i) const {
    if (i >= tiles.size()) {
      detail::fail(ErrorKind::argument, "gemm: the epilogue reads input ", i,
                   " but the call gives ", tiles.size());
    }
    return tiles[i];
  }

  /// In `dual_gemm`, the product with the second matrix.
  [[nodiscard]] const Tile& second() const {
    if (!second_product)
      detail::fail(ErrorKind::argument,
                   "gemm: the epilogue reads a second product; call dual_gemm");
    return *second_product;
  }

  std::vector<Tile> tiles;
  /// Each element's place in the output, as i32s. It can lie past the edge.
  Tile row;
  Tile column;
  Value batch;
  std::optional<Tile> second_product{};
  /// Gives a boolean for each element: whether it is within the output.
  std::function<Tile()> inside{};
};

/// As `gemm_swiglu` applies it to the gate, which is f32.
LANEWISE_API Tile activated(GateActivation activation, const Tile& x);

/// Maps each f32 element of the product to the output's. Kernels are kept for each object and its
/// copies, so make one and use it for every call. The function runs when a kernel is traced.
class GemmEpilogue {
 public:
  using Function = std::function<Tile(const Tile& product, const EpilogueInputs& inputs)>;

  GemmEpilogue(std::string name, Function function)
      : definition_(std::make_shared<const Definition>(
            Definition{.name = std::move(name), .function = std::move(function)})) {}

  /// For a function that returns a std::vector, with a tile for each of the call's outputs.
  template <class Several>
    requires std::same_as<std::invoke_result_t<Several&, const Tile&, const EpilogueInputs&>,
                          std::vector<Tile>>
  GemmEpilogue(const std::string& name, const Several& function)
      : definition_(std::make_shared<const Definition>(Definition{
            .name = name,
            .function =
                [several = function](const Tile& product, const EpilogueInputs& inputs) mutable {
                  return several(product, inputs).at(0);
                },
            .several = function})) {}

  [[nodiscard]] const std::string& name() const { return definition_->name; }
  /// Gives the first output.
  [[nodiscard]] const Function& function() const { return definition_->function; }
  /// Gives all of them.
  [[nodiscard]] std::vector<Tile> operator()(const Tile& product,
                                             const EpilogueInputs& inputs) const {
    if (definition_->several) return definition_->several(product, inputs);
    return {definition_->function(product, inputs)};
  }
  bool operator==(const GemmEpilogue&) const = default;
  friend detail::Lease& lease_of(GemmEpilogue& epilogue) { return epilogue.lease_; }

 private:
  struct Definition {
    std::string name;
    Function function;
    std::function<std::vector<Tile>(const Tile&, const EpilogueInputs&)> several{};
  };

  std::shared_ptr<const Definition> definition_;
  detail::Lease lease_ = detail::Lease::open();
};

/// out = epilogue(alpha a b + beta c + bias, inputs). Each of up to 8 inputs is a number, or a
/// tensor that broadcasts to the output's shape; one may be the output itself.
LANEWISE_API void gemm(const TensorView& a, const TensorView& b, const TensorView& out,
                       const GemmEpilogue& epilogue, std::span<const LaunchArgument> inputs,
                       const Stream& stream, const GemmOptions& options = {});

inline void gemm(const TensorView& a, const TensorView& b, const TensorView& out,
                 const GemmEpilogue& epilogue, std::initializer_list<LaunchArgument> inputs,
                 const Stream& stream, const GemmOptions& options = {}) {
  gemm(a, b, out, epilogue, std::span(inputs.begin(), inputs.end()), stream, options);
}

/// out = epilogue(a b, inputs), with a b2 in `EpilogueInputs::second`: a gate of your own. Both
/// matrices are [K,N], and the kernel is `gemm_swiglu`'s. It takes no alpha, beta, c or bias.
LANEWISE_API void dual_gemm(const TensorView& a, const TensorView& b, const TensorView& b2,
                            const TensorView& out, const GemmEpilogue& epilogue,
                            const std::vector<LaunchArgument>& inputs, const Stream& stream,
                            const GemmOptions& options = {});

/// The same two, with up to 4 outputs. Each after the first has its shape, or else that with one
/// column, and then gets the sum of each row of its tile.
LANEWISE_API void gemm(const TensorView& a, const TensorView& b,
                       const std::vector<TensorView>& outputs, const GemmEpilogue& epilogue,
                       const std::vector<LaunchArgument>& inputs, const Stream& stream,
                       const GemmOptions& options = {});
LANEWISE_API void dual_gemm(const TensorView& a, const TensorView& b, const TensorView& b2,
                            const std::vector<TensorView>& outputs, const GemmEpilogue& epilogue,
                            const std::vector<LaunchArgument>& inputs, const Stream& stream,
                            const GemmOptions& options = {});

/// What the calls with one output would do.
LANEWISE_API GemmPlan plan_gemm(const TensorView& a, const TensorView& b, const TensorView& out,
                                const GemmEpilogue& epilogue,
                                const std::vector<LaunchArgument>& inputs, const Device& device,
                                const GemmOptions& options = {});
LANEWISE_API GemmPlan plan_dual_gemm(const TensorView& a, const TensorView& b, const TensorView& b2,
                                     const TensorView& out, const GemmEpilogue& epilogue,
                                     const std::vector<LaunchArgument>& inputs,
                                     const Device& device, const GemmOptions& options = {});

/// Finds their fastest tunings, which later calls like them use if their epilogue has the same
/// name. Writes to no tensor.
LANEWISE_API TuningResult tune_gemm(const TensorView& a, const TensorView& b, const TensorView& out,
                                    const GemmEpilogue& epilogue,
                                    const std::vector<LaunchArgument>& inputs, const Device& device,
                                    const GemmOptions& options = {},
                                    const AutotuneOptions& tuner = {});
LANEWISE_API TuningResult tune_dual_gemm(const TensorView& a, const TensorView& b,
                                         const TensorView& b2, const TensorView& out,
                                         const GemmEpilogue& epilogue,
                                         const std::vector<LaunchArgument>& inputs,
                                         const Device& device, const GemmOptions& options = {},
                                         const AutotuneOptions& tuner = {});

}  // namespace lanewise::inline LANEWISE_ABI
