#pragma once

#include "fs/backing/copy.hpp"
#include "fs/drain/tree/burst_log.hpp"
#include "fs/drain/tree/store_tree.hpp"

namespace cistern {

// Gives objects on the backing store new names and further ones, by copying where the store refuses. It
// replaces only what the job saw there; anything else fails with EEXIST, untouched. A call that failed may be
// repeated.
class Renamer {
 public:
  // What an object is under its new name, which differs if it had to be copied. Empty if it has gone.
  using Arrival = std::optional<Stamp>;

  Renamer(Ledger& ledger, BurstLog& log, StoreTree& tree) : ledger_(ledger), log_(log), tree_(tree) {}

  // `object` has a place and a stamp. Where the store refuses, a file is copied, and a directory gives EXDEV.
  Async<Arrival> rename(Entry object, Place to, std::optional<Entry> occupant, Stamp* as_found = nullptr);
  // The same for a file that this job has uploaded, whose random name needs no check.
  Async<Arrival> name_upload(Entry upload, Place to, std::optional<Entry> occupant);
  Async<Arrival> move_by_copy(Entry object, Place to, std::optional<Entry> occupant);
  Async<Arrival> link(Entry file, Place to);

 private:
  Async<Arrival> transfer(const Entry& object, const Place& to, StoreTree::WorkInTwo work,
                          Stamp* as_found = nullptr);
  Async<Copies> copy(const Entry& object, const Place& to, const std::optional<Entry>& occupant);

  Ledger& ledger_;
  BurstLog& log_;
  StoreTree& tree_;
};

}  // namespace cistern
