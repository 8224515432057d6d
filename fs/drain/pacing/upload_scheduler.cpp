#include "fs/drain/pacing/upload_scheduler.hpp"

namespace cistern::fs {
namespace {

constexpr size_t kMaxStreamsOfAFile = 4;
constexpr size_t kFewestStreamsAtFirst = 4;
// A grant that is held to a rate has the bytes of this long, or one write.
constexpr Duration kPacedGrant = 20ms;
// The rate changes while a grant waits for its bytes.
constexpr Duration kLongestNap = 50ms;

}  // namespace

UploadScheduler::UploadScheduler(Term& term, const DrainSettings& settings)
    : term_(term), cluster_(term.cluster()), settings_(settings), changed_(term.loop()) {
  term.serve_without_lease(this, &UploadScheduler::on_ask);
  term.on_epoch([this](const Epoch&) {
    for (const auto& [upload, account] : accounts_) {
      if (!term_.is_active() || !cluster_.is_member(account->worker)) cancel(upload);
    }
  });
}

void UploadScheduler::change_backlog(Rank rank, int64_t bytes) {
  shares_[rank].backlog += bytes;
  backlog_ += bytes;
}

void UploadScheduler::set_ungranted(Account& account, uint64_t bytes) {
  change_backlog(account.worker, static_cast<int64_t>(bytes - std::exchange(account.ungranted, bytes)));
}

size_t UploadScheduler::streams() const {
  return settings_.streams.value_or(tuner_ ? tuner_->streams() : kFewestStreamsAtFirst);
}

void UploadScheduler::allot(Allotment allotment) {
  if (std::exchange(allotment_, allotment) != allotment) changed_.notify_all();
}

uint64_t UploadScheduler::bytes_left() const {
  uint64_t bytes = backlog_;
  for (const auto& [upload, account] : accounts_)
    bytes +=
        account->bytes - account->written - std::min(account->ungranted, account->bytes - account->written);
  return bytes;
}

void UploadScheduler::set_deadline(std::optional<Instant> deadline) {
  if (std::exchange(deadline_, deadline) != deadline) changed_.notify_all();
}

std::optional<double> UploadScheduler::allowed_rate() const {
  const Duration left = deadline_.value_or(Instant()) - Clock::now();
  if (left <= 0s || allotment_.is_contended) return settings_.limit;
  const double enough = std::max(1.0, static_cast<double>(backlog_) / in_seconds(left));
  return std::min(enough, settings_.limit.value_or(enough));
}

uint64_t UploadScheduler::written_bytes() const {
  uint64_t bytes = 0;
  for (const auto& [upload, account] : accounts_) bytes += account->written;
  return bytes;
}

Async<UploadGrant> UploadScheduler::begin(uint64_t upload, Rank worker, uint64_t bytes, bool urgent) {
  if (!tuner_) tuner_.emplace(std::max<size_t>(kFewestStreamsAtFirst, cluster_.epoch().members_size()));
  if (accounts_.empty() && !urgent) tuner_->note_new_backlog();
  const auto account = accounts_[upload] =
      std::make_shared<Account>(AsyncCondVar(cluster_.loop()), worker, bytes, urgent);
  pace_.note_start(Clock::now());
  co_return co_await queue_for_grant(account);
}

Async<UploadGrant> UploadScheduler::queue_for_grant(AccountPtr account) {
  set_ungranted(*account, account->bytes - account->written);
  // One that has begun goes before those that have not, so that few files are open at once.
  std::list<AccountPtr>& line = shares_[account->worker].waiting;
  const auto goes_later = [&](const AccountPtr& other) {
    return std::pair(other->urgent, other->grants > 0) < std::pair(account->urgent, account->grants > 0);
  };
  line.insert(std::ranges::find_if(line, goes_later), account);
  ++waiting_;
  reconsider();
  co_return co_await await_grant(account);
}

Async<UploadGrant> UploadScheduler::await_grant(AccountPtr account) {
  while (account->grant.streams() == 0 && !account->cancelled) co_await account->changed.wait();
  if (account->cancelled) co_return fail(EAGAIN, "its upload was called off");
  co_return account->grant;
}

void UploadScheduler::end_grant(Account& account, uint64_t written, bool is_last) {
  const uint64_t bytes = std::clamp(written, account.written, account.bytes) - account.written;
  const Instant now = Clock::now();
  account.written += bytes;
  uploaded_bytes_ += bytes;
  pace_.note_bytes(bytes, now);
  const uint32_t own = std::exchange(account.grant, {}).streams();
  if (own > 0 && tuner_ && !settings_.streams && account.trial == tuner_->trial() && (bytes > 0 || is_last)) {
    tuner_->note(static_cast<double>(bytes) + (is_last ? UploadThroughput::kCostOfFile : 0),
                 own * (now - account.granted), busy_streams_);
  }
  busy_streams_ -= own;
  shares_[account.worker].streams -= own;
}

void UploadScheduler::cancel(uint64_t upload) {
  const auto found = accounts_.find(upload);
  if (found == accounts_.end()) return;
  const AccountPtr& account = found->second;
  account->cancelled = true;
  waiting_ -= shares_[account->worker].waiting.remove(account);
  set_ungranted(*account, 0);
  account->changed.notify_all();
}

void UploadScheduler::end(uint64_t upload, bool succeeded) {
  cancel(upload);
  const AccountPtr account = accounts_.extract(upload).mapped();
  end_grant(*account, succeeded ? account->bytes : 0, succeeded);
  pace_.note_end(succeeded, Clock::now());
  reconsider();
}

Async<UploadGrant> UploadScheduler::on_ask(const RenewGrant& request) {
  const auto found = accounts_.find(request.upload());
  if (found == accounts_.end() || found->second->cancelled)
    co_return fail(EAGAIN, "its upload was called off");
  const AccountPtr account = found->second;
  const bool repeats = request.grants() != account->grants || account->grant.streams() == 0;
  if (repeats) co_return co_await await_grant(account);
  end_grant(*account, request.written(), false);
  co_return co_await queue_for_grant(account);
}

UploadScheduler::Share* UploadScheduler::neediest() {
  Share* best = nullptr;
  const auto need = [](const Share& share) {
    return std::pair(share.waiting.front()->urgent, share.backlog / (share.streams + 1));
  };
  for (auto& [rank, share] : shares_) {
    if (share.waiting.empty() || (share.streams >= kMaxStreamsOfANode && !share.waiting.front()->urgent))
      continue;
    if (best == nullptr || need(share) > need(*best)) best = &share;
  }
  return best;
}

std::optional<Duration> UploadScheduler::grant_waiting() {
  while (Share* const share = waiting_ > 0 ? neediest() : nullptr) {
    Account& account = *share->waiting.front();
    // The publisher waits for an urgent one, and a store that hangs on one file must not hold that up.
    const size_t usable = std::min(streams(), allotment_.streams);
    if (busy_streams_ >= usable && !account.urgent) break;
    uint64_t bytes = account.ungranted;
    if (const auto rate = account.urgent ? settings_.limit : allowed_rate()) {
      const auto writes = static_cast<uint64_t>(*rate * in_seconds(kPacedGrant)) / kBulkSize;
      bytes = std::min(bytes, std::max<uint64_t>(1, writes) * kBulkSize);
      if (const Duration wait = bucket_.take(bytes, *rate, Clock::now()); wait > 0s) return wait;
    }
    const auto spare = [](size_t most, size_t busy, size_t takers) {
      return (most - std::min(most, busy)) / takers;
    };
    const size_t own = std::max<size_t>(
        1, std::min<size_t>({kMaxStreamsOfAFile, bytes / kBulkSize, spare(usable, busy_streams_, waiting_),
                             spare(kMaxStreamsOfANode, share->streams, share->waiting.size())}));
    account.grant.set_streams(own);
    account.grant.set_bytes(bytes);
    account.granted = Clock::now();
    account.trial = tuner_ ? tuner_->trial() : 0;
    ++account.grants;
    // Without a rate a grant is ended by time, and most of a large file is still left then.
    if (allowed_rate() || bytes <= own * kBulkSize) set_ungranted(account, account.ungranted - bytes);
    busy_streams_ += own;
    share->streams += own;
    account.changed.notify_all();
    share->waiting.pop_front();
    --waiting_;
  }
  if (waiting_ == 0) bucket_.rest();
  return std::nullopt;
}

// Not on the spot, so that the uploads of one plan all ask before the first takes every stream.
void UploadScheduler::reconsider() {
  changed_.notify_all();
  if (waiting_ > 0 && !std::exchange(is_granting_, true)) term_.spawn([this] { return keep_granting(); });
}

Task<> UploadScheduler::keep_granting() {
  for (auto wait = grant_waiting(); waiting_ > 0; wait = grant_waiting())
    co_await changed_.wait(wait ? std::min(*wait, kLongestNap) : kNoDeadline);
  is_granting_ = false;
}

}  // namespace cistern::fs
