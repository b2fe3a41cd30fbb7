// Atomics would add in any order. So each element has one thread that owns it, and that thread
// looks through all the indices that could name it.

#include "levels/tensor/scatter.hpp"

#include "levels/tensor/shapes.hpp"
#include "support/staging.hpp"

#include <lanewise/dsl.hpp>

#include <bit>

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

constexpr int scatter_threads = 128;

struct ScatterConfig {
  Target target;
  DType value_type;
  DType index_type;
  int rank;
  /// The first axes, which the sums keep. The values' others are summed.
  int kept;
  detail::Lease lease{};

  bool operator==(const ScatterConfig&) const = default;
  std::array<detail::Lease*, 1> leases() { return {&lease}; }
};

Kernel scatter_kernel(const ScatterConfig& config) {
  const KernelOptions options{.target = config.target, .threads = scatter_threads};
  return trace("scatter", options, [&](Arguments& args) {
    const TensorOptions any_view{.contiguous_axis = std::nullopt, .index_type = i64};
    GlobalTensor values = args.tensor("values", config.value_type, config.rank, any_view);
    GlobalTensor indices = args.tensor("indices", config.index_type, config.rank, any_view);
    GlobalTensor sums = args.tensor("sums", f32, config.kept + 1, any_view);
    const Value owners = args.scalar("owners", i64);
    Value owner = grid::thread_index();
    for (int axis = config.kept; axis-- > 0;) {
      const Value extent = sums.extent(axis);
      for (GlobalTensor* tensor : {&values, &indices, &sums})
        *tensor = tensor->select(axis, owner % extent);
      owner /= extent;
    }
    const std::function<void(const GlobalTensor&, const GlobalTensor&)> add =
        [&](const GlobalTensor& terms, const GlobalTensor& places) {
          for (const Value i : range(terms.extent(0))) {
            if (terms.rank() > 1) {
              add(terms[i], places[i]);
              continue;
            }
            const Value place = load(places(i)).to(i64);
            when(((place & (owners - 1)) == owner) & (place >= 0) & (place < sums.extent(0)),
                 [&] { store(sums(place), load(sums(place)) + load(terms(i)).to(f32)); });
          }
        };
    when(owner < owners, [&] { add(values, indices); });
  });
}

}  // namespace

void launch_scatter(const TensorView& values, const TensorView& indices, const TensorView& to,
                    int axis, Launches& launches) {
  launches.call([to](const Stream& stream) { support::fill(to, 0, stream); });
  if (values.size() == 0 || to.size() == 0) return;
  const int rank = values.rank();
  const TensorView sums = support::padded_to(to, static_cast<std::size_t>(rank));
  Shape kept;
  Shape summed;
  for (int each = 0; each < rank; ++each)
    (each != rank + axis && sums.extent(each) > 1 ? kept : summed).push_back(each);
  const auto reordered = [&](const TensorView& view, const Shape& last) {
    Shape shape;
    Shape strides;
    for (const Shape* axes : {&std::as_const(kept), &last}) {
      for (const std::int64_t each : *axes) {
        shape.push_back(view.extent(static_cast<int>(each)));
        strides.push_back(view.stride(static_cast<int>(each)));
      }
    }
    return TensorView(view.data(), view.dtype(), shape, strides);
  };
  const std::int64_t lines = to.size() / to.extent(axis);
  const std::int64_t busy = std::int64_t{2048} * launches.limits.multiprocessors;
  const auto owners = static_cast<std::int64_t>(std::bit_floor(
      static_cast<std::uint64_t>(std::clamp<std::int64_t>(busy / lines, 1, to.extent(axis)))));
  ScatterConfig config{launches.room.target, values.dtype(), indices.dtype(), rank,
                       static_cast<int>(kept.size())};
  launches.load(scatter_kernel, config);
  launches.launch(
      ceil_div(lines * owners, scatter_threads),
      {reordered(values, summed), reordered(support::broadcast(indices, values.shape()), summed),
       reordered(sums, {rank + axis}), owners});
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
