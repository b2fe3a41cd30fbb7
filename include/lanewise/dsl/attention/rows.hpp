#pragma once

// A released path.

#include <lanewise/kit/rows/indexed.hpp>
