#pragma once

// A released path.

#include <lanewise/kit/attention/query_scheduler.hpp>
