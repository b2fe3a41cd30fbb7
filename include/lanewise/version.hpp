#pragma once

// C++ programs are promised to keep working after recompiling, not before. Every name lies in a
// namespace of this version's own, so a program built against another cannot link to this one.

#define LANEWISE_VERSION_MAJOR 0
#define LANEWISE_VERSION_MINOR 2
#define LANEWISE_ABI v0_2

/// Marks what the shared library exports, or shares with the program. All else is hidden.
#define LANEWISE_API __attribute__((visibility("default")))
