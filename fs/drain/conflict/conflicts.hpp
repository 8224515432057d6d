#pragma once

#include "fs/drain/conflict/rescue_folder.hpp"
#include "fs/drain/upload/staging.hpp"

namespace cistern::fs {

// How a version gets into the rescue folder. It is moved if it can't be linked.
enum class Keeping { kMove, kLink, kCopy };

// Settles a name that someone else has changed too. The later writer has it, as on the bare store, and the
// other version goes to a rescue folder for good. A change of the job's that loses counts as made, and then
// replaced from outside. A call that failed may be repeated.
class Conflicts {
 public:
  Conflicts(Alerts& alerts, const Journal& journal, BackingTree& tree, Renamer& renamer, Staging& staging,
            UploadDispatcher& dispatcher, std::string job_name)
      : alerts_(alerts),
        journal_(journal),
        tree_(tree),
        renamer_(renamer),
        staging_(staging),
        dispatcher_(dispatcher),
        folder_(tree, std::move(job_name)) {}

  // What the job did, and when.
  struct JobChange {
    // As it is on the store, with its place and fingerprint.
    Entry object;
    // The name that it is to have, or that it had in the mount if it is to go.
    DentryKey place;
    FileTime time = 0;
    Seq seq = 0;
  };

  static JobChange change_of(const Step& step, const Entry& object, const DentryKey& place) {
    return {object, place, step.entry.checked(), step.entry.seq()};
  }

  // For a rename that did not find `expected` at its destination, or the object at its source.
  Async<Renamer::Arrival> take_name(JobChange change, std::optional<Entry> expected);
  // For a rename that has met no obstacle. Reports it if its source had gone or changed, which can't be
  // undone.
  void note_rename(const JobChange& change, const Renamer::Arrival& arrival);
  // For a file that is to be rewritten in place, as `version`, but has become `theirs`. Returns whether to go
  // ahead.
  Async<bool> rewrite(JobChange change, Entry theirs, Upload version);
  // For a delete that found something else. Returns its fingerprint if that is to be deleted all the same.
  Async<std::optional<Fingerprint>> give_up_name(JobChange change);
  // For a deleted directory that has someone else's files, and whose name has been taken since.
  Async<> rescue_remains(JobChange change);

  // Tells the user what has become of something that someone else has changed too.
  void report(const DentryKey& place, std::string_view outcome);

 private:
  struct Findings;
  // Where in the rescue folder something is to go.
  struct Refuge {
    Path directory;
    uint64_t identity = 0;
    std::string name;
  };

  Async<Findings> examine(const JobChange& change, const std::optional<Entry>& expected);
  Async<Renamer::Arrival> win(const JobChange& change, const Findings& findings);
  Async<Renamer::Arrival> lose(const JobChange& change, const Findings& findings);
  Async<Entry> adopt(const Entry& ours, const Entry& theirs);
  Async<> merge(const DentryKey& from, const Entry& into);
  [[nodiscard]] bool is_last_word(const JobChange& change) const;
  Async<Refuge> refuge_for(const DentryKey& shown);
  // Returns where it went.
  Async<std::string> set_aside(DentryKey from, DentryKey shown, Keeping keeping);
  Async<std::string> keep(Path directory, std::string name, Refuge refuge, Keeping keeping);
  [[nodiscard]] Path path_of(const DentryKey& place) const;

  Alerts& alerts_;
  const Journal& journal_;
  BackingTree& tree_;
  Renamer& renamer_;
  Staging& staging_;
  UploadDispatcher& dispatcher_;
  RescueFolder folder_;
};

}  // namespace cistern::fs
