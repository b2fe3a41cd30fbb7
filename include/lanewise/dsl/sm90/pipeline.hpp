#pragma once

// A released path.

#include <lanewise/dsl/pipeline.hpp>
