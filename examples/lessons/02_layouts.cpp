// Lesson 2: a layout says where each element lies, in memory or among threads.
// To see one: lanewise layout '(4,6):(6,1)' --svg picture.svg

#include "lesson.hpp"

#include <lanewise/dsl.hpp>

using namespace lanewise;

int main() {
  // shape:stride maps a coordinate to an offset. Layouts compose into layouts.
  const Layout rows({4, 6}, {6, 1});
  lesson::check("row 2, column 3 is at 15", rows({2, 3}) == 15);
  const Layout every_other = composition(rows, Layout(8, 2));
  lesson::check("every other element", to_string(every_other) == "(2,4):(12,1)");

  // A TileLayout says which thread holds what. Here neighbours hold neighbouring groups of 4.
  const TileLayout by_rows = TileLayout::coalesced({32, 32}, 128, 4);
  std::printf("%s\n", to_string(by_rows).c_str());

  const Device device = lesson::device();
  const Kernel transpose = trace("transpose", {.target = device.target()}, [&](Arguments& args) {
    const GlobalTensor x = args.tensor("x", f32, 2, {.vector = 4});
    const GlobalTensor y = args.tensor("y", f32, 2, {.vector = 4});
    // Transposing only renames axes. Each thread would then store a column, one element at a time,
    // so `rearrange` passes the elements to the threads that can store whole vectors.
    store(y, rearrange(load(x, by_rows).transposed(), by_rows));
  });

  const DeviceTensor x = lesson::sample(device, f32, {32, 32});
  const DeviceTensor y(device, f32, {32, 32});
  device.load(transpose).launch(device.stream(), 1, {x, y});
  lesson::check("the transpose", y, [in = x.read()](auto i) { return in[i % 32 * 32 + i / 32]; });
}
