#pragma once

// A released path.

#include <lanewise/kit/attention.hpp>
