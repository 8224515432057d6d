#pragma once

#include "daemon/control/channel.hpp"

namespace cistern {

// One HTML page that runs no script and loads nothing.
std::string render_page(const Json& summary);

}  // namespace cistern
