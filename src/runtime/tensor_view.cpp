#include <lanewise/error.hpp>
#include <lanewise/runtime/tensor_view.hpp>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

namespace lanewise::inline LANEWISE_ABI {
namespace {

/// Far beyond any memory, and small enough that sums of spans cannot overflow.
constexpr std::int64_t most_elements = std::int64_t{1} << 56;

bool product_fits(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  return !__builtin_mul_overflow(a, b, &product) && product <= most_elements &&
         product >= -most_elements;
}

Dims row_major_strides(const Dims& shape) {
  Dims strides = shape;
  std::int64_t next = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = next;
    // The constructor reports a shape that is too large.
    if (shape[axis] > 0 && product_fits(next, shape[axis])) next *= shape[axis];
  }
  return strides;
}

}  // namespace

Dims::Dims(std::span<const std::int64_t> values) : size_(static_cast<int>(values.size())) {
  if (values.size() > max_rank) {
    detail::fail(ErrorKind::argument, "a tensor has at most ", max_rank, " axes, not ",
                 values.size());
  }
  std::ranges::copy(values, values_.begin());
}

std::string to_string(const Dims& dims) { return "[" + detail::joined(dims, ", ") + "]"; }

TensorView::TensorView(const void* data, DType dtype, const Dims& shape)
    : TensorView(data, dtype, shape, row_major_strides(shape)) {}

TensorView::TensorView(const void* data, DType dtype, const Dims& shape, const Dims& strides)
    : data_(const_cast<void*>(data)), dtype_(dtype), shape_(shape), strides_(strides) {
  const auto require = [&](bool holds, const char* rule) {
    if (!holds) detail::fail(ErrorKind::argument, "tensor view ", *this, ": ", rule);
  };
  require(shape.size() == strides.size(), "it needs one stride for each extent");
  for (int axis = 0; axis < rank(); ++axis) {
    require(shape[axis] >= 0, "extents cannot be negative");
    require(product_fits(size_, shape[axis]) &&
                product_fits(std::max<std::int64_t>(shape[axis] - 1, 0), strides[axis]),
            "it is too large to address");
    size_ *= shape[axis];
  }
}

void TensorView::refuse_axis(int axis) const {
  detail::fail(ErrorKind::argument, "tensor view ", *this, " has no axis ", axis);
}

TensorView TensorView::transposed(int first, int second) const {
  TensorView view = *this;
  std::swap(view.shape_[checked(first)], view.shape_[checked(second)]);
  std::swap(view.strides_[checked(first)], view.strides_[checked(second)]);
  return view;
}

TensorView TensorView::slice(int axis, std::int64_t start, std::int64_t count) const {
  if (start < 0 || count < 0 || start > extent(axis) || count > extent(axis) - start) {
    detail::fail(ErrorKind::argument, "cannot take ", count, " positions from ", start,
                 " along axis ", axis, " of ", *this);
  }
  Dims shape = shape_;
  shape[checked(axis)] = count;
  const std::int64_t skipped = size_ == 0 || count == 0 ? 0 : start * stride(axis);
  if (detail::is_nibble(dtype_) && skipped % 2 != 0) {
    detail::fail(ErrorKind::argument, "position ", start, " along axis ", axis, " of ", *this,
                 " is in the middle of a byte, where no view can start");
  }
  const std::int64_t bytes = detail::is_nibble(dtype_) ? skipped / 2 : skipped * byte_width(dtype_);
  return {static_cast<std::byte*>(data_) + bytes, dtype_, shape, strides_};
}

TensorView TensorView::every(int axis, std::int64_t step, std::int64_t start) const {
  if (step < 1) detail::fail(ErrorKind::argument, "a step must be positive, not ", step);
  const std::int64_t first = std::min(start, extent(axis));
  const TensorView rest = slice(axis, first, first < 0 ? 0 : extent(axis) - first);
  Dims shape = rest.shape_;
  Dims strides = rest.strides_;
  std::int64_t& count = shape[checked(axis)];
  count = count == 0 ? 0 : (count - 1) / step + 1;
  if (count > 1) strides[checked(axis)] *= step;
  return {rest.data_, dtype_, shape, strides};
}

TensorView TensorView::unsqueeze(int axis) const {
  if (axis < -rank() - 1 || axis > rank()) refuse_axis(axis);
  const auto with = [&](const Dims& dims, std::int64_t added) {
    std::vector<std::int64_t> numbers(dims.begin(), dims.end());
    numbers.insert(numbers.begin() + (axis < 0 ? axis + rank() + 1 : axis), added);
    return Dims(numbers);
  };
  return {data_, dtype_, with(shape_, 1), with(strides_, 0)};
}

TensorView::AddressRange TensorView::addresses() const {
  const auto first = std::bit_cast<std::uintptr_t>(data_);
  if (size_ == 0) return {.begin = first, .end = first};
  std::int64_t before = 0;
  std::int64_t after = 1;
  for (int axis = 0; axis < rank(); ++axis) {
    const std::int64_t reach = (shape_[axis] - 1) * strides_[axis];
    (reach < 0 ? before : after) += std::abs(reach);
  }
  const auto bytes = [&](std::int64_t elements) {
    return static_cast<std::uintptr_t>(detail::is_nibble(dtype_) ? (elements + 1) / 2
                                                                 : elements * byte_width(dtype_));
  };
  return {.begin = first - bytes(before), .end = first + bytes(after)};
}

bool TensorView::has_aligned_lines(int axis, int bytes) const {
  const int along = checked(axis);
  if (bytes < 1 || !std::has_single_bit(static_cast<unsigned>(bytes)))
    detail::fail(ErrorKind::argument, "an alignment must be a power of two, not ", bytes);
  if (size_ == 0) return true;
  if (shape_[along] != 1 && strides_[along] != 1) return false;
  std::int64_t steps = 0;
  for (int other = 0; other < rank(); ++other) {
    if (other != along && shape_[other] != 1) steps |= strides_[other];
  }
  return (steps & (std::max(elements_in(dtype_, bytes), 1) - 1)) == 0 &&
         (std::bit_cast<std::intptr_t>(data_) & (bytes - 1)) == 0;
}

std::string to_string(const TensorView& view) {
  return detail::text(view.dtype_, view.shape_, " with strides ", view.strides_);
}

}  // namespace lanewise::inline LANEWISE_ABI
