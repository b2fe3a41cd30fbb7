// Lesson 9: let the tuner choose a tile size, and then see where each warp's time goes.
// Give a file name to save a trace that Perfetto opens.

#include "lesson.hpp"

#include <lanewise/dsl/profile.hpp>
#include <lanewise/levels.hpp>

#include <string>

using namespace lanewise;

int main(int argc, char** argv) {
  const BlockKernel square("square", [](const GlobalTensor& x, const GlobalTensor& y, int tile) {
    // A span lasts to the end of its scope. It costs nothing except on a Profiler's stream.
    const profile::Span whole("square a tile");
    const Block values = load(x.tile({tile}, {block::index()}));
    store(y.tile({tile}, {block::index()}), values * values);
  });
  const auto run = [&](int tile, const std::vector<TensorView>& tensors, const Stream& stream) {
    square.launch(stream, ceil_div(tensors[0].size(), tile), {tensors[0], tensors[1], tile});
  };

  const Device device = lesson::device();
  const DeviceTensor x = lesson::sample(device, f32, {20000});
  const DeviceTensor y(device, f32, {20000});

  // The tuner works on copies, and drops a candidate that disagrees with the first.
  std::vector<TuningCandidate> candidates;
  for (const int tile : {256, 1024, 4096})
    candidates.push_back({std::to_string(tile), std::bind_front(run, tile)});
  const TuningResult tuned =
      autotune(device, "square", {{x}, {y, TuningTensor::Use::output}}, candidates);
  // `device.tunings().save(path)` would keep the winner for another process.
  lesson::check("the device remembers the winner", device.tunings().find("square") == tuned.winner);

  const Profiler profiler(device.stream());
  run(std::stoi(tuned.winner), {x, y}, profiler.stream());
  lesson::check("the squares", y, [in = x.read()](auto i) { return in[i] * in[i]; });
  const ProfiledSpan first = profiler.spans().at(0);
  lesson::check("the span was recorded", first.name == "square a tile" && first.end >= first.begin);
  if (argc > 1) profiler.save(argv[1]);
}
