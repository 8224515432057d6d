#pragma once

#include "fs/backing/link_targets.hpp"
#include "fs/drain/conflicts.hpp"
#include "fs/drain/graveyard.hpp"

namespace cistern {

// Carries out steps on the backing store, one at a time, and notes in the ledger where each object has
// landed. It replaces or removes only what the job saw there. Anything else is for Conflicts to settle; or,
// where the drain `holds`, fails with EEXIST, untouched. What someone else has deleted holds nothing up. A
// step that failed may be repeated.
class Publisher {
 public:
  Publisher(Cluster& cluster, Ledger& ledger, BurstLog& log, StoreTree& tree, Staging& staging,
            Graveyard& graveyard, Conflicts& conflicts, OnConflict on_conflict, LinkTargets links);

  // Finds, without changing anything, the conflicts that would hold `steps` up. With `repeats`, the first may
  // be half done.
  Async<> check(std::span<const Step> steps, bool repeats);

  // Before the first of a burst's remaining steps.
  void begin();
  // The next step of the logged burst.
  Async<> perform_next(std::span<const Step> steps);
  // For a burst that is given up: removes what it was building out of sight.
  Async<> undo_half_built(std::span<const Step> steps);

  [[nodiscard]] bool has_landed(FileId file) const;
  // Whether the file is there, in a directory that would let this user write it but not replace it.
  [[nodiscard]] bool must_write_in_place(const Entry& file) const;

 private:
  // Whether the record comes from before this daemon started, and so may be days old.
  [[nodiscard]] bool is_inherited(const Entry& entry) const;
  // Whether a conflict holds the step up. An old journal must never overwrite newer work.
  [[nodiscard]] bool holds(const Step& step) const {
    return on_conflict_ == OnConflict::kHold || is_inherited(step.entry);
  }
  template <class T>
  [[nodiscard]] bool is_contested(const Step& step, const Result<T>& outcome) const {
    return (failed_with(outcome, EEXIST) || failed_with(outcome, ENOTEMPTY)) && !holds(step);
  }
  static Conflicts::Claim claim_of(const Step& step, const Entry& object, const Place& place) {
    return {object, place, step.entry.checked(), step.entry.seq()};
  }
  [[nodiscard]] bool may_contest(const Step& step, const Entry& landed, const Entry& found) const;
  [[nodiscard]] bool may_stay_uncommitted(const Step& step) const;
  // Syncs the store, and only then tells the ledger of the steps that are done.
  Async<> commit();
  Async<> perform(const Step& step);
  Async<> perform_on(const Step& step, FileId id);
  Async<> dispatch(const Step& step, Entry& landed);
  void mark_absent(std::optional<Entry> landed);

  // publish_names.cpp
  Async<> make(const Step& step, Entry& landed);
  Async<> make_in_place(const Step& step, Entry& landed);
  Async<> link(const Step& step, Entry& landed);
  Async<> move(const Step& step, Entry& landed);
  Async<> take_out_of(const Entry& directory, FileId destination);
  Async<> hide(const Step& step, Entry& landed);
  Async<> unhide(FileId directory);
  Async<> remove(const Step& step, Entry& landed);
  Async<> remove_as_left(const Entry& landed);
  Async<> spare(const Step& step, const Entry& directory);
  Async<> vacate(FileId directory);
  Task<std::optional<size_t>> start_of_futile_build(std::span<const Step> steps);

  // publish_content.cpp
  Async<> finish_upload(const Step& step, const Entry& before, const Entry& landed, Entry& staged);
  Async<> put(const Step& step, Entry& landed);
  Async<> join_log(const Step& step, const Entry& staged, Entry& landed);
  Async<Stamp> begin_patch(const Step& step, const Entry& landed, const Entry& found);
  Task<> note_failed_patch(const Entry& landed);
  Async<> patch(const Step& step, Entry& landed);
  Async<> set_attributes(const Entry& wanted, Entry& landed);

  Cluster& cluster_;
  Ledger& ledger_;
  BurstLog& log_;
  StoreTree& tree_;
  Staging& staging_;
  Graveyard& graveyard_;
  Conflicts& conflicts_;
  OnConflict on_conflict_;
  LinkTargets links_;
  // The rows that say what the step under way has done. They are written with the position.
  Batch outcome_;
  // The objects of the steps that are done and not committed.
  std::set<FileId> uncommitted_;
  bool is_commit_due_ = false;
};

}  // namespace cistern
