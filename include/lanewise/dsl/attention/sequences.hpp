#pragma once

// A released path.

#include <lanewise/kit/attention/sequences.hpp>
