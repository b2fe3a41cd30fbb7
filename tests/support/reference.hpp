#pragma once

#include "cli/selftest/reference.hpp"
#include "support/numerics.hpp"

namespace lanewise::test {

using selftest::AttentionProblem;
using selftest::reference_attention;
using selftest::reference_product;
using selftest::reference_softmax;
using selftest::reference_swiglu;

}  // namespace lanewise::test
