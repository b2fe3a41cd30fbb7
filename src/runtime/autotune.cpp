#include "runtime/backend.hpp"
#include "runtime/elements.hpp"

#include <lanewise/error.hpp>
#include <lanewise/ir/evaluate.hpp>
#include <lanewise/runtime/autotune.hpp>
#include <lanewise/runtime/buffer.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace lanewise::inline LANEWISE_ABI {
namespace {

using detail::fail;
using Bytes = std::vector<std::byte>;
using Use = TuningTensor::Use;

/// Rotating through this much keeps a run from finding the last one's data in the L2 cache.
constexpr std::size_t rotation_bytes = std::size_t{128} << 20;
constexpr std::size_t most_sets = 32;
constexpr double timed_seconds = 2e-3;

/// Copies of the caller's tensors, with the same strides and alignment. An input that lies within
/// an earlier one stays there, since that can choose the kernel.
class ScratchSets {
 public:
  ScratchSets(const Device& device, const std::vector<TuningTensor>& tensors) : tensors_(&tensors) {
    std::size_t bytes = 1;
    for (const TuningTensor& tensor : tensors) {
      const bool has_own_copy = holder_of(originals_.size()) == originals_.size();
      originals_.push_back(has_own_copy ? initial_bytes(device, tensor) : Bytes());
      bytes += originals_.back().size();
    }
    views_.resize(device.is_simulator() ? 1 : std::min(most_sets, rotation_bytes / bytes + 1));
    for (std::vector<TensorView>& set : views_) {
      for (std::size_t i = 0; i < tensors.size(); ++i) {
        const TensorView& view = tensors[i].view;
        const Buffer& buffer = buffers_.emplace_back(device, lead(i) + originals_[i].size());
        buffer.write(originals_[i], lead(i));
        const std::size_t holder = holder_of(i);
        void* memory = buffers_[buffers_.size() - 1 - (i - holder)].data();
        const std::size_t first =
            std::bit_cast<std::uintptr_t>(view.data()) - tensors[holder].view.addresses().begin;
        set.emplace_back(static_cast<std::byte*>(memory) + lead(holder) + first, view.dtype(),
                         view.shape(), view.strides());
      }
    }
  }

  [[nodiscard]] const std::vector<TensorView>& set(std::size_t run) const {
    return views_[run % views_.size()];
  }

  /// Runs a candidate on fresh data, and returns the memory of each tensor that it may write.
  [[nodiscard]] std::vector<Bytes> results(const TuningCandidate& candidate,
                                           const Stream& stream) const {
    const auto is_written = [&](std::size_t i) { return (*tensors_)[i].use != Use::input; };
    std::vector<Bytes> written(originals_.size());
    for (std::size_t i = 0; i < written.size(); ++i) {
      if (is_written(i)) buffers_[i].write(originals_[i], lead(i));
    }
    candidate.run(views_[0], stream);
    for (std::size_t i = 0; i < written.size(); ++i) {
      written[i].resize(is_written(i) ? originals_[i].size() : 0);
      buffers_[i].read(written[i], lead(i));
    }
    return written;
  }

  [[nodiscard]] bool is_untouched(const std::vector<Bytes>& results, std::size_t i) const {
    return (*tensors_)[i].use == Use::output && is_float((*tensors_)[i].view.dtype()) &&
           !results[i].empty() && results[i] == originals_[i];
  }

 private:
  static Bytes initial_bytes(const Device& device, const TuningTensor& tensor) {
    const auto [begin, end] = tensor.view.addresses();
    if (tensor.use == Use::output || begin == end) return Bytes(end - begin, std::byte{0xff});
    const auto allocation = backend_of(device)->allocation_at(begin, nullptr);
    if (!allocation || end > allocation->end) {
      fail(ErrorKind::argument, "autotune: tensor ", tensor.view,
           " is not within an allocation on ", device.name());
    }
    Bytes bytes(end - begin);
    backend_of(device)->download(bytes, std::bit_cast<void*>(begin));
    return bytes;
  }

  [[nodiscard]] std::size_t holder_of(std::size_t i) const {
    const TuningTensor& inner = (*tensors_)[i];
    const auto [begin, end] = inner.view.addresses();
    for (std::size_t other = 0; other < i && inner.use == Use::input && begin < end; ++other) {
      const TuningTensor& outer = (*tensors_)[other];
      const TensorView::AddressRange range = outer.view.addresses();
      if (outer.use == Use::input && range.begin <= begin && end <= range.end) return other;
    }
    return i;
  }

  [[nodiscard]] std::size_t lead(std::size_t i) const {
    return (*tensors_)[i].view.addresses().begin % 256;
  }

  const std::vector<TuningTensor>* tensors_;
  std::vector<Bytes> originals_;
  std::vector<Buffer> buffers_;
  std::vector<std::vector<TensorView>> views_;
};

/// The gaps of a strided view are compared too, so a stray write shows. Empty if they agree.
std::string disagreement(const Bytes& actual, const Bytes& expected, DType type,
                         std::optional<double> tolerance) {
  if (actual == expected) return {};
  if (!is_float(type)) return "its integers differ";
  const std::size_t elements = expected.size() * 8 / static_cast<std::size_t>(bit_width(type));
  const auto number = [&](const Bytes& bytes, std::size_t at) -> double {
    return detail::ir::as_float(type, detail::element_of(bytes, type, at));
  };
  double squares = 0;
  double count = 0;
  for (std::size_t at = 0; at < elements; ++at) {
    const double value = number(expected, at);
    squares += std::isfinite(value) ? value * value : 0;
    count += std::isfinite(value) ? 1 : 0;
  }
  const double typical = std::sqrt(squares / std::max(count, 1.0));
  const double allowed = tolerance.value_or(is_narrow_float(type) ? 4 * unit_roundoff(type) : 1e-4);
  // Below its normal range, a type moves in steps of its smallest number.
  const double least = tolerance ? 0 : detail::ir::as_float(type, 1);
  for (std::size_t at = 0; at < elements; ++at) {
    const double got = number(actual, at);
    const double wanted = number(expected, at);
    const bool agrees =
        std::isfinite(wanted)
            ? std::abs(got - wanted) <= allowed * (std::abs(wanted) + typical) + least
            : got == wanted || (std::isnan(got) && std::isnan(wanted));
    if (!agrees) return fmt::format("it has {:g} for {:g} at offset {}", got, wanted, at);
  }
  return {};
}

void print_progress(const TuningTrial& trial, std::size_t done, std::size_t total) {
  fmt::print(
      stderr, "[{}/{}] {}: {}\n", done, total, trial.name,
      trial.seconds ? fmt::format("{:.2f} us", *trial.seconds * 1e6) : "dropped; " + trial.problem);
}

class Tuner {
 public:
  Tuner(const Device& device, const std::vector<TuningTensor>& tensors,
        const TuningCandidate& reference, std::optional<double> tolerance)
      : stream_(device.create_stream()),
        tensors_(&tensors),
        tolerance_(tolerance),
        scratch_(device, tensors),
        expected_(scratch_.results(reference, stream_)) {
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (scratch_.is_untouched(expected_, i)) {
        fail(ErrorKind::argument, "autotune: the reference, '", reference.name,
             "', writes nothing to tensor ", i, ", which is marked as an output");
      }
    }
  }

  [[nodiscard]] TuningTrial trial(const TuningCandidate& candidate) const {
    try {
      const std::vector<Bytes> results = scratch_.results(candidate, stream_);
      for (std::size_t i = 0; i < results.size(); ++i) {
        const std::string problem =
            disagreement(results[i], expected_[i], (*tensors_)[i].view.dtype(), tolerance_);
        if (!problem.empty())
          return {candidate.name, {}, fmt::format("tensor {} is wrong: {}", i, problem)};
      }
      return {candidate.name, seconds(candidate)};
    } catch (const std::exception& error) {
      // A kernel that faults on a GPU ruins its context, and then no later trial can run.
      stream_.synchronize();
      return {candidate.name, {}, error.what()};
    }
  }

 private:
  [[nodiscard]] double seconds(const TuningCandidate& candidate) const {
    const auto each_of = [&](std::size_t runs) {
      return backend_of(stream_.device())->time(stream_.handle(), [&] {
        for (std::size_t run = 0; run < runs; ++run) candidate.run(scratch_.set(run), stream_);
      }) / static_cast<double>(runs);
    };
    const double once = each_of(1);
    if (stream_.device().is_simulator() || once > timed_seconds / 2) return once;
    return each_of(static_cast<std::size_t>(timed_seconds / std::max(once, 5e-6)));
  }

  Stream stream_;
  const std::vector<TuningTensor>* tensors_;
  std::optional<double> tolerance_;
  ScratchSets scratch_;
  std::vector<Bytes> expected_;
};

void check_request(const std::vector<TuningTensor>& tensors,
                   const std::vector<TuningCandidate>& candidates, const AutotuneOptions& options) {
  if (candidates.empty()) fail(ErrorKind::argument, "autotune needs at least one candidate");
  if (std::ranges::all_of(tensors, [](const TuningTensor& t) { return t.use == Use::input; }))
    fail(ErrorKind::argument,
         "autotune needs a tensor marked as output or updated, to check results");
  if (options.tolerance && (std::isnan(*options.tolerance) || *options.tolerance < 0))
    fail(ErrorKind::argument, "autotune's tolerance must be 0 or more");
  for (const TuningCandidate& candidate : candidates) {
    if (!candidate.run ||
        std::ranges::count(candidates, candidate.name, &TuningCandidate::name) > 1) {
      fail(ErrorKind::argument, "autotune: candidate '", candidate.name,
           "' needs a function, and a name that no other has");
    }
  }
}

}  // namespace

TuningResult autotune(const Device& device, const std::string& problem,
                      const std::vector<TuningTensor>& tensors,
                      const std::vector<TuningCandidate>& candidates,
                      const AutotuneOptions& options) {
  check_request(tensors, candidates, options);
  const Tuner tuner(device, tensors, candidates[0], options.tolerance);
  TuningResult result;
  for (const TuningCandidate& candidate : candidates) {
    result.trials.push_back(tuner.trial(candidate));
    (options.progress ? options.progress : print_progress)(result.trials.back(),
                                                           result.trials.size(), candidates.size());
  }
  const TuningTrial& best = *std::ranges::min_element(
      result.trials, {}, [](const TuningTrial& trial) { return trial.seconds.value_or(HUGE_VAL); });
  if (!best.seconds) {
    fail(ErrorKind::argument,
         "autotune: no candidate passed, not even the reference against itself: ", best.problem);
  }
  result.winner = best.name;
  device.tunings().set(problem, result.winner);
  return result;
}

}  // namespace lanewise::inline LANEWISE_ABI
