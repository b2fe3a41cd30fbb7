// Many threads, each on its own stream, making calls of changing shapes.

#include "runtime/driver.hpp"
#include "support/device_test.hpp"
#include "support/reference.hpp"

#include <lanewise/lanewise.hpp>

#include <cmath>
#include <fstream>
#include <future>
#include <iostream>
#include <random>
#include <thread>

namespace lanewise::test {
namespace {

class Soak : public DeviceTest {};
INSTANTIATE_TEST_SUITE_P(On, Soak, testing::Values(Backend::simulator, Backend::llvm),
                         DeviceTest::name);

/// Counts the rows that it sees, and the elements that are far from `expected * scale`. Then it
/// spoils them, so that no call can pass on an earlier one's answer.
Kernel checker(Target target) {
  return trace("check", {.target = target, .threads = 128}, [](Arguments& args) {
    const TensorOptions any{.contiguous_axis = std::nullopt};
    const GlobalTensor actual = args.tensor("actual", bf16, 2, any)[block::index()];
    const GlobalTensor expected = args.tensor("expected", f32, 2, any)[block::index()];
    const Value scale = load(args.tensor("scale", f32, 2, any)(block::index(), 0));
    const Value slack = args.scalar("slack", f32);
    const GlobalTensor counts = args.tensor("counts", i32, 1);
    when(thread::index() == 0, [&] { atomic::add(counts(0), 1); });
    for (const Value i : range(thread::index(), actual.extent(0), 128)) {
      const Value wanted = load(expected(i)) * scale;
      const Value is_close = abs(load(actual(i)).to(f32) - wanted) <= abs(wanted) / 64 + slack;
      when(!is_close, [&] { atomic::add(counts(1), 1); });
      store(actual(i), std::nan(""));
    }
  });
}

/// Each call takes a corner of these inputs, so its answer is a corner of theirs.
struct Problems {
  Problems(const Device& on, std::int64_t most) : device(on), side(most), width(most * most / 2) {
    for (const std::int64_t k : {side / 8, side - 4, side}) {
      const auto n = static_cast<std::size_t>(side);
      const Numbers a = normal(side * k, bf16, 1, 0.25), gate = normal(side * k, bf16, 2, 0.25),
                    up = normal(side * k, bf16, 3, 0.25);
      products.push_back({tensor(bf16, side, a), tensor(bf16, side, gate), tensor(bf16, side, up),
                          tensor(f32, side, reference_product(a, gate, n, n)),
                          tensor(f32, side, reference_swiglu(a, gate, up, n, n))});
    }
    for (const std::int64_t depth : {64, 128}) {
      const Numbers q = normal(side * depth, bf16, 4), k = normal(side * depth, bf16, 5),
                    v = normal(side * depth, bf16, 6);
      heads.push_back({tensor(bf16, side, q), tensor(bf16, side, k), tensor(bf16, side, v),
                       tensor(f32, side,
                              reference_attention(q, k, v, {1, 1, side, side, depth}, true,
                                                  1 / std::sqrt(depth)))});
    }
    const Numbers x = normal(rows * width, bf16, 7);
    Numbers powers, inverse_sums;
    double sum = 0;
    for (const double value : x) {
      sum = (std::ssize(powers) % width == 0 ? 0 : sum) + std::exp(value);
      powers.push_back(std::exp(value));
      inverse_sums.push_back(1 / sum);
    }
    logits = {tensor(bf16, rows, x), tensor(f32, rows, powers), tensor(f32, rows, inverse_sums)};
  }

  [[nodiscard]] DeviceTensor tensor(DType type, std::int64_t height, const Numbers& values) const {
    return {device, type, {height, std::ssize(values) / height}, values};
  }

  static constexpr std::int64_t rows = 4;
  Device device;
  std::int64_t side;
  std::int64_t width;
  std::vector<std::vector<DeviceTensor>> products;
  std::vector<std::vector<DeviceTensor>> heads;
  std::vector<DeviceTensor> logits;
  DeviceTensor ones{device, f32, {side, 1}, Numbers(static_cast<std::size_t>(side), 1)};
  Function check = device.load(checker(device.target()));
};

class Worker {
 public:
  Worker(const Problems& problems, unsigned seed) : p_(problems), random_(seed) {}

  void run(int calls) {
    for (int i = 0; i < calls; ++i) {
      const auto op = random_() % 4;
      op == 0 ? call_softmax() : op == 1 ? call_attention() : call_gemm(op == 2);
    }
    stream_.synchronize();
  }

  void expect_right() const { EXPECT_EQ(counts_.read(), (Numbers{rows_, 0})); }

 private:
  /// Small ones are as likely as large, in the logarithm.
  std::int64_t extent(std::int64_t most) {
    return std::lround(std::pow(most, std::uniform_real_distribution()(random_)));
  }
  static TensorView corner(const TensorView& matrix, std::int64_t rows, std::int64_t columns) {
    return matrix.slice(0, 0, rows).slice(1, 0, columns);
  }
  [[nodiscard]] TensorView output(std::int64_t rows, std::int64_t columns,
                                  std::int64_t pitch) const {
    return {out_.data(), bf16, {rows, columns}, {pitch, 1}};
  }

  void check(const TensorView& out, const TensorView& expected, const TensorView& scale,
             double slack) {
    p_.check.launch(stream_, out.extent(0), {out, expected, scale, slack, counts_});
    rows_ += static_cast<double>(out.extent(0));
  }

  void call_softmax() {
    const std::int64_t rows = extent(Problems::rows), width = extent(p_.width);
    const TensorView out = output(rows, width, p_.width);
    softmax(corner(p_.logits[0], rows, width), out, stream_);
    check(out, p_.logits[1], p_.logits[2].slice(1, width - 1, 1), 0);
  }

  void call_gemm(bool gated) {
    const auto& t = p_.products[random_() % p_.products.size()];
    const std::int64_t m = extent(p_.side), n = extent(p_.side);
    const TensorView out = output(m, n, n);
    if (gated) {
      gemm_swiglu(t[0].slice(0, 0, m), t[1].slice(0, 0, n), t[2].slice(0, 0, n), out, stream_);
    } else {
      gemm(t[0].slice(0, 0, m), t[1].slice(0, 0, n).transposed(), out, stream_);
    }
    check(out, t[gated ? 4 : 3], p_.ones, 0.004);
  }

  void call_attention() {
    const auto& t = p_.heads[random_() % p_.heads.size()];
    const std::int64_t keys = extent(p_.side), queries = extent(keys), depth = t[0].extent(1);
    const auto head = [&](const TensorView& matrix, std::int64_t first, std::int64_t rows) {
      return TensorView(matrix.slice(0, first, rows).data(), bf16, {1, 1, rows, depth});
    };
    const TensorView out = output(queries, depth, depth);
    attention(head(t[0], keys - queries, queries), head(t[1], 0, keys), head(t[2], 0, keys),
              head(out, 0, queries), stream_, {.causal = true});
    check(out, t[3].slice(0, keys - queries, queries), p_.ones, 0.016);
  }

  const Problems& p_;
  std::mt19937 random_;
  Stream stream_ = p_.device.create_stream();
  DeviceTensor out_{p_.device, bf16, {Problems::rows * p_.width + 128 * p_.side}};
  DeviceTensor counts_{p_.device, i32, {2}, {0, 0}};
  double rows_ = 0;
};

struct Usage {
  std::int64_t host_bytes;
  std::int64_t free_device_bytes;
  std::int64_t kernels;
};

Usage usage() {
  std::int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  const detail::Driver& driver = detail::Driver::open();
  CUcontext context = nullptr;
  std::size_t free = 0, total = 0;
  driver.check(driver.retain_context(&context, 0), "being measured");
  driver.push_context(context);
  driver.check(driver.library.find<decltype(cuMemGetInfo_v2)>("cuMemGetInfo_v2")(&free, &total),
               "being measured");
  driver.pop_context(&context);
  return {pages * 4096, static_cast<std::int64_t>(free), compile_statistics().requests};
}

TEST_P(Soak, EightThreadsMakeMixedCallsOfChangingShapes) {
  const bool simulated = device().is_simulator();
  const Problems problems(device(), simulated ? 64 : 512);
  std::vector<Worker> workers;
  workers.reserve(8);
  for (unsigned seed = 0; seed < 8; ++seed) workers.emplace_back(problems, seed);
  const auto run = [&](int calls) {
    std::vector<std::future<void>> running;
    running.reserve(workers.size());
    for (Worker& worker : workers)
      running.push_back(std::async(std::launch::async, [&] { worker.run(calls / 8); }));
    for (std::future<void>& each : running) each.get();
    device().synchronize();
    for (const Worker& worker : workers) worker.expect_right();
  };
  if (simulated) return run(48);

  const Usage start = usage();
  run(40'000);
  const Usage warm = usage();
  run(60'000);
  const Usage end = usage();
  const std::int64_t late = end.kernels - warm.kernels;
  std::cout << warm.kernels - start.kernels << " kernels in 40,000 calls. In 60,000 more: " << late
            << " kernels, " << end.host_bytes - warm.host_bytes << " bytes on the host and "
            << warm.free_device_bytes - end.free_device_bytes << " on the GPU\n";
  EXPECT_LE(end.kernels - start.kernels, 200);
  // A few tunings suit only rare shapes.
  EXPECT_LE(late, (warm.kernels - start.kernels) / 16);
  // 32 bytes lost in each call would pass neither.
  EXPECT_LE(end.host_bytes - warm.host_bytes, (1 + 16 * late) << 20);
  EXPECT_LE(warm.free_device_bytes - end.free_device_bytes, 2 * late << 20);
}

struct Counted {
  std::atomic<int>* traces;
  bool operator==(const Counted&) const = default;
};

Kernel counted_kernel(const Counted& config) {
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  if (++*config.traces == 1) throw Error(ErrorKind::trace, "the first one fails");
  return checker(Target::sm_90a);
}

TEST(Loading, ThreadsThatWantOneKernelWaitForItsOneTrace) {
  const Device device = Device::simulator(Target::sm_90a);
  std::atomic<int> traces = 0, failures = 0;
  {
    std::vector<std::jthread> threads(8);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        failures += fails(ErrorKind::trace, {},
                          [&] { (void)device.load(counted_kernel, Counted{&traces}); })
                        ? 1
                        : 0;
      });
    }
  }
  EXPECT_EQ(failures, 1);
  EXPECT_EQ(traces, 2);
}

}  // namespace
}  // namespace lanewise::test
