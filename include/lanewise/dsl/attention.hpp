#pragma once

// The pieces that the library's attention kernels are made of.

#include <lanewise/dsl.hpp>
#include <lanewise/dsl/attention/key_stream.hpp>
#include <lanewise/dsl/attention/key_window.hpp>
#include <lanewise/dsl/attention/online_softmax.hpp>
#include <lanewise/dsl/attention/query_scheduler.hpp>
#include <lanewise/dsl/attention/rows.hpp>
#include <lanewise/dsl/attention/sequences.hpp>
