#include "mutation/subjects.hpp"

#include "mutation/mutants.hpp"
#include "mutation/recorded_calls.hpp"

#include <lanewise/ops.hpp>

#include <algorithm>
#include <set>

namespace lanewise::test {
namespace {

using detail::ir::Argument;

/// The same for kernels that differ only in how often they repeat an op, as tile sizes make them.
std::set<std::string> signature(const Kernel& kernel) {
  std::set<std::string> ops;
  detail::ir::for_each_op(detail::module_of(kernel).body, [&](const detail::ir::Op& op) {
    if (!synchronises(op)) return;
    std::string entry =
        detail::text(op.location, static_cast<int>(op.opcode), kernel.cluster() > 1);
    for (const detail::ir::Attribute attribute : op.attributes)
      entry += detail::text(' ', std::min<std::int64_t>(attribute.value, 1));
    ops.insert(entry);
  });
  return ops;
}

/// Zero if there is none of that name.
std::int64_t shared_bytes(const Kernel& kernel, const std::string& name) {
  const auto& all = detail::module_of(kernel).shared;
  const auto found = std::ranges::find(all, name, &detail::ir::SharedAllocation::name);
  return found == all.end() ? 0 : found->bytes;
}

constexpr std::int64_t stolen_tiles = 16;
bool steals_tiles(const Kernel& kernel) { return shared_bytes(kernel, "tiles") > 0; }

/// Enough to go twice round the pipeline, and in a persistent kernel to take several tiles. With
/// `one_step`, the loads can instead run many tiles ahead.
Dims gemm_shape(const Kernel& kernel, const std::string& argument, bool one_step) {
  const std::int64_t stages = shared_bytes(kernel, "operands full") / 8;
  // The portable kernel has one tile, and at most 6 stages.
  if (stages == 0)
    return argument == "a" || argument == "b" || argument.starts_with("w_") ? Dims{1, 16, 512}
                                                                            : Dims{1, 16, 16};
  const bool splits = kernel.target() == Target::sm_90a && kernel.threads() % 128 != 0;
  const std::int64_t m = shared_bytes(kernel, "a") / stages / 128;
  const std::int64_t tiles = splits                 ? 1
                             : steals_tiles(kernel) ? stolen_tiles * kernel.cluster()
                                                    : 20;
  const std::int64_t n =
      shared_bytes(kernel, "b") / stages / 128 * tiles / (kernel.name() == "gemm" ? 1 : 2);
  const std::int64_t k =
      one_step ? 64 : 64 * (splits ? (2 * stages + 1) * kernel.cluster() : stages + 1);
  if (argument == "a") return {1, m, k};
  return argument == "b" || argument.starts_with("w_") ? Dims{1, n, k} : Dims{1, m, n};
}

constexpr int key_splits = 2;
constexpr std::int64_t narrow_width = 3;

/// More than a schedule's block sorts at once.
std::int64_t sequences_for(const Kernel& kernel) {
  return kernel.name() == "attention_schedule" ? 260 : 1;
}

/// A schedule needs enough tiles to go twice round its queue. The last is under half full.
std::int64_t queries_for(const Kernel& kernel) {
  const auto& all = detail::module_of(kernel).arguments;
  if (std::ranges::find(all, "schedule", &Argument::name) != all.end()) return 300;
  return kernel.name() == "attention" ? 600 : 70;
}

/// A paged cache has one page, which holds all the keys. There are more queries than keys, so under
/// a causal mask some tiles take one step and others several. With `one_step`, all take one.
Dims attention_shape(const Kernel& kernel, const Argument& argument, bool one_step) {
  const std::string& name = argument.name;
  const std::int64_t sequences = sequences_for(kernel);
  const std::int64_t queries = queries_for(kernel);
  const std::int64_t width = name == "lse" ? 1 : name == "totals" ? 2 : 256;
  if (name == "page_table") return {sequences, 1};
  if (name == "schedule") return {sequences, 8};
  if (name == "counts") return {3};
  if (name == "dropout_seed") return {1};
  if (argument.extents.size() == 1) return {sequences + 1};
  if (argument.extents.size() == 2) return {key_splits * queries, width};
  const std::int64_t keys = one_step ? 16 : 336;
  if (name == "bias" || name == "mask") return {1, 1, queries, keys};
  return {1, 1, name == "k" || name == "v" ? keys : queries, width};
}

/// The first entries of an attention kernel's tables. The rest are zero.
std::vector<double> entries_of(const std::string& name) {
  if (name == "query_offsets") return {0, 590};
  if (name == "key_offsets") return {0, 330};
  if (name == "kv_lengths") return {330};
  if (name == "schedule") return {0, key_splits};
  // Items, and rows to join.
  if (name == "counts") return {6, 9};
  return {};
}

Dims shape_for(const Kernel& kernel, const Argument& argument, bool one_step) {
  // Narrow rows, which end within a vector.
  if (kernel.name() == "softmax" && argument.extents.size() == 1) return {narrow_width * 501};
  if (kernel.name() == "gemm_combine")
    return argument.name == "sums" ? Dims{1, 2, 8, 64} : Dims{1, 8, 64};
  if (kernel.name() == "gemm_repack") return {1, 8, 8};
  if (kernel.name() == "softmax")
    return argument.name == "summaries" ? Dims{2, 2, 1} : Dims{2, 8192};
  if (kernel.name().starts_with("attention")) return attention_shape(kernel, argument, one_step);
  return gemm_shape(kernel, argument.name, one_step);
}

int number_for(const Kernel& kernel, const std::string& name) {
  // Aligned top-left, few queries would see too few keys to go round the pipeline.
  if (name == "window_right" && kernel.name() == "attention_decode") return 200;
  if (name == "splits") return key_splits;
  if (name == "width") return narrow_width;
  return name == "window_left" ? 1000 : 1;
}

/// As queries and keys, these make each row's peak move, so that sums are rescaled.
std::vector<double> rising_by_row(const TensorView& tensor) {
  std::vector<double> values(static_cast<std::size_t>(tensor.size()));
  for (std::int64_t row = 0; row < tensor.extent(-2); ++row) {
    values[static_cast<std::size_t>(row * tensor.extent(-1))] =
        static_cast<double>(row % 2 == 0 ? row : -row);
  }
  return values;
}

void simulate_once(const Kernel& kernel, std::uint64_t seed, bool one_step) {
  const Device device = Device::simulator(kernel.target(), {.seed = seed, .multiprocessors = 1});
  std::vector<DeviceTensor> tensors;
  std::vector<LaunchArgument> arguments;
  for (const Argument& argument : detail::module_of(kernel).arguments) {
    if (!argument.is_tensor) {
      arguments.emplace_back(number_for(kernel, argument.name));
      continue;
    }
    const Dims shape = shape_for(kernel, argument, one_step);
    const bool by_columns = shape.size() == 3 && argument.contiguous_axis == 1;
    const DeviceTensor& tensor = tensors.emplace_back(
        device, argument.type, by_columns ? Dims{1, shape[2], shape[1]} : shape);
    const auto filler = static_cast<std::byte>(argument.name == "mask");
    tensor.buffer().write(std::vector(tensor.buffer().size(), filler));
    if (argument.name == "q" || argument.name == "k") tensor.write(rising_by_row(tensor));
    if (std::vector<double> entries = entries_of(argument.name); !entries.empty()) {
      entries.resize(static_cast<std::size_t>(tensor.size()));
      tensor.write(entries);
    }
    arguments.emplace_back(by_columns ? tensor.transposed()
                                      : TensorView(tensor.data(), argument.type, shape));
  }
  device.load(kernel).launch(
      device.stream(), kernel.cluster() * (steals_tiles(kernel) ? stolen_tiles : 1), arguments);
}

void simulate(const Kernel& kernel, std::uint64_t seed) {
  simulate_once(kernel, seed, false);
  const bool has_queue = shared_bytes(kernel, "items") > 0;
  if (steals_tiles(kernel) || has_queue || kernel.name() == "attention")
    simulate_once(kernel, seed, true);
}

}  // namespace

std::optional<std::string> Subject::report(const Kernel& tried, std::uint64_t seed) const {
  try {
    run(tried, seed);
    return std::nullopt;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::fault) throw;
    return error.what();
  }
}

std::vector<Subject> distinct_subjects() {
  std::vector<Subject> subjects;
  std::set<std::set<std::string>> seen;
  seen.emplace();
  const auto add = [&](const Subject& subject) {
    if (seen.insert(signature(subject.kernel)).second) subjects.push_back(subject);
  };
  // Each has the portable kernels too.
  for (const Target target : {Target::sm_90a, Target::sm_100a}) {
    for (const auto& variant : catalog::variants(target)) add({variant(), simulate});
  }
  for (const Target target : {Target::sm_90a, Target::sm_100a, Target::sm_120, Target::sm_80})
    std::ranges::for_each(recorded_subjects(target), add);
  return subjects;
}

}  // namespace lanewise::test
