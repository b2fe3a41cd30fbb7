#include "gemm/call_outputs.hpp"

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

FurtherOutputs::FurtherOutputs(const support::Checks& checks, std::span<const TensorView> outputs,
                               const TensorView& out, const TensorView& spread,
                               const std::vector<LaunchArgument>& arguments)
    : columns_(spread.extent(2)) {
  if (outputs.size() > GemmConfig::most_further_outputs)
    checks.refuse("an epilogue has at most {} outputs, not {}",
                  GemmConfig::most_further_outputs + 1, outputs.size() + 1);
  for (const TensorView& view : outputs) {
    const std::string name = fmt::format("output {}", views_.size() + 1);
    Dims shape = out.shape();
    if (view.rank() == out.rank() && view.extent(-1) == 1) shape[out.rank() - 1] = 1;
    checks.shape({name, view}, shape, "that of 'out', or for row sums that with one column; here");
    checks.float_type({name, view});
    checks.writable({name, view});
    for (const LaunchArgument& argument : arguments) {
      if (const auto* other = std::get_if<TensorView>(&argument.content()))
        checks.apart({name, view}, {"another argument", *other});
    }
    for (const TensorView& other : views_) checks.apart({name, view}, {"another output", other});
    views_.push_back(
        support::broadcast(view, {spread.extent(0), spread.extent(1), view.extent(-1)}));
  }
}

void FurtherOutputs::describe(GemmConfig& config, const TensorView& out) const {
  for (const TensorView& view : views_) {
    OutputKind& kind = config.further.at(static_cast<std::size_t>(config.further_count++));
    kind.is_summed = is_summed(view);
    if (kind.is_summed) continue;
    kind.dtype = view.dtype();
    kind.pairs = columns_ % 2 == 0 && view.has_aligned_lines(2, 2 * byte_width(view.dtype()));
    kind.is_like_first =
        kind.dtype == out.dtype() && support::tma_can_store(out) && support::tma_can_store(view);
  }
}

TensorView FurtherOutputs::pieces(const GemmConfig& config) const {
  return {nullptr,
          f32,
          {views_[0].extent(0), ceil_div(columns_, summed_columns(config)), views_[0].extent(1)}};
}

std::size_t FurtherOutputs::workspace_bytes(const GemmConfig& config) const {
  std::size_t bytes = 0;
  for (const TensorView& view : views_)
    bytes += is_summed(view) ? support::Scratch::bytes_for(pieces(config)) : 0;
  return bytes;
}

void FurtherOutputs::add_arguments(const GemmConfig& config, support::Scratch& scratch,
                                   const Device& device, std::vector<LaunchArgument>& arguments) {
  for (const TensorView& view : views_) {
    scratch.require_apart({"an output", view});
    if (is_summed(view)) {
      sums_.push_back({device.load(row_sums_kernel, RowSumsConfig{config.target, view.dtype()}),
                       scratch.like(pieces(config)).transposed(), view});
    }
    arguments.emplace_back(is_summed(view) ? sums_.back().pieces : view);
  }
}

void FurtherOutputs::finish(const Stream& stream) const {
  for (const RowSums& sums : sums_)
    sums.kernel.launch(stream, ceil_div(sums.out.size(), row_sums_threads),
                       {sums.pieces, sums.out});
  for (const TensorView& view : views_) {
    if (columns_ == 0 && view.size() > 0) support::fill(view, 0, stream);
  }
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
