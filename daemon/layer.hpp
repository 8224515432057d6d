#pragma once

#include "fs/layer.hpp"

// The process on each node, and what the command shares with it. It sees the names of the layers below.
namespace cistern::daemon {
using namespace fs;
}
