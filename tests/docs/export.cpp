// Exports a kernel with the name and the argument of the one in docs/deploying.md.

#include <lanewise/levels.hpp>

using namespace lanewise;

int main() {
  const BlockKernel normalize("normalize", [](const GlobalTensor& x) {
    store(x[block::index()].tile({1024}, {0}), zeros({1024}));
  });
  export_kernel(normalize.kernel(Target::sm_90a, {TensorView(nullptr, f32, {8, 1024})}), ".",
                "normalize");
}
