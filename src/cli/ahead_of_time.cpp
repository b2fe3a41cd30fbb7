// `lanewise export` and `lanewise precompile`: library calls, made on a device that only compiles.

#include "commands.hpp"

#include <lanewise/ops.hpp>
#include <lanewise/runtime/ahead_of_time.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <random>
#include <thread>

namespace lanewise::cli {
namespace {

using Call = std::function<void(const Stream&)>;
using NamedTensors = std::vector<std::pair<std::string, DeviceTensor>>;

/// Makes the call on row-major tensors, and keeps them in `tensors` as it goes.
void make_call(const EmitRequest& request, const Stream& stream, NamedTensors& tensors) {
  const auto tensor = [&](const char* name, const Dims& shape) {
    tensors.emplace_back(name, DeviceTensor(stream.device(), requested_type(request), shape));
    return TensorView(tensors.back().second);
  };
  const auto [m, n, k] = std::tuple(request.m, request.n, request.k);
  if (request.op == "softmax") {
    softmax(tensor("x", {m, request.width}), tensor("y", {m, request.width}), stream);
  } else if (request.op == "gemm") {
    gemm(tensor("a [M,K]", {m, k}), tensor("the weights [N,K]", {n, k}).transposed(),
         tensor("out", {m, n}), stream);
  } else if (request.op == "gemm_swiglu") {
    gemm_swiglu(tensor("x", {m, k}), tensor("w_gate", {n, k}), tensor("w_up", {n, k}),
                tensor("out", {m, n}), stream);
  } else {
    const Dims shape{8, 16, m, request.head_dimension};
    attention(tensor("q", shape), tensor("k", shape), tensor("v", shape), tensor("out", shape),
              stream, {.causal = request.causal});
  }
}

std::string described(const LaunchArgument& argument, const NamedTensors& tensors) {
  const auto words = [&]<class T>(const T& given) {
    if constexpr (std::is_same_v<T, TensorView>) {
      const auto own = std::ranges::find(tensors, given.data(),
                                         [](const auto& named) { return named.second.data(); });
      return fmt::format("{}, with shape {} and strides {}",
                         own != tensors.end() ? own->first : "workspace", to_string(given.shape()),
                         to_string(given.strides()));
    } else {
      return fmt::format("{}", given);
    }
  };
  return std::visit(words, argument.content());
}

void add_softmax_calls(DType type, std::vector<Call>& calls) {
  // The tunings' capacities are further apart than these widths.
  for (std::int64_t step = 1; step < 1 << 19; step += step / 8 + 1) {
    for (const std::int64_t width : {8 * step, 8 * step - 1}) {
      calls.emplace_back([=](const Stream& stream) {
        const DeviceTensor x(stream.device(), type, {64, width});
        softmax(x, x, stream);
      });
    }
  }
}

void add_gemm_calls(Target target, DType type, std::vector<Call>& calls) {
  for (const GemmTuning& tuning : catalog::gemm_tunings(target)) {
    for (const bool with_bias : {false, true}) {
      calls.emplace_back([=](const Stream& stream) {
        const DeviceTensor in(stream.device(), type, {4096, 4096}),
            out(stream.device(), type, {4096, 4096});
        GemmOptions options{.tuning = tuning};
        if (with_bias) options.bias = in.slice(0, 0, 1);
        gemm(in, in.transposed(), out, stream, options);
      });
    }
  }
}

void add_gemm_swiglu_calls(Target target, DType type, std::vector<Call>& calls) {
  for (const GemmTuning& tuning : catalog::gemm_swiglu_tunings(target)) {
    calls.emplace_back([=](const Stream& stream) {
      const DeviceTensor in(stream.device(), type, {4096, 4096}),
          out(stream.device(), type, {4096, 4096});
      gemm_swiglu(in, in, in, out, stream, {.tuning = tuning});
    });
  }
}

void add_attention_calls(Target target, DType type, std::int64_t depth, std::vector<Call>& calls) {
  for (AttentionTuning tuning : catalog::attention_tunings(target, depth)) {
    tuning.splits = std::min(tuning.splits, 2);
    for (const int options : {0, 1, 2, 3}) {
      calls.emplace_back([=](const Stream& stream) {
        const DeviceTensor in(stream.device(), type, {2, 2, 4096, depth}),
            out(stream.device(), type, {2, 2, 4096, depth});
        const DeviceTensor lengths(stream.device(), i32, {2});
        AttentionOptions own{.causal = (options & 1) != 0, .tuning = tuning};
        if ((options & 2) != 0) own.kv_lengths = lengths;
        attention(in, in, in, out, stream, own);
      });
    }
  }
}

std::vector<Call> calls_for(const PrecompileRequest& request, Target target) {
  std::vector<Call> calls;
  for (const std::string& name : request.dtypes) {
    const DType type = requested_type({.dtype = name});
    for (const std::string& op : request.ops) {
      if (op == "softmax") add_softmax_calls(type, calls);
      if (type == f32) continue;
      if (op == "gemm") add_gemm_calls(target, type, calls);
      if (op == "gemm_swiglu") add_gemm_swiglu_calls(target, type, calls);
      for (const std::int64_t depth : request.head_dimensions) {
        if (op == "attention") add_attention_calls(target, type, depth, calls);
      }
    }
  }
  if (calls.empty()) throw Error(ErrorKind::argument, "only softmax takes f32");
  return calls;
}

}  // namespace

void export_call(const EmitRequest& request, const std::string& given_name) {
  NamedTensors tensors;
  std::vector<std::pair<Kernel, std::string>> launches;
  const auto note = [&](const Kernel& kernel, lanewise::Grid grid,
                        std::span<const LaunchArgument> arguments) {
    std::string text = fmt::format(
        "With 132 multiprocessors, the library gave it {} by {} by {} blocks, and:", grid.x, grid.y,
        grid.z);
    for (std::size_t i = 0; i < arguments.size(); ++i)
      text += fmt::format("\n  arg{}: {}", i, described(arguments[i], tensors));
    launches.emplace_back(kernel, text);
  };
  const Device device =
      Device::precompiler(parse_target(request.target), {.folder = "", .on_launch = note});
  make_call(request, device.stream(), tensors);
  for (std::size_t i = 0; i < launches.size(); ++i) {
    std::string name = given_name.empty() ? request.op : given_name;
    if (launches.size() > 1) name += fmt::format("_step{}", i + 1);
    export_kernel(launches[i].first, request.output, name,
                  {options_for(request.route), launches[i].second});
    fmt::print("{}/{}.h, .c and .cubin\n", request.output, name);
  }
}

void precompile(const PrecompileRequest& request) {
  const Target target = parse_target(request.target);
  std::vector<Call> calls = calls_for(request, target);
  // Neighbours often need the same kernel, and would both compile it.
  std::ranges::shuffle(calls, std::minstd_rand(static_cast<unsigned>(calls.size())));
  const Device device = Device::precompiler(
      target, {.folder = request.folder, .compile = options_for(request.route)});
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < calls.size(); i = next++) calls[i](device.stream());
  };
  std::vector<std::future<void>> workers(std::max(1U, std::thread::hardware_concurrency()));
  for (std::future<void>& worker : workers) worker = std::async(std::launch::async, work);
  for (std::future<void>& worker : workers) worker.get();
  fmt::print("Precompiled for {}. Set LANEWISE_PRECOMPILED_DIR={} where it runs.\n", request.target,
             request.folder);
}

}  // namespace lanewise::cli
