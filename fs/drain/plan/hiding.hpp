#pragma once

#include "fs/drain/plan/plan.hpp"

namespace cistern::fs {

// Makes a directory that is built, or taken apart, by consecutive steps appear or vanish by one rename.
std::vector<Step> hide_partial_directories(std::vector<Step> steps);

}  // namespace cistern::fs
