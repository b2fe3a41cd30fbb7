#pragma once

// What the families of cases share.

#include "cases.hpp"
#include "device_kernels.hpp"
#include "peers.hpp"

#include <fmt/format.h>

#include <array>
#include <stdexcept>

namespace lanewise::bench {

inline Rotating random_sets(const Stream& stream, std::size_t sets, DType dtype,
                            const Dims& shape) {
  static std::uint32_t seed = 0;
  Rotating tensors;
  while (tensors.size() < sets) tensors.push_back(random_normal(stream, dtype, shape, ++seed));
  return tensors;
}

/// Lanewise's output against that of the peer numbered `peer`. Each starts from NaN.
inline Contest checked(Contest contest, std::size_t peer, const DeviceTensor& out,
                       const Stream& stream) {
  const auto run = [&](std::size_t contender) {
    require_success(cudaMemsetAsync(out.data(), 0xff, out.buffer().size(), cuda_stream(stream)),
                    "cudaMemsetAsync");
    contest.calls[contender](0);
  };
  const DeviceTensor expected(stream.device(), out.dtype(), out.shape());
  run(peer);
  copy(out, expected, stream);
  run(0);
  const double error = relative_error(out, expected, stream);
  if (error <= (out.dtype() == f32 ? 1e-5 : 6e-3)) return contest;
  throw std::runtime_error(fmt::format("the output differs from {}'s by {:.2g} of its norm",
                                       contest.names[peer], error));
}

using Views = std::vector<TensorView>;

/// One of the library's cases, with another contender first and the library as one more peer.
inline Case beside(const std::string& prefix, const Case& library,
                   const std::function<void(const Views&, const Stream&)>& run) {
  return {prefix + '_' + library.name, [=](const Stream& stream) {
            Contest contest = library.prepare(stream);
            contest.names[0] = "library";
            contest.names.insert(contest.names.begin(), "lanewise");
            contest.calls.insert(contest.calls.begin(),
                                 [=, tensors = contest.tensors](std::size_t set) {
                                   Views views;
                                   for (const Rotating& sets : tensors) views.push_back(sets[set]);
                                   run(views, stream);
                                 });
            return checked(contest, 1, contest.tensors.back()[0], stream);
          }};
}

inline Case in_family(const std::string& family, Case one) {
  one.name.replace(0, one.name.find('/'), family);
  return one;
}

using Triple = std::array<std::int64_t, 3>;

Case softmax_case(DType dtype, std::int64_t rows, std::int64_t width);
Case gemm_case(const Triple& shape, const std::string& family = "gemm", Transposes transposes = {},
               std::optional<std::int64_t> batches = {});
Case swiglu_case(const Triple& shape);
Case attention_case(std::int64_t depth, bool causal, std::int64_t length);
/// One query in each of 32 heads, on 8 heads of keys.
Case decode_case(std::int64_t batch, std::int64_t keys);
/// Grouped heads, a packed batch, a sliding window, and the other tuned head dimensions.
std::vector<Case> model_attention_cases();
/// Few queries on many keys, many short sequences, and bias tensors.
std::vector<Case> uneven_attention_cases();
/// Mixed batches, MLA, and pages of one key.
std::vector<Case> paged_attention_cases();

}  // namespace lanewise::bench
