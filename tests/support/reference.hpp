#pragma once

#include "reference/reference.hpp"
#include "support/numerics.hpp"

namespace lanewise::test {

using reference::AttentionProblem;
using reference::reference_attention;
using reference::reference_product;
using reference::reference_softmax;
using reference::reference_swiglu;

}  // namespace lanewise::test
