#include "meta/journal/reply_cache.hpp"

#include <algorithm>

#include "meta/kv/tables.hpp"

namespace cistern::meta {
namespace {

Entry outline_of(const Entry& entry) {
  Entry outline;
  outline.set_id(entry.id());
  outline.set_link(entry.link());
  move_to(outline, dentry_of(entry));
  return outline;
}

std::string slot_key(const Change& change) {
  return row_key(table::kReplies, change.origin(), std::to_string(change.request_id().slot()));
}

bool same_sender(const RequestId& one, const RequestId& other) {
  return one.cache() == other.cache() && one.start() == other.start();
}

}  // namespace

void ReplyCache::load() {
  by_slot_.clear();
  latest_.clear();
  journal_.database().scan({table::kReplies}, {}, [&](std::string_view key, std::string_view value) {
    note_latest(row_number(key), (by_slot_[std::string(key)] = parse_row<CachedReplies>(value)).latest());
    return true;
  });
}

void ReplyCache::note_latest(uint64_t origin, const RequestId& request_id) {
  RequestId& latest = latest_[origin];
  if (!same_sender(latest, request_id) || request_id.oldest() > latest.oldest()) latest = request_id;
}

std::optional<ReplyCache::Answer> ReplyCache::answer_to(const Change& change) const {
  if (!change.has_request_id()) return std::nullopt;
  const RequestId& request_id = change.request_id();
  const auto latest = latest_.find(change.origin());
  if (latest != latest_.end() && same_sender(latest->second, request_id) &&
      request_id.number() < latest->second.oldest())
    return Answer{fail(EALREADY)};
  const auto slot = by_slot_.find(slot_key(change));
  if (slot == by_slot_.end() || slot->second.replies().empty()) return std::nullopt;
  const RequestId& last = slot->second.latest();
  if (!same_sender(last, request_id) || request_id.number() > last.number()) return std::nullopt;
  return request_id.number() == last.number() ? answer_of(slot->second.replies(0)) : Answer{fail(EALREADY)};
}

Batch ReplyCache::note(const Change& change, const Result<Mutation>& mutation) {
  Batch batch;
  if (!change.has_request_id()) return batch;
  note_latest(change.origin(), change.request_id());
  std::string key = slot_key(change);
  CachedReplies& slot = by_slot_[key];
  slot.clear_replies();
  *slot.mutable_latest() = change.request_id();
  CachedReplies::CachedReply& reply = *slot.add_replies();
  reply.set_number(change.request_id().number());
  if (!mutation) reply.set_error(mutation.error().code);
  if (!mutation) return batch;
  reply.mutable_changed()->set_seq(mutation->seq);
  for (const Entry& object : mutation->objects) *reply.mutable_changed()->add_objects() = outline_of(object);
  for (const Effect& effect : mutation->effects) {
    Effect& noted = *reply.add_effects();
    *noted.mutable_entry() = outline_of(effect.entry());
    noted.set_displaced(effect.displaced());
    noted.set_in_kernels(effect.in_kernels());
    noted.set_everywhere(effect.everywhere());
  }
  put_row(batch, std::move(key), slot);
  return batch;
}

Entry ReplyCache::present(const Entry& outline) const {
  Entry object = journal_.object(id_of(outline)).value_or(outline);
  return object.linked() ? journal_.completed(outline) : object;
}

ReplyCache::Answer ReplyCache::answer_of(const CachedReplies::CachedReply& reply) const {
  if (reply.error() != 0) return {fail(reply.error())};
  Answer answer{reply.changed()};
  for (Entry& object : *answer.changed->mutable_objects()) object = present(object);
  for (Effect effect : reply.effects()) {
    const Entry& outline = effect.entry();
    auto entry = effect.everywhere() ? journal_.object(id_of(outline)) : journal_.named(dentry_of(outline));
    if (!entry) continue;
    *effect.mutable_entry() = std::move(*entry);
    answer.effects.push_back(std::move(effect));
  }
  return answer;
}

std::vector<Effect> ReplyCache::recent_effects() const {
  std::vector<Effect> effects;
  const Seq visible = journal_.visible_seq();
  for (const auto& [key, slot] : by_slot_) {
    for (const CachedReplies::CachedReply& reply : slot.replies()) {
      if (reply.changed().seq() > visible)
        std::ranges::move(answer_of(reply).effects, std::back_inserter(effects));
    }
  }
  return effects;
}

std::vector<uint64_t> ReplyCache::last_calls(uint32_t origin) const {
  std::vector<uint64_t> calls;
  for (const auto& [key, slot] : by_slot_) {
    if (row_number(key) == origin && slot.latest().call() != 0 && slot.replies(0).error() == 0)
      calls.push_back(slot.latest().call());
  }
  return calls;
}

}  // namespace cistern::meta
