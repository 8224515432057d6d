#pragma once

#include <source_location>

namespace cistern {

[[noreturn]] void report_broken_invariant(const char* condition,
                                          std::source_location where = std::source_location::current());

}  // namespace cistern

// Checked in every build. A daemon that has ended can be recovered, while one that went on could tear a
// checkpoint. Never for what a request, a file or a user can cause.
#define INVARIANT(...) ((__VA_ARGS__) ? void() : ::cistern::report_broken_invariant(#__VA_ARGS__))
