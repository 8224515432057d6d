#pragma once

#include <set>

#include "fs/layer.hpp"
#include "meta/journal/journal.hpp"

namespace cistern::fs {

// What it means for the drain that some records' bytes are gone.
struct LossReport {
  // Files that can't be had as the job closed them, each with the first record of that.
  std::map<FileId, Seq> files;
  // Others were deleted or rewritten by the daemon that wrote them, and must be left out.
  bool has_outdated = false;
  // The last point before them that is in the middle of no checkpoint.
  Seq safe_cut = UINT64_MAX;
  // All that is left after that was never synced, and was made by programs that a power cut has ended. As on
  // a local disk it may be dropped, and no cache that is away could save it.
  bool is_unsynced_tail = false;
};

// `staged` has each file's last version that has been uploaded. `synced` is as in the journal. With
// `counts_open`, a file is lost before it is closed, since another of its writers may yet close it.
LossReport assess_losses(const Records& records, const std::vector<Seq>& lost, const Epoch& epoch,
                         const std::map<FileId, Seq>& staged, std::optional<Seq> synced,
                         bool counts_open = false);

// The last point before that record that is in the middle of no checkpoint.
Seq cut_before_checkpoint(const Records& records, Seq seq);

// Whether a daemon that has been replaced made that rank's record `seq`.
bool is_from_earlier_daemon(const Epoch& epoch, uint32_t rank, Seq seq);

}  // namespace cistern::fs
