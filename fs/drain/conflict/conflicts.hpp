#pragma once

#include "fs/drain/conflict/rescue_folder.hpp"
#include "fs/drain/upload/staging.hpp"

namespace cistern {

// How a version gets into the rescue folder. It is moved if it can't be linked.
enum class Keeping { kMove, kLink, kCopy };

// Settles a name that someone else has changed too. The later writer has it, as on the bare store, and the
// other version goes to a rescue folder for good. A change of the job's that loses counts as made, and then
// replaced from outside. A call that failed may be repeated.
class Conflicts {
 public:
  Conflicts(Alerts& alerts, const Ledger& ledger, StoreTree& tree, Renamer& renamer, Staging& staging,
            std::string job_name)
      : alerts_(alerts),
        ledger_(ledger),
        tree_(tree),
        renamer_(renamer),
        staging_(staging),
        folder_(tree, std::move(job_name)) {}

  // What the job did, and when.
  struct Claim {
    // As it is on the store, with its place and stamp.
    Entry object;
    // The name that it is to have, or that it had in the mount if it is to go.
    Place place;
    FileTime time = 0;
    Seq seq = 0;
  };

  static Claim claim_of(const Step& step, const Entry& object, const Place& place) {
    return {object, place, step.entry.checked(), step.entry.seq()};
  }

  // For a rename that did not find `expected` at its destination, or the object at its source.
  Async<Renamer::Arrival> take_name(Claim claim, std::optional<Entry> expected);
  // For a rename that has met no obstacle. Reports it if its source had gone or changed, which can't be
  // undone.
  void note_rename(const Claim& claim, const Renamer::Arrival& arrival);
  // For a file that is to be rewritten in place, as `version`, but has become `theirs`. Returns whether to go
  // ahead.
  Async<bool> rewrite(Claim claim, Entry theirs, Upload version);
  // For a delete that found something else. Returns its stamp if that is to be deleted all the same.
  Async<std::optional<Stamp>> give_up_name(Claim claim);
  // For a deleted directory that has someone else's files, and whose name has been taken since.
  Async<> rescue_remains(Claim claim);

  // Tells the user what has become of something that someone else has changed too.
  void report(const Place& place, std::string_view outcome);

 private:
  struct Findings;
  // Where in the rescue folder something is to go.
  struct Refuge {
    Path directory;
    uint64_t identity = 0;
    std::string name;
  };

  Async<Findings> examine(const Claim& claim, const std::optional<Entry>& expected);
  Async<Renamer::Arrival> win(const Claim& claim, const Findings& findings);
  Async<Renamer::Arrival> lose(const Claim& claim, const Findings& findings);
  Async<Entry> adopt(const Entry& ours, const Entry& theirs);
  Async<> merge(const Place& from, const Entry& into);
  [[nodiscard]] bool is_last_word(const Claim& claim) const;
  Async<Refuge> refuge_for(const Place& shown);
  // Returns where it went.
  Async<std::string> set_aside(Place from, Place shown, Keeping keeping);
  Async<std::string> keep(Path directory, std::string name, Refuge refuge, Keeping keeping);
  [[nodiscard]] Path path_of(const Place& place) const;

  Alerts& alerts_;
  const Ledger& ledger_;
  StoreTree& tree_;
  Renamer& renamer_;
  Staging& staging_;
  RescueFolder folder_;
};

}  // namespace cistern
