#include "fs/overflow/overflow.hpp"

namespace cistern::fs {
namespace {

using Destination = OverflowChoice::Destination;

constexpr Duration kRefusalLasts = 2s;
// So that a store which turns out to be faster has not been passed over for long.
constexpr uint64_t kMaxHandedAtOnce = uint64_t{1} << 30U;

}  // namespace

uint32_t Overflow::copies_needed() const {
  const uint32_t asked = cluster_.epoch().config().copies();
  const auto others = static_cast<uint32_t>(std::max(2, cluster_.epoch().members_size()) - 1);
  return needs_all_copies_ ? std::max(asked, 2U) : std::min(asked, others);
}

bool Overflow::prefers_peers() const {
  return std::cmp_greater(cluster_.epoch().members_size(), copies_needed()) &&
         Clock::now() >= refused_until_ && choice_.choose(Clock::now()) == Destination::kPeers;
}

bool Overflow::has_willing_peers() const {
  return Clock::now() >= refused_until_ && choice_.speed(Destination::kPeers, Clock::now()).value_or(0) > 0;
}

Task<bool> Overflow::hand_to_peers() {
  const uint64_t before = peer_bytes_;
  const auto turn = co_await turn_.acquire();
  // Another writer has just tried.
  if (peer_bytes_ > before || Clock::now() < refused_until_) co_return peer_bytes_ > before;
  HandOver request;
  request.set_origin(raw(cluster_.self()));
  request.set_copies(copies_needed());
  for (const CommitId commit_id : buffer_.journaled_commit_ids(kMaxHandedAtOnce))
    request.add_commit_ids(raw(commit_id));
  const Instant began = Clock::now();
  const uint64_t block_reports = buffer_.block_reports();
  const auto handed = co_await cluster_.call<HandOver>(Rank{cluster_.epoch().sequencer()}, request,
                                                       2 * cluster_.failover_timeout());
  uint64_t bytes = 0;
  // Else a new sequencer has heard meanwhile that they are here.
  if (handed && buffer_.block_reports() == block_reports) {
    for (const uint64_t commit_id : handed->commit_ids()) bytes += buffer_.retire(CommitId{commit_id});
  }
  peer_bytes_ += bytes;
  choice_.note(Destination::kPeers, bytes, Clock::now() - began, Clock::now());
  if (bytes == 0) refused_until_ = Clock::now() + kRefusalLasts;
  co_return bytes > 0;
}

Async<Extent> Overflow::spill(std::optional<Spills::Open>& spill, std::string_view bytes) {
  const Instant began = Clock::now();
  auto extent = co_await spills_.append(spill, bytes);
  const uint64_t taken = extent ? bytes.size() : 0;
  store_bytes_ += taken;
  choice_.note(Destination::kStore, taken, Clock::now() - began, Clock::now());
  co_return extent;
}

// A store that keeps writes in memory shows its speed only here.
Async<> Overflow::finish(Spills::Open spill) {
  const Instant began = Clock::now();
  auto finishing = spills_.finish(std::move(spill));
  auto finished = co_await std::move(finishing);
  choice_.note(Destination::kStore, 0, Clock::now() - began, Clock::now());
  co_return finished;
}

}  // namespace cistern::fs
