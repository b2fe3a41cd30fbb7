// A kernel of your own: scale each row of a matrix, up to 1024 wide, to unit length.

#include <lanewise/lanewise.hpp>

#include <cstdio>

using namespace lanewise;

int main() {
  const Device device = Device::gpu_count() > 0 ? Device::gpu() : Device::simulator(Target::sm_90a);

  const Kernel kernel =
      trace("normalize", {.target = device.target(), .threads = 128}, [](Arguments& args) {
        const GlobalTensor row = args.tensor("x", f32, 2, {.vector = 4})[block::index()];
        const Tile x =
            load(row, TileLayout::coalesced({1024}, 128, 4));  // zeros past the row's end
        store(row, x / sqrt(reduce(x * x, 0, combine::sum)));
      });

  const DeviceTensor x(device, f32, {2, 4}, {1, 1, 1, 1, 0, 0, -7, 0});
  device.load(kernel).launch(device.stream(), x.extent(0), {x});

  const bool right = x.read() == std::vector<double>{0.5, 0.5, 0.5, 0.5, 0, 0, -1, 0};
  std::printf("%s on %s\n", right ? "right" : "WRONG", device.name().c_str());
  return right ? 0 : 1;
}
