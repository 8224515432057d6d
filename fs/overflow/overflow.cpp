#include "fs/overflow/overflow.hpp"

namespace cistern {
namespace {

using Destination = OverflowChoice::Place;

constexpr Duration kRefusalLasts = 2s;
// So that a store which turns out to be faster has not been passed over for long.
constexpr uint64_t kMostHandedAtOnce = uint64_t{1} << 30U;

}  // namespace

uint32_t Overflow::copies_needed() const {
  const uint32_t asked = cluster_.epoch().charter().copies();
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
  for (const Freeze freeze : buffer_.journaled_freezes(kMostHandedAtOnce)) request.add_freezes(raw(freeze));
  const Instant began = Clock::now();
  const uint64_t musters = buffer_.musters();
  const auto handed =
      co_await cluster_.call<HandOver>(Rank{cluster_.epoch().sequencer()}, request, 2 * cluster_.patience());
  uint64_t bytes = 0;
  // Else a new sequencer has heard meanwhile that they are here.
  if (handed && buffer_.musters() == musters) {
    for (const uint64_t freeze : handed->freezes()) bytes += buffer_.retire(Freeze{freeze});
  }
  peer_bytes_ += bytes;
  choice_.note(Destination::kPeers, bytes, Clock::now() - began, Clock::now());
  if (bytes == 0) refused_until_ = Clock::now() + kRefusalLasts;
  co_return bytes > 0;
}

Async<Piece> Overflow::spill(std::optional<Spills::Open>& spill, std::string_view bytes) {
  const Instant began = Clock::now();
  auto piece = co_await spills_.append(spill, bytes);
  const uint64_t taken = piece ? bytes.size() : 0;
  store_bytes_ += taken;
  choice_.note(Destination::kStore, taken, Clock::now() - began, Clock::now());
  co_return piece;
}

// A store that keeps writes in memory shows its speed only here.
Async<> Overflow::finish(Spills::Open spill) {
  const Instant began = Clock::now();
  auto finishing = spills_.finish(std::move(spill));
  auto finished = co_await std::move(finishing);
  choice_.note(Destination::kStore, 0, Clock::now() - began, Clock::now());
  co_return finished;
}

}  // namespace cistern
