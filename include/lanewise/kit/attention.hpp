#pragma once

// The pieces that the library's attention kernels are made of.

#include <lanewise/dsl.hpp>
#include <lanewise/kit/attention/key_stream.hpp>
#include <lanewise/kit/attention/key_window.hpp>
#include <lanewise/kit/attention/online_softmax.hpp>
#include <lanewise/kit/attention/query_scheduler.hpp>
#include <lanewise/kit/attention/sequences.hpp>
#include <lanewise/kit/rows/indexed.hpp>
