// Checks a launch against what its kernel declared, and turns its arguments into parameters.

#include "runtime/backend.hpp"
#include "runtime/recorder.hpp"

#include <lanewise/detail/per_thread.hpp>
#include <lanewise/error.hpp>

#include <bit>
#include <cmath>
#include <limits>

namespace lanewise::inline LANEWISE_ABI {
namespace detail {
namespace {

class Binder {
 public:
  Binder(const LoadedKernel& loaded, void* stream, std::span<const LaunchArgument> arguments)
      : backend_(*loaded.backend),
        module_(module_of(loaded.kernel)),
        stream_(stream),
        arguments_(arguments) {}

  void bind(BoundArguments& bound) {
    if (arguments_.size() != module_.arguments.size()) {
      std::vector<std::string> names;
      names.reserve(module_.arguments.size());
      for (const ir::Argument& argument : module_.arguments) names.push_back(argument.name);
      fail(ErrorKind::argument, "kernel '", module_.name, "' takes ", names.size(), " arguments (",
           joined(names, ", "), ") but got ", arguments_.size());
    }
    for (int i = 0; i < std::ssize(arguments_); ++i) {
      if (declared(i).is_tensor != std::holds_alternative<TensorView>(given(i))) {
        refuse(i, "must be a ", declared(i).is_tensor ? "tensor" : "number", " of ",
               declared(i).type);
      }
      if (declared(i).is_tensor) check_tensor(i);
    }
    bound.parameters.clear();
    bound.tensor_maps.clear();
    for (const ir::Parameter& parameter : module_.parameters)
      bound.parameters.push_back(value_of(parameter));
    for (const ir::TensorMap& map : module_.tensor_maps) bound.tensor_maps.push_back(bind_map(map));
  }

 private:
  [[nodiscard]] const ir::Argument& declared(int i) const {
    return module_.arguments[static_cast<std::size_t>(i)];
  }
  [[nodiscard]] const LaunchArgument::Content& given(int i) const {
    return arguments_[static_cast<std::size_t>(i)].content();
  }
  [[nodiscard]] const TensorView& view(int i) const { return std::get<TensorView>(given(i)); }

  template <class... Pieces>
  [[noreturn]] void refuse(int i, const Pieces&... rule) const {
    const auto* tensor = std::get_if<TensorView>(&given(i));
    fail(ErrorKind::argument, "kernel '", module_.name, "': argument '", declared(i).name, "' ",
         tensor != nullptr ? text('(', *tensor, ") ") : "", rule...);
  }

  void check_tensor(int i) {
    const ir::Argument& rule = declared(i);
    const TensorView& tensor = view(i);
    if (tensor.dtype() != rule.type) refuse(i, "must be of type ", rule.type);
    if (tensor.rank() != std::ssize(rule.extents))
      refuse(i, "must have ", rule.extents.size(), " axes");
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      const std::int64_t fixed = rule.extents[static_cast<std::size_t>(axis)];
      if (fixed != ir::Argument::any_extent && tensor.extent(axis) != fixed) {
        refuse(i, "must have extent ", fixed, " along axis ", axis);
      }
      if (rule.index_type == i32 &&
          tensor.extent(axis) > std::numeric_limits<std::int32_t>::max()) {
        refuse(i, "must have extents below 2^31, unless the kernel declares {.index_type = i64}");
      }
    }
    if (tensor.size() == 0) return;
    const int element = element_alignment(rule.type);
    if ((std::bit_cast<std::intptr_t>(tensor.data()) & (element - 1)) != 0) {
      refuse(i, "must start at a multiple of its element's ", element, " bytes");
    }
    if (const int axis = rule.contiguous_axis; axis >= 0) {
      if (tensor.extent(axis) > 1 && tensor.stride(axis) != 1)
        refuse(i, "must have stride 1 along axis ", axis);
      if (rule.vector > 1 &&
          (!tensor.has_aligned_lines(axis, static_cast<int>(bytes_of(rule.type, rule.vector))) ||
           (!rule.ragged && (tensor.extent(axis) & (rule.vector - 1)) != 0))) {
        refuse(i, "must have its address",
               rule.ragged ? "" : text(", its extent along axis ", axis),
               " and its other strides in multiples of ", rule.vector, " elements");
      }
    }
    check_memory(i);
  }

  void check_memory(int i) {
    const TensorView::AddressRange used = view(i).addresses();
    // Asking the driver takes time, and tensors often share an allocation.
    if (used.begin >= known_.begin && used.end <= known_.end) return;
    const auto allocation =
        backend_.allocation_at(std::bit_cast<std::uintptr_t>(view(i).data()), stream_);
    if (!allocation)
      refuse(i, "is not in the memory of ", backend_.name, "; copy it to a Buffer there");
    if (used.begin < allocation->begin || used.end > allocation->end) {
      refuse(i, "reaches outside its allocation of ", allocation->end - allocation->begin,
             " bytes");
    }
    if (allocation->begin != 0) known_ = *allocation;
  }

  [[nodiscard]] ir::Bits scalar(int i) const {
    const DType type = declared(i).type;
    const auto* real = std::get_if<double>(&given(i));
    const auto* is_signed = std::get_if<std::int64_t>(&given(i));
    if (real != nullptr && !is_float(type)) refuse(i, "must be an integer of type ", type);
    if (real != nullptr) return float_scalar(i, *real);
    const ir::Bits bits = is_signed != nullptr ? static_cast<ir::Bits>(*is_signed)
                                               : std::get<std::uint64_t>(given(i));
    const bool negative = is_signed != nullptr && *is_signed < 0;
    if (is_float(type))
      return float_scalar(i,
                          negative ? static_cast<double>(*is_signed) : static_cast<double>(bits));
    if (!ir::fits(type, bits, negative)) {
      refuse(i, "is ", negative ? text(*is_signed) : text(bits), ", which does not fit ", type);
    }
    return ir::truncated(type, bits);
  }

  [[nodiscard]] ir::Bits float_scalar(int i, double value) const {
    const DType type = declared(i).type;
    const ir::Bits bits = ir::float_bits(type, static_cast<float>(value));
    if (std::isinf(ir::as_float(type, bits)) && !std::isinf(value))
      refuse(i, "is too large for ", type);
    return bits;
  }

  [[nodiscard]] ir::Bits value_of(const ir::Parameter& parameter) const {
    const int source = parameter.source;
    switch (parameter.kind) {
      case ir::Parameter::Kind::scalar:
        return scalar(source);
      case ir::Parameter::Kind::address:
        return std::bit_cast<ir::Bits>(view(source).data());
      case ir::Parameter::Kind::extent:
        return static_cast<ir::Bits>(view(source).extent(parameter.axis));
      case ir::Parameter::Kind::stride:
        // The stride of a single position is arbitrary, but the kernel assumes it is aligned.
        return static_cast<ir::Bits>(
            view(source).extent(parameter.axis) == 1 ? 0 : view(source).stride(parameter.axis));
      case ir::Parameter::Kind::tensor_map:
      case ir::Parameter::Kind::wait_records:
        break;
    }
    return static_cast<ir::Bits>(source);
  }

  [[nodiscard]] sim::BoundTensorMap bind_map(const ir::TensorMap& map) const {
    const TensorView& tensor = view(map.argument);
    const DType type = tensor.dtype();
    sim::BoundTensorMap bound{.map = &map,
                              .type = is_nibble(type) ? u8 : type,
                              .address = std::bit_cast<std::uint64_t>(tensor.data()),
                              .is_empty = tensor.size() == 0};
    if (bound.is_empty) return bound;
    if (!tensor.has_aligned_lines(map.axes[0], 16)) {
      refuse(map.argument,
             "is copied by TMA, so its address and strides must be multiples of 16 bytes");
    }
    if (is_nibble(type) && tensor.extent(map.axes[0]) % 2 != 0)
      refuse(map.argument, "is copied by TMA, so its rows must be whole bytes");
    if (map.stores && tensor.extent(map.axes[0]) % elements_in(type, 16) != 0) {
      refuse(map.argument, "is written by TMA, which would overrun each row to the next 16 bytes; ",
             "pass a view that includes that padding");
    }
    for (std::size_t i = 0; i < map.axes.size(); ++i) {
      const std::int64_t extent = tensor.extent(map.axes[i]);
      const std::int64_t stride =
          extent == 1 ? 16 : tensor.stride(map.axes[i]) * bit_width(type) / 8;
      if (stride < 0 || stride >= std::int64_t{1} << 40 || extent > std::int64_t{1} << 31) {
        refuse(map.argument,
               "is copied by TMA, so its strides must be from 0 to below 2^40 bytes, ",
               "and its extents at most 2^31");
      }
      bound.extents.at(i) =
          static_cast<std::uint64_t>(i == 0 && is_nibble(type) ? extent / 2 : extent);
      bound.strides.at(i) = static_cast<std::uint64_t>(stride);
    }
    return bound;
  }

  Backend& backend_;
  const ir::Module& module_;
  void* stream_;
  std::span<const LaunchArgument> arguments_;
  TensorView::AddressRange known_{};
};

void check_grid(const LoadedKernel& loaded, Grid grid) {
  const ir::Module& module = module_of(loaded.kernel);
  const auto refuse = [&](const std::string& rule) {
    fail(ErrorKind::argument, "kernel '", module.name, "': a grid of ",
         Dims{grid.x, grid.y, grid.z}, ' ', rule);
  };
  if (grid.x < 0 || grid.y < 0 || grid.z < 0 || grid.x > std::numeric_limits<std::int32_t>::max() ||
      grid.y > 65535 || grid.z > 65535) {
    refuse("must be within [2147483647, 65535, 65535]");
  }
  if (grid.x % module.cluster != 0)
    refuse(text("must be a multiple of the cluster's ", module.cluster, " blocks along x"));
  if (module.cooperative && grid.x * grid.y * grid.z > loaded.resident_blocks) {
    refuse(text("cannot synchronise: ", loaded.backend->name, " runs only ", loaded.resident_blocks,
                " of its blocks at once"));
  }
}

}  // namespace
}  // namespace detail

void Function::launch(const Stream& stream, Grid grid,
                      std::span<const LaunchArgument> arguments) const {
  detail::Backend& on = *backend_of(stream.device());
  if (on.whole != loaded_->backend->whole) {
    detail::fail(ErrorKind::argument, "kernel '", kernel().name(),
                 "' was loaded on another device than the stream's; load it on stream.device()");
  }
  detail::check_grid(*loaded_, grid);
  // Reused, so that a warm launch allocates nothing.
  auto& bound = detail::per_thread<detail::BoundArguments, Function>();
  detail::Binder(*loaded_, stream.handle(), arguments).bind(bound);
  if (grid.x * grid.y * grid.z == 0) return;
  if (stream.recorder_ && stream.recorder_->launch(kernel(), grid, arguments)) return;
  loaded_->launch(on, stream.handle(), grid, arguments, bound);
}

const Kernel& Function::kernel() const { return loaded_->kernel; }
std::int64_t Function::resident_blocks() const { return loaded_->resident_blocks; }

}  // namespace lanewise::inline LANEWISE_ABI
