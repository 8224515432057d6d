#pragma once

#include "fs/drain/tree/backing_tree.hpp"
#include "meta/sequencer/sequencer.hpp"
#include "meta/shard/listing_source.hpp"

namespace cistern::fs {

// Finds changes made outside the job to names that the job has touched. Only the sequencer can tell
// those from what the drain has yet to do.
class ExternalChangeDetector {
 public:
  ExternalChangeDetector(Term& term, Sequencer& sequencer, const Journal& journal, const BackingTree& tree,
                         ListingSource& source);

  // Makes the name stand for what the backing store has there, whatever the job has done to it.
  Async<> revert(DentryKey place);

 private:
  // What has the name, if the drain has nothing left to do about it.
  [[nodiscard]] std::optional<Entry> settled(const DentryKey& place) const;
  [[nodiscard]] bool differs(const Entry& named, Change::Observe& observed) const;
  Async<> verify(const AncestorChain& directory, const DentryKey& place);
  [[nodiscard]] std::optional<AncestorChain> chain_of(FileId directory) const;
  Async<> verify_linked(FileId file);
  Async<ForgetNames> on_verify(const Verify& request);

  Sequencer& sequencer_;
  const Journal& journal_;
  const BackingTree& tree_;
  ListingSource& source_;
};

}  // namespace cistern::fs
