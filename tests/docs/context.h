/* The names that the docs' C uses without declaring them; see scripts/check_docs.py. */

#include "normalize.h"

#include <lanewise/c_api.h>
#include <stdio.h>

extern CUstream stream;
extern CUdeviceptr pointer;
extern unsigned rows;
extern DLTensor a, b, bias, out;
