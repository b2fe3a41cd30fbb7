#include "softmax/tuning.hpp"

#include "common/tensor_cores.hpp"

#include <lanewise/layout/int_tuple.hpp>

#include <algorithm>
#include <array>
#include <bit>

namespace lanewise {
namespace kernels {
namespace {

/// By increasing capacity. The first that holds a row is used.
constexpr auto tunings = std::to_array<SoftmaxTuning>({
    {1, 8, 1},
    {2, 8, 1},
    {4, 8, 1},
    {8, 8, 1},
    {8, 16, 1},
    {16, 16, 1},
    {32, 16, 1},
    {32, 24, 1},
    {32, 32, 1},
    {64, 24, 1},
    {64, 32, 1},
    {128, 24, 1},
    {128, 32, 1},
    {128, 48, 1},
    {256, 32, 1},
    {256, 48, 1},
    {256, 64, 1},
    {128, 48, 4},
    {128, 32, 8},
    {128, 64, 6, true},
    {128, 64, 8, true},
    {128, 64, 8},
    {128, 96, 8, true},
    {512, 64, 4, true},
    {256, 64, 8},
    {256, 96, 8, true},
    {512, 64, 8, true},
    {256, 96, 16, true},
    {256, 128, 16, true},
    {512, 128, 16, true},
});

}  // namespace

bool is_allowed(const SoftmaxTuning& tuning, Target target, DType dtype) {
  // Only data-centre GPUs have clusters of more than 8 blocks.
  const int most_blocks = target == Target::sm_80 ? 1 : target == Target::sm_120 ? 8 : 16;
  const std::int64_t room =
      target == Target::sm_80 ? portable_shared_bytes : max_shared_bytes(target) - 1024;
  const int step = tuning.shared ? 32 : 8;
  return tuning.threads >= (tuning.cluster > 1 || tuning.shared ? 128 : 1) &&
         tuning.threads <= 1024 && std::has_single_bit(static_cast<unsigned>(tuning.threads)) &&
         tuning.values >= step && tuning.values <= 16 * step && tuning.values % step == 0 &&
         tuning.cluster >= 1 && tuning.cluster <= most_blocks &&
         (!tuning.shared ||
          std::int64_t{tuning.threads} * tuning.values * byte_width(dtype) <= room);
}

std::vector<SoftmaxTuning> default_tunings(Target target, DType dtype) {
  std::vector<SoftmaxTuning> allowed(tunings.begin(), tunings.end());
  std::erase_if(allowed, [&](const SoftmaxTuning& t) { return !is_allowed(t, target, dtype); });
  return allowed;
}

SoftmaxTuning choose_tuning(Target target, DType dtype, std::int64_t width, bool vectors) {
  // Shared memory holds no more f32 elements than registers do, so for those it comes last.
  for (const bool any : {byte_width(dtype) == 2, true}) {
    for (const SoftmaxTuning& tuning : tunings) {
      if (capacity(tuning) >= width && (!tuning.shared || (vectors && any)) &&
          is_allowed(tuning, target, dtype))
        return tuning;
    }
  }
  return two_pass_tuning;
}

std::vector<SoftmaxTuning> candidate_tunings(Target target, DType dtype, std::int64_t width,
                                             bool vectors) {
  std::vector<SoftmaxTuning> candidates{choose_tuning(target, dtype, width, vectors)};
  for (const bool shared : {false, true}) {
    const int step = shared ? 32 : 8;
    for (int cluster = 1; cluster <= 16; cluster *= 2) {
      for (int threads = 1; threads <= 512; threads *= 2) {
        const std::int64_t steps = ceil_div(width, std::int64_t{threads} * cluster * step);
        if (steps > 16 || (steps < 2 && threads > 1) || (shared && !vectors)) continue;
        const SoftmaxTuning tuning{threads, static_cast<int>(steps) * step, cluster, shared};
        if (is_allowed(tuning, target, dtype) && tuning != candidates[0])
          candidates.push_back(tuning);
      }
    }
  }
  if (width > capacity(two_pass_tuning) && candidates[0] != two_pass_tuning)
    candidates.push_back(two_pass_tuning);
  return candidates;
}

void check_tuning(const Checks& checks, const SoftmaxTuning& tuning, Target target, DType dtype) {
  if (!is_allowed(tuning, target, dtype)) {
    checks.refuse("the tuning '{}' is outside what SoftmaxTuning allows for {} on {}",
                  to_string(tuning), to_string(dtype), to_string(target));
  }
}

SoftmaxTuning read_softmax_tuning(WinnerReader reader) {
  const SoftmaxTuning tuning{.threads = reader.number_after("threads="),
                             .values = reader.number_after(" values="),
                             .cluster = reader.number_after(" cluster="),
                             .shared = reader.takes(" shared")};
  reader.finish();
  return tuning;
}

}  // namespace kernels

std::string to_string(const SoftmaxTuning& tuning) {
  return fmt::format("threads={} values={} cluster={}{}", tuning.threads, tuning.values,
                     tuning.cluster, tuning.shared ? " shared" : "");
}

}  // namespace lanewise
