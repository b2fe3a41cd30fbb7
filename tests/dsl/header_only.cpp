// Links nothing. With BRANCH_ON_THE_HOST it must not compile.

#include <lanewise/dsl.hpp>

#include <cstdio>

int main() {
  using namespace lanewise;
  const Kernel kernel = trace("ones", {}, [](Arguments& args) {
    const GlobalTensor x = args.tensor("x", f32, 1);
#ifdef BRANCH_ON_THE_HOST
    if (thread::index() == 0) store(x(0), 2);
#endif
    store(x(thread::index()), 1);
  });
  std::puts(to_string(kernel).c_str());
}
