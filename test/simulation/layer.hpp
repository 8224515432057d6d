#pragma once

#include "daemon/layer.hpp"

namespace cistern::simulation {
using namespace daemon;
}
