#include "runtime/backend.hpp"
#include "runtime/elements.hpp"

#include <lanewise/error.hpp>
#include <lanewise/ir/evaluate.hpp>
#include <lanewise/runtime/buffer.hpp>

#include <cmath>

namespace lanewise::inline LANEWISE_ABI {
namespace {

using detail::ir::Bits;

std::size_t bytes_for(DType dtype, const Dims& shape) {
  return TensorView(nullptr, dtype, shape).addresses().end;
}

Bits bits_of(DType dtype, double value) {
  if (is_float(dtype)) return detail::ir::float_bits(dtype, static_cast<float>(value));
  if (dtype == boolean) return value != 0 ? 1 : 0;
  // A float could not hold every integer in range, but it can say where the range ends.
  const double limit = std::ldexp(1.0, bit_width(dtype) - (is_signed_integer(dtype) ? 1 : 0));
  const bool in_range = value < limit && value > (is_signed_integer(dtype) ? -limit : 0);
  if (!in_range) return detail::ir::float_to_integer(dtype, static_cast<float>(value));
  return value < 0 ? static_cast<Bits>(static_cast<std::int64_t>(value)) : static_cast<Bits>(value);
}

double value_of(DType dtype, Bits bits) {
  if (is_float(dtype)) return detail::ir::as_float(dtype, bits);
  return dtype == u64 ? static_cast<double>(bits)
                      : static_cast<double>(detail::ir::as_integer(dtype, bits));
}

}  // namespace

Buffer::Buffer(const Device& device, std::size_t bytes)
    : device_(device),
      memory_(bytes == 0 ? nullptr : backend_of(device)->allocate(bytes, nullptr)),
      size_(bytes) {}

Buffer::Buffer(const Stream& stream, std::size_t bytes)
    : device_(stream.device()),
      memory_(bytes == 0 ? nullptr : backend_of(device_)->allocate(bytes, &stream)),
      size_(bytes) {}

void Buffer::check_range(std::size_t bytes, std::size_t offset) const {
  if (offset > size_ || bytes > size_ - offset) {
    detail::fail(ErrorKind::argument, "cannot copy ", bytes, " bytes at offset ", offset,
                 " of a buffer of ", size_);
  }
}

void Buffer::write(std::span<const std::byte> from, std::size_t offset) const {
  check_range(from.size(), offset);
  if (!from.empty()) backend_of(device_)->upload(static_cast<std::byte*>(data()) + offset, from);
}

void Buffer::read(std::span<std::byte> to, std::size_t offset) const {
  check_range(to.size(), offset);
  if (!to.empty())
    backend_of(device_)->download(to, static_cast<const std::byte*>(data()) + offset);
}

DeviceTensor::DeviceTensor(const Device& device, DType dtype, const Dims& shape)
    : Buffer(device, bytes_for(dtype, shape)), TensorView(Buffer::data(), dtype, shape) {}

DeviceTensor::DeviceTensor(const Device& device, DType dtype, const Dims& shape,
                           const std::vector<double>& values)
    : DeviceTensor(device, dtype, shape) {
  write(values);
}

void DeviceTensor::write(const std::vector<double>& values) const {
  if (std::ssize(values) != size()) {
    detail::fail(ErrorKind::argument, "got ", values.size(), " values for a tensor of ", shape());
  }
  std::vector<std::byte> bytes(buffer().size());
  for (std::size_t i = 0; i < values.size(); ++i)
    detail::set_element(bytes, dtype(), i, bits_of(dtype(), values[i]));
  buffer().write(bytes);
}

std::vector<double> DeviceTensor::read() const {
  std::vector<std::byte> bytes(buffer().size());
  buffer().read(bytes);
  std::vector<double> values(static_cast<std::size_t>(size()));
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = value_of(dtype(), detail::element_of(bytes, dtype(), i));
  return values;
}

}  // namespace lanewise::inline LANEWISE_ABI
