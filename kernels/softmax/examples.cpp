#include "softmax/examples.hpp"

#include "reference/reference.hpp"
#include "softmax/config.hpp"
#include "softmax/tuning.hpp"
#include "support/tensor_cores.hpp"

#include <lanewise/ops/catalog.hpp>

namespace lanewise::inline LANEWISE_ABI {
namespace kernels::softmax {
namespace {

using namespace api;
using namespace support;

void check_type(DType dtype) { Checks("softmax").float_type({"x", unplaced(dtype, {})}); }

void inputs(OpArguments& arguments, DType dtype, const Sizes& sizes) {
  arguments["x"] = unplaced(dtype, {sizes.at("m"), sizes.at("width")});
}

std::vector<OpArguments> to_precompile(const Op& op, Target /*target*/, DType dtype,
                                       const Sizes& /*sizes*/) {
  std::vector<OpArguments> calls;
  // The tunings' capacities are further apart than these widths.
  for (std::int64_t step = 1; step < 1 << 19; step += step / 8 + 1) {
    for (const std::int64_t width : {8 * step, 8 * step - 1}) {
      for (const std::int64_t elements : {few_elements / 2, 2 * few_elements, 2 * some_elements}) {
        const std::int64_t rows =
            std::max<std::int64_t>(elements * h100_multiprocessors / width, 2);
        calls.push_back(op.example(dtype, {{"m", rows}, {"width", width}}));
      }
    }
  }
  return calls;
}

std::vector<SampleGroup> samples(const Op& op, Target target, bool small) {
  std::vector<SampleGroup> groups;
  for (const DType dtype : {bf16, f32}) {
    groups.push_back({"softmax " + to_string(dtype), {}});
    for (const RowTuning& tuning : default_row_tunings(target, byte_width(dtype))) {
      const std::int64_t width = capacity(tuning) - 3;
      if (small && width > 1 << 15) continue;
      groups.back().samples.push_back({.arguments = op.example(dtype, {{"m", 3}, {"width", width}}),
                                       .tunings = {to_string(tuning)},
                                       .tolerance = dtype == f32 ? 1e-5 : bf16_tolerance});
    }
  }
  return groups;
}

std::vector<Numbers> expected(const OpArguments& arguments, const ReadTensor& read) {
  const TensorView& x = arguments.tensor("x");
  return {reference::reference_softmax(read(x), static_cast<std::size_t>(x.extent(-1)))};
}

std::vector<Variant> variants(Target target) {
  using enum RowAccess;
  std::vector<Variant> all;
  for (const DType dtype : {bf16, f16, f32}) {
    for (const RowAccess access : {vectors, ragged, elements}) {
      // f16 stands in for the scale and the logarithm too.
      const bool extras = dtype == f16 && access == ragged;
      const auto add = [&](const RowTuning& tuning, SoftmaxPass pass) {
        all.push_back({std::bind_front(softmax_kernel, SoftmaxConfig{.target = target,
                                                                     .dtype = dtype,
                                                                     .tuning = tuning,
                                                                     .access = access,
                                                                     .pass = pass,
                                                                     .scaled = extras,
                                                                     .log = extras})});
      };
      for (const RowTuning& tuning : default_row_tunings(target, byte_width(dtype))) {
        if (access == elements ? !tuning.shared
                               : access == vectors || tuning.threads >= least_ragged_threads)
          add(tuning, SoftmaxPass::whole);
      }
      for (const SpreadTuning& spread : spread_tunings) {
        if (access != elements && is_allowed(spread.tuning, target, byte_width(dtype)))
          add(spread.tuning, SoftmaxPass::whole);
      }
      add(two_pass_tuning, SoftmaxPass::summarise);
      add(two_pass_tuning, SoftmaxPass::finish);
    }
    for (int values = narrow_step; values <= widest_narrow_row; values += narrow_step) {
      const SoftmaxConfig config{.target = target,
                                 .dtype = dtype,
                                 .tuning = {1, values, 1},
                                 .access = runs,
                                 .scaled = dtype == f16,
                                 .log = dtype == f16};
      all.push_back({std::bind_front(softmax_kernel, config)});
    }
  }
  return all;
}

}  // namespace

Examples examples() {
  return {.types = {bf16, f16, f32},
          .sizes = {{"m", 4096, "rows"}, {"width", 4096, "length of a row"}},
          .inputs = inputs,
          .to_precompile = to_precompile,
          .samples = samples,
          .reference = expected,
          .variants = variants};
}

}  // namespace kernels::softmax

std::vector<SoftmaxTuning> catalog::softmax_tunings(Target target, DType dtype) {
  kernels::softmax::check_type(dtype);
  return support::default_row_tunings(target, byte_width(dtype));
}

Kernel catalog::softmax(Target target, DType dtype, std::int64_t width) {
  using namespace kernels::softmax;
  check_type(dtype);
  const RowTuning tuning = choose_row_tuning(forces_portable(false) ? Target::sm_80 : target,
                                             byte_width(dtype), width, true);
  const RowAccess unaligned =
      tuning.threads < least_ragged_threads ? RowAccess::elements : RowAccess::ragged;
  return softmax_kernel(
      {.target = target,
       .dtype = dtype,
       .tuning = tuning,
       .access = bytes_of(dtype, width) % 16 == 0 ? RowAccess::vectors : unaligned,
       .pass = capacity(tuning) < width ? SoftmaxPass::finish : SoftmaxPass::whole});
}

}  // namespace lanewise::inline LANEWISE_ABI
