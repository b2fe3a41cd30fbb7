#pragma once

// Layouts on their own, without the kernel language.

#include <lanewise/layout/algebra.hpp>
#include <lanewise/layout/int_tuple.hpp>
#include <lanewise/layout/layout.hpp>
#include <lanewise/layout/swizzle.hpp>
#include <lanewise/layout/tile_layout.hpp>
