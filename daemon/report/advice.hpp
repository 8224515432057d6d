#pragma once

#include "daemon/control/channel.hpp"

namespace cistern {

// What a job's figures suggest, the gravest first: a list of `finding` and `remedy`.
Json advise(const Json& summary);

}  // namespace cistern
