#pragma once

#include "gemm/config.hpp"

#include <lanewise/kit/gemm.hpp>

#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

using kit::Place;

std::string kernel_name(const GemmConfig& config);

/// From products to the output's elements, for a tile in any layout.
class Epilogue {
 public:
  /// Inputs that were loaded ahead; an empty entry is loaded when it is needed.
  using Loaded = std::vector<std::optional<TileVar>>;

  /// Declares the inputs and the further outputs.
  Epilogue(const GemmConfig& config, const GlobalTensor& out, Arguments& args);

  /// The number of the input that is.
  [[nodiscard]] std::size_t stageable() const;
  [[nodiscard]] const GlobalTensor& tensor(std::size_t input) const;

  /// Starts loading the inputs that it lacks, as many as fit in this many registers, but not a
  /// staged one.
  void load_ahead(Loaded& loaded, const Place& place, const TileLayout& layout,
                  int registers) const;

  /// `products` has a tile for each B. Gives the first output, and writes the others.
  [[nodiscard]] Tile apply(const std::vector<Tile>& products, const Place& place,
                           const Loaded& loaded = {}) const;

  /// Further outputs that are like the first then leave as it does.
  void write_through(kit::GemmOutput& output) { output_ = &output; }

 private:
  [[nodiscard]] TileLayout layout_of(std::size_t input, TileLayout layout) const;
  [[nodiscard]] Tile read(std::size_t input, const Place& place, const TileLayout& layout) const;
  [[nodiscard]] Tile apply_users(const Tile& product, const std::optional<Tile>& second,
                                 std::vector<Tile> inputs, const Place& place) const;
  void write_further(std::size_t output, const Tile& tile, const Place& place) const;
  [[nodiscard]] Tile quantized(const Tile& tile, const Place& place) const;

  const GemmConfig* config_;
  GlobalTensor out_;
  std::vector<std::variant<Value, GlobalTensor>> inputs_;
  std::vector<GlobalTensor> further_;
  std::optional<GlobalTensor> out_scales_;
  kit::GemmOutput* output_ = nullptr;
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
