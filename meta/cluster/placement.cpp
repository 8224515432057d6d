#include "meta/cluster/placement.hpp"

#include <xxhash.h>

namespace cistern {

uint64_t stable_hash(std::initializer_list<uint64_t> numbers, std::string_view text) {
  const uint64_t seed = XXH3_64bits(numbers.begin(), numbers.size() * sizeof(uint64_t));
  return text.empty() ? seed : XXH3_64bits_withSeed(text.data(), text.size(), seed);
}

Rank home_of(const Epoch& epoch, uint64_t key) {
  std::pair<uint64_t, uint32_t> best;
  for (const Member& member : epoch.members()) {
    best = std::max(best, {stable_hash({key, member.rank()}), member.rank()});
  }
  return Rank{best.second};
}

const Member* find_member(const Epoch& epoch, Rank rank) {
  for (const Member& member : epoch.members()) {
    if (member.rank() == raw(rank)) return &member;
  }
  return nullptr;
}

Epoch without(const Epoch& epoch, const std::set<Rank>& leavers) {
  Epoch next;
  next.set_format(kEpochFormat);
  next.set_number(epoch.number() + 1);
  std::vector<uint32_t> candidates{epoch.sequencer()};
  if (epoch.has_follower()) candidates.push_back(epoch.follower());
  for (const Member& member : epoch.members()) {
    if (leavers.contains(Rank{member.rank()})) continue;
    *next.add_members() = member;
    candidates.push_back(member.rank());
  }
  std::erase_if(candidates, [&](uint32_t rank) { return leavers.contains(Rank{rank}); });
  if (candidates.empty()) return next;
  next.set_sequencer(candidates.front());
  std::erase(candidates, next.sequencer());
  if (!candidates.empty()) next.set_follower(candidates.front());
  return next;
}

}  // namespace cistern
