#pragma once

#include "fs/drain/plan/drain.pb.h"
#include "fs/drain/plan/plan.hpp"
#include "meta/journal/replication.hpp"

namespace cistern::fs {

// The burst that is being published, and how far that has got, in the journal. Whoever takes over repeats
// only steps that can tell whether they are done, which a step can't once a later one has touched its names.
class PublishLog {
 public:
  using StepIntent = Position::StepIntent;

  PublishLog(Journal& journal, Replication& replication) : journal_(journal), replication_(replication) {}

  // For a new sequencer. Returns the burst that was under way.
  std::optional<Plan> load();

  Result<> begin(const Plan& burst);
  // Must come before that. It stores most of a long burst, a part at a time, and commits to nothing.
  Async<> store_early_steps(const Plan& burst);
  // With those that are not committed.
  [[nodiscard]] size_t steps_done() const { return position_.done(); }

  // Before the first call of a step that changes the store: makes the position durable, if need be.
  Async<> secure_for(const Step& step, const DentryKey& place);
  Async<> secure();
  // Something that a repeated step needs has been written to the journal.
  void note_unsecured() { secured_puts_.reset(); }

  // Intents last until their step is done.
  [[nodiscard]] std::optional<StepIntent> recall(uint64_t key) const;
  Async<> remember(uint64_t key, StepIntent intent);
  void forget(uint64_t key) { position_.mutable_intents()->erase(key); }

  // The rows that say what the step under way has done.
  Batch& outcome() { return outcome_; }
  // Adds to them that it has taken this away.
  void note_absent(std::optional<Entry> published);
  // Only in memory: a store that loses power may undo a step until it has been synced.
  void finish_steps(size_t count = 1);
  // Writes the outcomes of the finished steps with the new position, all or nothing.
  Result<> commit() { return write_position({}); }

  // For steps whose work has vanished before it showed.
  Async<> go_back_to(size_t step);

  // Lasts until the `erasure`.
  Async<> begin_giving_up();
  [[nodiscard]] bool is_giving_up() const { return position_.giving_up(); }

  // Rows whose writing ends the burst.
  Batch erasure();

 private:
  Result<> write_position(Batch batch);

  Journal& journal_;
  Replication& replication_;
  Position position_;
  Batch outcome_;
  Batch uncommitted_;
  size_t steps_ = 0;
  // The places of the steps since the position was last secured, if all of them put a file there.
  std::optional<std::set<DentryKey>> secured_puts_;
};

}  // namespace cistern::fs
