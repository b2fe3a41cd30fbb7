/* Softmax from C. On a GPU, give kDLCUDA tensors and a stream in place of `simulate`. */

#include <lanewise/c_api.h>

#include <stdio.h>

int main(void) {
  float values[2][2] = {{3, 3}, {0, -1e30F}};
  int64_t shape[] = {2, 2};
  const DLTensor x = {
      .data = values, .device = {kDLCPU, 0}, .ndim = 2, .dtype = {kDLFloat, 32, 1}, .shape = shape};
  lanewise_context context = LANEWISE_CONTEXT_DEFAULTS;
  context.simulate = "sm_90a";
  if (lanewise_softmax(&x, &x, NULL, &context) != LANEWISE_OK) {
    puts(lanewise_last_error());
    return 1;
  }
  printf("%g %g, %g %g\n", values[0][0], values[0][1], values[1][0], values[1][1]);
  return values[0][1] == 0.5F && values[1][0] == 1 ? 0 : 1;
}
