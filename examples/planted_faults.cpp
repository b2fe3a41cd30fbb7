// Four kernels with a mistake each, and what the simulator says about them.

#include <lanewise/lanewise.hpp>

#include <cstdio>

using namespace lanewise;

namespace {

void missing_barrier(const GlobalTensor& x) {
  const SharedTensor row("row", f32, {128});
  store(row(thread::index()), 0);
  block::sync();
  store(row(thread::index()), load(x(0, thread::index())));
  store(x(0, thread::index()), load(row(127 - thread::index())));
}

void missing_fence(const GlobalTensor& x) {
  const SharedTensor row("row", f32, {128});
  store(row(thread::index()), 1);
  block::sync();
  when(role::elect(), [&] {
    tma::store(x[0], row);
    tma::commit();
    tma::wait();
  });
}

void wrong_byte_count(const GlobalTensor& x) {
  const SharedTensor row("row", f32, {128});
  const MBarrier full("full", 1);
  block::sync();
  when(role::elect(), [&] {
    full.arrive_expecting(1024);
    tma::load(row, x[0], full);
  });
  full.wait(0);
}

void slow_column(const GlobalTensor& x) {
  const SharedTensor tile("tile", f32, {128, 32});
  const Value element = load(x(thread::index(), 0));
  store(tile(thread::index(), 0), element);
}

}  // namespace

int main() {
  int findings = 0;
  const auto show = [&](const std::string& finding) {
    std::printf("%s\n\n", finding.c_str());
    ++findings;
  };
  for (const auto body : {missing_barrier, missing_fence, wrong_byte_count, slow_column}) {
    const Device device = Device::simulator(
        Target::sm_90a, {.advise = [&](const MemoryAdvice& advice) { show(to_string(advice)); }});
    const DeviceTensor x(device, f32, {128, 128});
    const Kernel kernel =
        trace("planted", {}, [&](Arguments& args) { body(args.tensor("x", f32, 2)); });
    try {
      device.load(kernel).launch(device.stream(), 1, {x});
    } catch (const Error& error) {
      show(error.what());
    }
  }
  return findings == 5 ? 0 : 1;
}
