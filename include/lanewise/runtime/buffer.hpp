#pragma once

#include <lanewise/dtype.hpp>
#include <lanewise/runtime/device.hpp>
#include <lanewise/runtime/tensor_view.hpp>

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {

/// Device memory, uninitialised and aligned to 256 bytes. Copies share it.
class LANEWISE_API Buffer {
 public:
  Buffer(const Device& device, std::size_t bytes);
  /// Allocated and freed in the stream's order, with no waiting; for scratch space.
  Buffer(const Stream& stream, std::size_t bytes);

  [[nodiscard]] void* data() const { return memory_.get(); }
  [[nodiscard]] std::size_t size() const { return size_; }

  /// Both wait for all work on the device, and then for the copy.
  void write(std::span<const std::byte> from, std::size_t offset = 0) const;
  void read(std::span<std::byte> to, std::size_t offset = 0) const;

 private:
  void check_range(std::size_t bytes, std::size_t offset) const;

  Device device_;
  std::shared_ptr<void> memory_;
  std::size_t size_;
};

/// A row-major tensor that owns its memory. Views taken from it do not keep that alive.
class LANEWISE_API DeviceTensor : private Buffer, public TensorView {
 public:
  DeviceTensor(const Device& device, DType dtype, const Dims& shape);
  /// Filled with `values`.
  DeviceTensor(const Device& device, DType dtype, const Dims& shape,
               const std::vector<double>& values);

  using TensorView::data;
  using TensorView::size;
  [[nodiscard]] const Buffer& buffer() const { return *this; }

  /// Converts each number to the tensor's type, as `Value::to` does.
  void write(const std::vector<double>& values) const;
  /// Exact, except for 64-bit integers beyond 2^53; use `buffer()` for those.
  [[nodiscard]] std::vector<double> read() const;
};

}  // namespace lanewise::inline LANEWISE_ABI
