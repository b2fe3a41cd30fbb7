#pragma once

// A released path.

#include <lanewise/kit/attention/key_window.hpp>
