#pragma once

#include "meta/journal/replication.hpp"
#include "meta/sequencer/term.hpp"

namespace cistern::meta {

// Answers other nodes' questions from the sequencer's database.
class JournalQueries {
 public:
  JournalQueries(Term& term, const Journal& journal, Replication& replication);

 private:
  Async<History> on_read_changes(const ReadChanges& request);
  Async<Entry> on_describe(const Describe& request);
  Async<Located> on_locate(const Locate& request);

  Cluster& cluster_;
  const Journal& journal_;
  Replication& replication_;
};

}  // namespace cistern::meta
