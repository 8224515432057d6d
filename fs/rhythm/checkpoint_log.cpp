#include "fs/rhythm/checkpoint_log.hpp"

#include <algorithm>
#include <utility>

namespace cistern {
namespace {

void absorb(Checkpoint& checkpoint, const Checkpoint& later) {
  if (checkpoint.bytes == 0) checkpoint.first = later.first;
  checkpoint.began = checkpoint.bytes == 0 ? later.began : std::min(checkpoint.began, later.began);
  checkpoint.last = later.last;
  checkpoint.ended = later.ended;
  checkpoint.bytes += later.bytes;
  checkpoint.files += later.files;
  checkpoint.uploaded_bytes += later.uploaded_bytes;
  checkpoint.last_upload = std::max(checkpoint.last_upload, later.last_upload);
  checkpoint.published.reset();
  for (const auto& [rank, bytes] : later.bytes_by_rank) checkpoint.bytes_by_rank[rank] += bytes;
  if (later.largest_bytes <= checkpoint.largest_bytes) return;
  checkpoint.largest_bytes = later.largest_bytes;
  checkpoint.largest_file = later.largest_file;
}

}  // namespace

std::optional<Duration> Checkpoint::drain_time() const {
  if (!is_uploaded() || !last_upload) return std::nullopt;
  return std::max<Duration>(0s, *last_upload - ended);
}

bool Checkpoint::is_late() const {
  const auto arrival = uploaded_bytes >= bytes ? last_upload : published;
  return interval &&
         (!arrival || (*arrival > began + *interval && last_upload.value_or(*arrival) > began + *interval));
}

void CheckpointLog::note_version(const Version& version, Duration pause) {
  const Checkpoint alone{.first = version.seq,
                         .last = version.seq,
                         .began = version.began,
                         .ended = version.ended,
                         .bytes = version.bytes,
                         .files = version.is_further_file ? 1U : 0U,
                         .bytes_by_rank = {{version.origin, version.bytes}},
                         .largest_file = version.file,
                         .largest_bytes = version.bytes};
  // A small file that is rewritten every second must neither join two checkpoints nor lengthen one.
  const bool is_dwarfed =
      version.bytes > 16 * candidate_.bytes && version.began - candidate_.ended > pause / 20;
  if (version.began - candidate_.began > pause || is_dwarfed) candidate_ = {};
  absorb(candidate_, alone);
  if (candidate_.bytes < kLeastBytes) return;

  if (checkpoints_.empty() || candidate_.began - checkpoints_.back().ended > pause) {
    uint64_t number = 1;
    if (!checkpoints_.empty()) {
      Checkpoint& previous = checkpoints_.back();
      previous.interval = candidate_.began - previous.began;
      previous.bytes_by_rank.clear();
      number += previous.number;
    }
    if (checkpoints_.size() == kMostKept) checkpoints_.pop_front();
    checkpoints_.push_back({.number = number});
  }
  absorb(checkpoints_.back(), std::exchange(candidate_, {}));
}

void CheckpointLog::note_upload(Seq seq, uint64_t bytes, Instant now) {
  const auto count_for = [&](Checkpoint& checkpoint) {
    if (seq < checkpoint.first || seq > checkpoint.last) return;
    checkpoint.uploaded_bytes += bytes;
    checkpoint.last_upload = now;
  };
  count_for(candidate_);
  const auto owner = std::ranges::lower_bound(checkpoints_, seq, {}, &Checkpoint::last);
  if (owner != checkpoints_.end()) count_for(*owner);
}

}  // namespace cistern
