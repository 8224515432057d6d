#pragma once

#include "fs/backing/traits.hpp"

namespace cistern {

// What is fixed for the life of a mount.
struct Settings {
  // Other nodes change the tree too.
  bool shared = false;
  // How soon changes made outside the job are looked for.
  Duration recheck_interval{};
  Traits store;
};

}  // namespace cistern
