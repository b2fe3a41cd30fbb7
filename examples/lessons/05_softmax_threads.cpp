// Lesson 5: at the hierarchy level you name each thread, memory and barrier.

#include "softmax_check.hpp"

#include <lanewise/dsl.hpp>

using namespace lanewise;

namespace {

constexpr int threads = 128;

/// What `block::reduce` does: shuffles within each warp, then shared memory between them.
Value across_block(const Value& own, const Combine& combine) {
  const SharedTensor partial("partial", f32, {threads / 32});
  const Value of_warp = warp::reduce(own, combine);
  when(thread::lane() == 0, [&] { store(partial(warp::index()), of_warp); });
  block::sync();
  Value total = load(partial(0));
  // A C++ loop runs while tracing, so it unrolls.
  for (int i = 1; i < threads / 32; ++i) total = combine(total, load(partial(i)));
  return total;
}

void softmax(Arguments& args) {
  const GlobalTensor x = args.tensor("x", bf16, 2)[block::index()];
  const GlobalTensor y = args.tensor("y", f32, 2)[block::index()];
  // A `range` loop runs on the device, and only a Var can change in it.
  const Loop own_columns = range(thread::index(), x.extent(0), threads);
  Var most(f32, -infinity);
  for (const Value i : own_columns) most = max(most, load(x(i)).to(f32));
  const Value peak = across_block(most, combine::max);
  const auto weight = [&](const Value& i) { return exp(load(x(i)).to(f32) - peak); };
  Var sum(f32, 0);
  for (const Value i : own_columns) sum += weight(i);
  const Value total = across_block(sum, combine::sum);
  for (const Value i : own_columns) store(y(i), weight(i) / total);
}

}  // namespace

int main() {
  const Device device = lesson::device();
  const Kernel kernel = trace("softmax", {.target = device.target(), .threads = threads}, softmax);
  const DeviceTensor x = lesson::sample(device, bf16, {3, 781});
  const DeviceTensor y(device, f32, {3, 781});
  device.load(kernel).launch(device.stream(), x.extent(0), {x, y});
  lesson::check_softmax(x, y);
}
