#pragma once

#include "daemon/layer.hpp"

// The `cistern` command. It sees the names of the layers below.
namespace cistern::cli {
using namespace daemon;
}
