#pragma once

// A released path.

#include <lanewise/kit/attention/online_softmax.hpp>
