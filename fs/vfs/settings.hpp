#pragma once

#include "fs/backing/traits.hpp"

namespace cistern {

// What `fsync` waits for.
enum class Durability { kLocal, kPeer, kBacking };

// What is fixed for the life of a mount.
struct Settings {
  // Other nodes change the tree too.
  bool shared = false;
  // How soon changes made outside the job are looked for.
  Duration recheck_interval{};
  Traits store;
  Durability fsync = Durability::kLocal;
};

}  // namespace cistern
