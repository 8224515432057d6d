#pragma once

#include <span>

#include "fs/drain/plan/plan.hpp"

namespace cistern::fs {

// A *plain build* is a kMakeHidden step and those after it that only add directories and new files to that
// directory. Nothing shows meanwhile, so they may be done in any order, and at once.

// Of the one that begins with `steps.front()`; 0 if none does.
size_t length_of_plain_build(std::span<const Step> steps);

// For the steps of one hidden directory: makes as many of the first ones a plain build as it can, by leaving
// out the names, versions and attributes that later ones outdate.
// Returns how many steps are left.
size_t collapse_into_plain_build(std::span<Step> steps);

}  // namespace cistern::fs
