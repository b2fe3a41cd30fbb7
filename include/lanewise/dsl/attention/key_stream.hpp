#pragma once

// A released path.

#include <lanewise/kit/attention/key_stream.hpp>
