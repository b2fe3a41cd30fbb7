// The part of a GemmCall that deals with groups.

#include "gemm/call.hpp"
#include "gemm/gather.hpp"

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

void check_groups(const Checks& checks, const GroupArguments& groups, std::int64_t count) {
  if (groups.offsets.dtype() != i32)
    checks.refuse("'offsets' is {} but must be i32", to_string(groups.offsets.dtype()));
  checks.shape({"offsets", groups.offsets}, {count + 1},
               "[groups+1], starting with the first group's first row; here");
  if (groups.gather && (groups.gather->rank() != 1 || groups.gather->dtype() != i32 ||
                        !groups.gather->has_aligned_lines(0, 4)))
    checks.refuse("'gather' is {} but must be contiguous i32, [rows]", to_string(*groups.gather));
}

void GemmCall::take_groups(const std::optional<GroupArguments>& groups, Named b,
                           const TensorView& out) {
  if (!groups) return;
  groups_ = groups;
  if (!groups->divide_k) {
    checks_.rank(b, 3, "with a matrix for each group");
    checks_.rank({"out", out}, 2, "[rows,N]");
    shape_.batches = b.view.extent(0);
  }
  check_groups(checks_, *groups, shape_.batches);
  checks_.apart({"out", out}, {"offsets", groups->offsets});
  sources_.push_back(groups->offsets);
  shape_.method.grouping = groups->divide_k ? Grouping::depth : Grouping::rows;
  if (!groups->gather) return;
  checks_.apart({"out", out}, {"gather", *groups->gather});
  sources_.push_back(*groups->gather);
  shape_.m = groups->gather->extent(0);
  shape_.method.grouping = Grouping::gathered_rows;
}

TensorView GemmCall::gathered_scales(const TensorView& scales, Prepared& prepared,
                                     std::size_t index) {
  sources_.push_back(scales);
  const TensorView matrix(scales.data(), scales.dtype(), {scales.extent(1), scales.extent(2)},
                          {scales.stride(1), scales.stride(2)});
  const auto make = [matrix, gather = groups_.value().gather.value()](const TensorView& to,
                                                                      const Stream& stream) {
    gather_rows(matrix, gather, to, stream);
  };
  return prepared.add(index, scales.dtype(), {shape_.m, scales.extent(2)}, make).unsqueeze(0);
}

TensorView GemmCall::group_table() const {
  const std::int64_t entries =
      shape_.method.groups_rows() ? most_row_tiles(config_.tuning, shape_) : shape_.batches;
  return {nullptr, i32, {entries, group_table_columns}};
}

void GemmCall::make_group_table(const TensorView& table, const Stream& stream) const {
  const bool cuts_tiles = shape_.method.groups_rows();
  device_->load(group_table_kernel, {config_.target, cuts_tiles})
      .launch(stream, 1,
              {groups_.value().offsets, cuts_tiles ? shape_.m : shape_.k, config_.tuning.tile_m,
               table});
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
