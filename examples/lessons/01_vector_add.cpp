// Lesson 1: a kernel is C++ that runs once, and records what each thread will do.

#include "lesson.hpp"

#include <lanewise/dsl.hpp>

using namespace lanewise;

int main() {
  const Device device = lesson::device();

  const Kernel add = trace("add", {.target = device.target(), .threads = 256}, [](Arguments& args) {
    // Each declares an argument. Extents and addresses arrive with the launch.
    const GlobalTensor x = args.tensor("x", f32, 1);
    const GlobalTensor y = args.tensor("y", f32, 1);
    const GlobalTensor sum = args.tensor("sum", f32, 1);
    // A Value is a number that only the device will know, so `when` takes the place of `if`.
    const Value i = block::index() * block::threads() + thread::index();
    when(i < sum.extent(0), [&] { store(sum(i), load(x(i)) + load(y(i))); });
  });
  std::printf("%s\n", to_string(add).c_str());

  constexpr int n = 1000;
  const DeviceTensor x = lesson::sample(device, f32, {n});
  const DeviceTensor y = lesson::sample(device, f32, {n});
  const DeviceTensor sum(device, f32, {n});
  // Loading compiles it. The launch checks each argument against its declaration.
  device.load(add).launch(device.stream(), ceil_div(n, 256), {x, y, sum});

  lesson::check("the sums", sum, [a = x.read(), b = y.read()](auto i) { return a[i] + b[i]; });
}
