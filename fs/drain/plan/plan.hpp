#pragma once

#include <functional>

#include "fs/layer.hpp"
#include "meta/journal/journal.hpp"
#include "meta/model/layout.hpp"
#include "transport/base/time.hpp"

namespace cistern::fs {

// One thing to do on the backing store. Objects are found by id, wherever earlier steps have left them.
struct Step {
  // The numbers are stored.
  enum class Kind : uint32_t {
    kMake,  // a file is only noted, and appears with its first version
    kMakeHidden,
    kLink,
    kPut,    // a whole version, uploaded beforehand, takes the name by one rename
    kPatch,  // in place
    kMove,
    kHide,
    kRemove,
    kSetAttributes,
  };
  Kind kind;
  Entry entry;
  Layout layout;
  // The object that the step replaces at its destination.
  std::optional<FileId> replaced;
  bool background = false;
  // For a link: a name that the file has already.
  FileId source{};
  // A patch goes to the end of the file, wherever that is on the store. So does a new log, if someone else
  // has
  // begun one under its name.
  bool appends = false;
};

inline bool only_notes(const Step& step) { return step.kind == Step::Kind::kMake && is_file(step.entry); }

// What is published of a file that has been made, and has no version yet.
inline Entry as_noted(Entry file) {
  file.set_removed(true);
  file.set_content_seq(0);
  return file;
}

struct Plan {
  std::vector<Step> steps;
  // The records that are done with afterwards. The others are unconfirmed, and move to a later burst.
  std::vector<Seq> consumed;
  std::map<FileId, FileTime> directory_times;

  [[nodiscard]] uint64_t bytes() const {
    uint64_t sum = 0;
    for (const Step& step : steps) sum += step.layout.stored_bytes();
    return sum;
  }
};

// Turns the records up to `cut` into steps, after each of which the store shows a prefix of what the job did.
// It leaves out versions that nothing depends on. If the drain has fallen behind, it leaves out all that is
// already deleted, and then holds older deletes back. `is_published` says whether a file has a version there.
// With `as_if_behind` it does that anyway.
Plan plan_burst(const Records& pending, Seq cut, const std::function<bool(FileId)>& is_published,
                bool as_if_behind = false);

}  // namespace cistern::fs
