#pragma once

#include "fs/backing/link_targets.hpp"
#include "fs/backing/traits.hpp"
#include "transport/base/tuning.hpp"

namespace cistern::fs {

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
  // The mount is in a user namespace that knows no ids but the user's own. The kernel would refuse all
  // changes to a file with any other, so every file is shown as the user's.
  bool hides_owners = false;
  // Local reads are timed.
  bool records = true;
  LinkTargets links;
  Tuning tuning;

  // How long the kernel may keep attributes: short enough to see that a file is polled.
  [[nodiscard]] Duration attribute_life() const { return recheck_interval / 3; }
};

}  // namespace cistern::fs
