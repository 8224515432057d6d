#pragma once

#include <set>

#include "meta/journal/ledger.hpp"

namespace cistern {

// What it means for the drain that some records' bytes are gone.
struct Losses {
  // Files that can't be had as the job closed them, each with the first record of that.
  std::map<FileId, Seq> files;
  // Others were deleted or rewritten by the daemon that wrote them, and must be left out.
  bool has_outdated = false;
  // The last point before them that is in the middle of no checkpoint.
  Seq safe_cut = UINT64_MAX;
};

// `staged` has each file's last version that has been uploaded.
Losses assess_losses(const Records& pending, const std::vector<Seq>& lost, const Epoch& epoch,
                     const std::map<FileId, Seq>& staged);

// Whether a daemon that has been replaced made that rank's record `seq`.
bool is_from_earlier_daemon(const Epoch& epoch, uint32_t rank, Seq seq);

}  // namespace cistern
