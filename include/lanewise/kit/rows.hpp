#pragma once

// The pieces for kernels that work along rows.

#include <lanewise/dsl.hpp>
#include <lanewise/kit/rows/indexed.hpp>
#include <lanewise/kit/rows/ragged.hpp>
