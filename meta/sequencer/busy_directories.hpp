#pragma once

#include <map>

#include "meta/model/entry.hpp"
#include "meta/sequencer/term.hpp"

namespace cistern::meta {

// The directories in which the job is changing names just now. For such a *spell*, the home sends lookups on
// to the sequencer, and so need not hear of each change before it is answered. It gets them in batches, and
// when it asks. A new epoch ends all spells, and their homes then read the journal again.
class BusyDirectories {
 public:
  explicit BusyDirectories(Term& term);

  [[nodiscard]] bool contains(FileId directory) const { return spells_.contains(directory); }
  // Returns true once no node can give an answer that `entry` outdates; false if its home must be told now.
  Task<bool> defer(const Entry& entry);
  // Every file that is made in a directory changes that directory's entry, and each path leads through it.
  // Returns whether, for the rest of this spell, a change to more than its times and size won't be deferred.
  bool pin(const Entry& subdirectory);
  // Returns once the homes have all that was deferred so far, or the epoch has ended.
  Task<> catch_up();

 private:
  struct Spell {
    // For those who wait for the home, and for the task that tells it.
    AsyncCondVar progressed;
    AsyncCondVar wanted;
    Instant changed;
    std::map<std::string, Entry> queued;
    // By name: what a walk through a pinned subdirectory relies on.
    std::map<std::string, uint64_t> pinned;
    // How many changes there have been, how many the home has, and how many someone waits for.
    uint64_t deferred = 0;
    uint64_t delivered = 0;
    uint64_t awaited = 0;
    // The last change has freed no name.
    bool is_filling = false;
    bool has_begun = false;
    bool is_ending = false;
    bool has_ended = false;
  };
  using SpellPtr = std::shared_ptr<Spell>;

  static void end(Spell& spell);
  Task<> follow(SpellPtr spell, BusyUpdate update);
  Task<bool> tell_home(const Spell& spell, const BusyUpdate& update);
  static Task<> await_delivery(SpellPtr spell);
  Async<> on_catch_up(const CatchUp& request);

  Term& term_;
  Cluster& cluster_;
  std::map<FileId, SpellPtr> spells_;
  uint64_t last_spell_ = 0;
};

}  // namespace cistern::meta
