#include "meta/cluster/placement.hpp"

#include <xxhash.h>
#include <algorithm>

namespace cistern::meta {

uint64_t stable_hash(std::initializer_list<uint64_t> numbers, std::string_view text) {
  const uint64_t seed = XXH3_64bits(numbers.begin(), numbers.size() * sizeof(uint64_t));
  return text.empty() ? seed : XXH3_64bits_withSeed(text.data(), text.size(), seed);
}

namespace {

template <class IdOfMember>
Rank highest(const Epoch& epoch, uint64_t key, IdOfMember id_of_member) {
  std::pair<uint64_t, uint32_t> best;
  for (const Member& member : epoch.members()) {
    best = std::max(best, {stable_hash({key, id_of_member(member)}), member.rank()});
  }
  return Rank{best.second};
}

uint64_t placement_id_of(const Member& member) {
  return member.placement_id() != 0 ? member.placement_id() : member.rank();
}

}  // namespace

Rank home_of(const Epoch& epoch, uint64_t key) {
  return highest(epoch, key, [](const Member& member) { return member.rank(); });
}

Rank chunk_home_of(const Epoch& epoch, uint64_t key) { return highest(epoch, key, placement_id_of); }

ChunkPlacement::ChunkPlacement(const Epoch& epoch, Rank self) {
  ids_.reserve(epoch.members_size());
  for (const Member& member : epoch.members()) {
    ids_.push_back(placement_id_of(member));
    if (member.rank() == raw(self)) own_id_ = ids_.back();
  }
}

bool ChunkPlacement::is_home(uint64_t key) const {
  if (!own_id_) return false;
  const uint64_t own = stable_hash({key, *own_id_});
  return std::ranges::none_of(ids_, [&](uint64_t id) { return stable_hash({key, id}) > own; });
}

const Member* find_member(const Epoch& epoch, Rank rank) {
  for (const Member& member : epoch.members()) {
    if (member.rank() == raw(rank)) return &member;
  }
  return nullptr;
}

bool mentions(const Epoch& epoch, uint64_t cache) {
  return std::ranges::count(epoch.members(), cache, &Member::cache) +
             std::ranges::count(epoch.lost(), cache, &Member::cache) >
         0;
}

Epoch following(Epoch epoch) {
  epoch.set_format(kEpochFormat);
  epoch.set_number(epoch.number() + 1);
  return epoch;
}

void exclude(Epoch& next, Rank rank, bool lost) {
  auto& members = *next.mutable_members();
  const auto member = std::ranges::find(members, raw(rank), &Member::rank);
  if (member == members.end()) return;
  member->set_excluded(next.number());
  if (lost) *next.add_lost() = *member;
  members.erase(member);
  if (next.has_follower() && next.follower() == raw(rank)) next.clear_follower();
}

void admit(Epoch& next, Member member, uint64_t last_seq) {
  exclude(next, Rank{member.rank()}, true);
  member.set_joined(next.number());
  member.set_since(last_seq);
  auto& lost = *next.mutable_lost();
  const bool resumes = member.resumes();
  member.clear_resumes();
  member.clear_excluded();
  for (Member& earlier : lost) {
    if (resumes && earlier.cache() == member.cache() && !earlier.barred()) {
      member.set_since(earlier.since());
      member.set_resumes(earlier.excluded() == next.number());
    }
    if (same_process(earlier, member)) member.set_since(earlier.since());
    if (earlier.cache() == member.cache())
      member.set_before_reboot(earlier.boot() == member.boot() ? earlier.before_reboot() : last_seq);
    if (earlier.rank() == member.rank()) earlier.set_barred(true);
  }
  const auto is_back = [&](const Member& earlier) { return earlier.cache() == member.cache(); };
  lost.erase(std::remove_if(lost.begin(), lost.end(), is_back), lost.end());
  *next.add_members() = std::move(member);
}

int separation(const Member& one, const Member& other) {
  if (one.failure_domain() != other.failure_domain()) return 2;
  return one.host() != other.host() ? 1 : 0;
}

void appoint_sequencer(Epoch& next, Rank rank) {
  next.set_sequencer(raw(rank));
  next.set_term(next.number());
  next.clear_follower();
}

bool may_return(const Epoch& epoch, const Member& former_member) {
  const auto is_it = [&](const Member& other) {
    return same_process(other, former_member) && !other.barred();
  };
  return std::ranges::any_of(epoch.members(), is_it) || std::ranges::any_of(epoch.lost(), is_it);
}

}  // namespace cistern::meta
