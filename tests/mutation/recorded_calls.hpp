#pragma once

#include "mutation/subjects.hpp"

namespace lanewise::test {

/// The kernels that the training ops launch, each with the call that it is part of.
std::vector<Subject> recorded_subjects(Target target);

}  // namespace lanewise::test
