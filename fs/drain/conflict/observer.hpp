#pragma once

#include "fs/drain/tree/store_tree.hpp"
#include "meta/sequencer/sequencer.hpp"
#include "meta/shard/listing_source.hpp"

namespace cistern {

// Finds changes made outside the job to names that the job has touched. Only the sequencer can tell
// those from what the drain has yet to do.
class Observer {
 public:
  Observer(Term& term, Sequencer& sequencer, const Ledger& ledger, const StoreTree& tree,
           ListingSource& source);

  // Makes the name stand for what the backing store has there, whatever the job has done to it.
  Async<> revert(Place place);

 private:
  // What has the name, if the drain has nothing left to do about it.
  [[nodiscard]] std::optional<Entry> settled(const Place& place) const;
  [[nodiscard]] bool differs(const Entry& named, Change::Observe& observed) const;
  Async<> verify(const Chain& directory, const Place& place);
  [[nodiscard]] std::optional<Chain> chain_of(FileId directory) const;
  Async<> verify_linked(FileId file);
  Async<> on_verify(const Verify& request);

  Sequencer& sequencer_;
  const Ledger& ledger_;
  const StoreTree& tree_;
  ListingSource& source_;
};

}  // namespace cistern
