#pragma once

#include "fs/backing/copy.hpp"
#include "fs/drain/tree/backing_tree.hpp"
#include "fs/drain/tree/publish_log.hpp"

namespace cistern::fs {

// Gives objects on the backing store new names and further ones, by copying where the store refuses. It
// replaces only what the job saw there; anything else fails with EEXIST, untouched. A call that failed may be
// repeated.
class Renamer {
 public:
  // What an object is under its new name, which differs if it had to be copied. Empty if it has gone.
  using Arrival = std::optional<Fingerprint>;

  Renamer(Journal& journal, PublishLog& log, BackingTree& tree) : journal_(journal), log_(log), tree_(tree) {}

  // `object` has a place and a fingerprint. Where the store refuses, a file is copied, and a directory gives
  // EXDEV.
  Async<Arrival> rename(Entry object, DentryKey to, std::optional<Entry> occupant,
                        Fingerprint* as_found = nullptr);
  // The same for a file that this job has uploaded, whose random name needs no check.
  Async<Arrival> name_upload(Entry upload, DentryKey to, std::optional<Entry> occupant);
  Async<Arrival> move_by_copy(Entry object, DentryKey to, std::optional<Entry> occupant);
  Async<Arrival> link(Entry file, DentryKey to);

 private:
  Async<Arrival> transfer(const Entry& object, const DentryKey& to, BackingTree::WorkInTwo work,
                          Fingerprint* as_found = nullptr);
  Async<Copies> copy(const Entry& object, const DentryKey& to, const std::optional<Entry>& occupant);

  Journal& journal_;
  PublishLog& log_;
  BackingTree& tree_;
};

}  // namespace cistern::fs
