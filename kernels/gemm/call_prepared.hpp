#pragma once

// Tensors that a call makes in its workspace before the product: scales in another layout, say.

#include "support/staging.hpp"

#include <functional>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

class Prepared {
 public:
  using Make = std::function<void(const TensorView& to, const Stream& stream)>;

  /// Gives a view with no memory yet, which argument number `index` is to be made from.
  TensorView add(std::size_t index, DType dtype, const Dims& shape, Make make) {
    const TensorView dense(nullptr, dtype, shape);
    entries_.push_back({index, dense, std::move(make)});
    return {nullptr, dtype, shape,
            TensorView(nullptr, dtype, support::padded_shape(dense)).strides()};
  }

  [[nodiscard]] bool empty() const { return entries_.empty(); }

  [[nodiscard]] std::size_t workspace_bytes() const {
    std::size_t bytes = 0;
    for (const Entry& entry : entries_) bytes += support::Scratch::bytes_for(entry.dense);
    return bytes;
  }

  /// Makes them, and points the arguments there.
  void run(support::Scratch& scratch, const Stream& stream,
           std::vector<LaunchArgument>& arguments) const {
    for (const Entry& entry : entries_) {
      const TensorView made = scratch.like(entry.dense);
      if (made.size() > 0) entry.make(made, stream);
      const auto view = std::get<TensorView>(arguments.at(entry.index).content());
      arguments[entry.index] = TensorView(made.data(), view.dtype(), view.shape(), view.strides());
    }
  }

 private:
  struct Entry {
    std::size_t index;
    TensorView dense;
    Make make;
  };

  std::vector<Entry> entries_;
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
