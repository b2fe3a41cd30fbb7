/* Built against a release's C header. Whatever lies past the members that it knows, in a struct's
 * padding or beyond it, is rubbish that a later library must not read. */

#include <lanewise/c_api.h>
#include <stdio.h>
#include <string.h>

/* A struct as its DEFAULTS make it up to the end of member `last`, and then all ones. */
#define PADDED(type, name, defaults, last)     \
  union {                                      \
    type given;                                \
    unsigned char bytes[2 * sizeof(type)];     \
  } name;                                      \
  memset(name.bytes, 0xff, sizeof name.bytes); \
  memcpy(name.bytes, &(type)defaults, offsetof(type, last) + sizeof name.given.last)

static int failures = 0;

static void expect(const char* op, lanewise_status status, uint16_t result, uint16_t expected) {
  if (status == LANEWISE_OK && result == expected) return;
  printf("%s gave %#x, not %#x. %s\n", op, result, expected, lanewise_last_error());
  ++failures;
}

int main(void) {
  enum { SIDE = 8, ONE = 0x3f80, EIGHTH = 0x3e00, EIGHT = 0x4100, SIXTY_FOUR = 0x4280 };
  _Alignas(16) uint16_t ones[SIDE * SIDE];
  _Alignas(16) uint16_t results[SIDE * SIDE];
  for (int i = 0; i < SIDE * SIDE; ++i) ones[i] = ONE;
  int64_t shape[] = {1, 1, SIDE, SIDE};
  const DLTensor x = {ones, {kDLCPU, 0}, 2, {kDLBfloat, 16, 1}, shape + 2, NULL, 0};
  const DLTensor y = {results, {kDLCPU, 0}, 2, {kDLBfloat, 16, 1}, shape + 2, NULL, 0};
  const DLTensor q = {ones, {kDLCPU, 0}, 4, {kDLBfloat, 16, 1}, shape, NULL, 0};
  const DLTensor mixed = {results, {kDLCPU, 0}, 4, {kDLBfloat, 16, 1}, shape, NULL, 0};

  PADDED(lanewise_context, on, LANEWISE_CONTEXT_DEFAULTS, portable);
  PADDED(lanewise_softmax_options, softmax, LANEWISE_SOFTMAX_DEFAULTS, log);
  PADDED(lanewise_gemm_options, gemm, LANEWISE_GEMM_DEFAULTS, bias);
  PADDED(lanewise_gemm_swiglu_options, swiglu, LANEWISE_GEMM_SWIGLU_DEFAULTS, activation);
  PADDED(lanewise_attention_options, attention, LANEWISE_ATTENTION_DEFAULTS, alibi_slopes);
  on.given.simulate = "sm_90a";

  lanewise_status status = lanewise_softmax(&x, &y, &softmax.given, &on.given);
  expect("softmax", status, results[0], EIGHTH);
  status = lanewise_gemm(&x, &x, &y, &gemm.given, &on.given);
  expect("gemm", status, results[0], EIGHT);
  status = lanewise_gemm_swiglu(&x, &x, &x, &y, &swiglu.given, &on.given);
  expect("gemm_swiglu", status, results[0], SIXTY_FOUR);
  status = lanewise_attention(&q, &q, &q, &mixed, &attention.given, &on.given);
  expect("attention", status, results[0], ONE);
  return failures;
}
