#pragma once

#include "transport/base/unique_fd.hpp"

namespace cistern::fs {

// The work of the notifier process, for the `Notifier` of one daemon after another. Returns when nobody has
// the other end of `socket` any more, and the kernel has taken every notification.
void serve_notifiers(const UniqueFd& socket);

}  // namespace cistern::fs
