#include "fs/checkpoint/checkpoint_log.hpp"

#include <algorithm>
#include <utility>

namespace cistern::fs {
namespace {

constexpr Duration kPauseAfterPart = 200ms;
constexpr size_t kPartsWithRanks = 64;

}  // namespace

void Checkpoint::absorb(const Checkpoint& other) {
  if (bytes == 0) {
    *this = other;
    return;
  }
  last = other.last;
  began = std::min(began, other.began);
  ended = other.ended;
  bytes += other.bytes;
  files += other.files;
  uploaded_bytes += other.uploaded_bytes;
  last_upload = std::max(last_upload, other.last_upload);
  published = published ? other.published : std::nullopt;
  for (const auto& [rank, own] : other.bytes_by_rank) bytes_by_rank[rank] += own;
  if (other.largest_bytes <= largest_bytes) return;
  largest_bytes = other.largest_bytes;
  largest_file = other.largest_file;
}

std::optional<Duration> Checkpoint::drain_time() const {
  if (!is_uploaded() || !last_upload) return std::nullopt;
  return std::max<Duration>(0s, *last_upload - ended);
}

bool Checkpoint::is_late() const { return interval && (!is_uploaded() || last_upload > began + *interval); }

bool CheckpointLog::note_version(const Version& version) {
  // A small file that is rewritten every second must neither join two checkpoints nor lengthen one.
  const Duration lead = version.began - candidate_.began;
  const bool came_just_before =
      lead <= kPauseAfterPart && version.began - candidate_.ended <= kPauseAfterPart / 10;
  if (lead > 10 * kPauseAfterPart || (version.bytes > 16 * candidate_.bytes && !came_just_before))
    candidate_ = {};
  candidate_.absorb({.first = version.seq,
                     .last = version.seq,
                     .began = version.began,
                     .ended = version.ended,
                     .bytes = version.bytes,
                     .files = version.is_further_file ? 1U : 0U,
                     .bytes_by_rank = {{version.origin, version.bytes}},
                     .largest_file = version.file,
                     .largest_bytes = version.bytes});
  if (candidate_.bytes < kMinBytes) return false;
  const bool begins = parts_.empty() || candidate_.began - parts_.back().ended > kPauseAfterPart;
  if (begins) parts_.emplace_back();
  parts_.back().absorb(std::exchange(candidate_, {}));
  // A file that took long to write joins all that was closed meanwhile.
  for (; parts_.size() > 1 && parts_.back().began - parts_.end()[-2].ended <= kPauseAfterPart;
       parts_.pop_back())
    parts_.end()[-2].absorb(parts_.back());
  if (parts_.size() > kPartsWithRanks) parts_[parts_.size() - 1 - kPartsWithRanks].bytes_by_rank.clear();
  if (parts_.size() > kMaxParts) {
    size_t end = 1;
    while (end < kMaxParts / 2 && parts_[end].began - parts_[end - 1].ended <= pause_) ++end;
    forgotten_ += is_minor(0, end) ? 0 : 1;
    parts_.erase(parts_.begin(), parts_.begin() + static_cast<ptrdiff_t>(end));
  }
  return begins;
}

void CheckpointLog::note_upload(Seq seq, uint64_t bytes, Instant now) {
  const auto count_for = [&](Checkpoint& part) {
    if (seq < part.first || seq > part.last) return;
    part.uploaded_bytes += bytes;
    part.last_upload = now;
  };
  count_for(candidate_);
  const auto owner = std::ranges::lower_bound(parts_, seq, {}, &Checkpoint::last);
  if (owner != parts_.end()) count_for(*owner);
}

void CheckpointLog::note_published(const std::function<bool(Seq, Seq)>& have_drained, Instant now) {
  for (Checkpoint& part : parts_) {
    if (!part.published && have_drained(part.first, part.last)) part.published = now;
  }
}

void CheckpointLog::go_by(const PeriodEstimate& estimate) {
  pause_ = std::clamp<Duration>(2s, estimate.period / 20, estimate.period / 4);
  estimate_ = estimate;
}

bool CheckpointLog::is_minor(size_t first_part, size_t end) const {
  uint64_t bytes = 0;
  for (size_t part = first_part; part < end; ++part) bytes += parts_[part].bytes;
  return bytes < (estimate_ ? estimate_->bytes / PeriodDetector::kMaxDwarfing : kMinBytes);
}

size_t CheckpointLog::start_of(size_t end) const {
  size_t start = end - 1;
  while (start > 0 && parts_[start].began - parts_[start - 1].ended <= pause_) --start;
  return start;
}

std::vector<Checkpoint> CheckpointLog::latest(size_t most) const {
  std::vector<Checkpoint> found;
  for (size_t end = parts_.size(); end > 0 && found.size() < most; end = start_of(end)) {
    if (is_minor(start_of(end), end)) continue;
    Checkpoint whole;
    for (size_t part = start_of(end); part < end; ++part) whole.absorb(parts_[part]);
    if (!found.empty()) whole.interval = found.back().began - whole.began;
    found.push_back(std::move(whole));
  }
  std::ranges::reverse(found);
  return found;
}

uint64_t CheckpointLog::count() const {
  uint64_t count = forgotten_;
  for (size_t end = parts_.size(); end > 0; end = start_of(end))
    count += is_minor(start_of(end), end) ? 0 : 1;
  return count;
}

CheckpointLog::Size CheckpointLog::expected_size() const {
  const std::vector<Checkpoint> recent = latest(3);
  if (recent.empty()) return {};
  const Checkpoint& smallest = *std::ranges::min_element(recent, {}, &Checkpoint::bytes);
  Size size{smallest.bytes, smallest.bytes_by_rank};
  // Bursts with very short pauses between them are one part here.
  if (!estimate_ || smallest.stall() <= estimate_->period / 2) return size;
  size.bytes = std::min(size.bytes, estimate_->bytes);
  const double share = static_cast<double>(size.bytes) / static_cast<double>(smallest.bytes);
  for (auto& [rank, bytes] : size.bytes_by_rank)
    bytes = static_cast<uint64_t>(share * static_cast<double>(bytes));
  return size;
}

}  // namespace cistern::fs
