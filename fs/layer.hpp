#pragma once

#include "meta/layer.hpp"

// The file system: caching, buffering, draining, and the kernel's side of it. It sees the names of the layers
// below.
namespace cistern::fs {
using namespace meta;
}
