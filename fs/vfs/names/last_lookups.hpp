#pragma once

#include <array>

#include "fs/layer.hpp"
#include "meta/model/entry.hpp"

namespace cistern::fs {

// `rename` looks up its source and then its target. If another node makes the same rename in between, the
// kernel finds one object under both names, and reports success without asking. ESTALE makes it start over.
class LastLookups {
 public:
  // Returns whether that may be happening. `found` is null for an absent name.
  bool note(uint32_t thread, const Entry* found) {
    Lookup& last = by_thread_.at(thread % by_thread_.size());
    const bool has_moved = found != nullptr && thread != 0 && last.thread == thread &&
                           last.id == id_of(*found) && !found->linked() && last.place != dentry_of(*found);
    last = found == nullptr ? Lookup() : Lookup{thread, id_of(*found), dentry_of(*found)};
    return has_moved;
  }

 private:
  struct Lookup {
    uint32_t thread = 0;
    FileId id{};
    DentryKey place;
  };

  std::array<Lookup, 251> by_thread_;
};

}  // namespace cistern::fs
