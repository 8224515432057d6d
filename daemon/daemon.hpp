#pragma once

#include "daemon/layer.hpp"

namespace cistern::daemon {

int run_daemon(int argc, char** argv);

}  // namespace cistern::daemon
