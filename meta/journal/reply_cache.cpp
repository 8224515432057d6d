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

bool same_sender(const RequestId& one, const RequestId& other) {
  return one.cache() == other.cache() && one.start() == other.start();
}

}  // namespace

void ReplyCache::load() {
  by_origin_.clear();
  journal_.database().scan({table::kReplies}, {}, [&](std::string_view key, std::string_view value) {
    by_origin_[row_number(key)] = parse_row<CachedReplies>(value);
    return true;
  });
}

std::optional<ReplyCache::Answer> ReplyCache::answer_to(const Change& change) const {
  const RequestId& request_id = change.request_id();
  const auto book = by_origin_.find(change.origin());
  if (!change.has_request_id() || book == by_origin_.end() || !same_sender(book->second.latest(), request_id))
    return std::nullopt;
  if (request_id.number() < book->second.latest().oldest()) return Answer{fail(EALREADY)};
  const auto& replies = book->second.replies();
  const auto reply = std::ranges::find(replies, request_id.number(), &CachedReplies::CachedReply::number);
  return reply == replies.end() ? std::nullopt : std::optional(answer_of(*reply));
}

Batch ReplyCache::note(const Change& change, const Result<Mutation>& mutation) {
  Batch batch;
  if (!change.has_request_id()) return batch;
  CachedReplies& book = by_origin_[change.origin()];
  if (!same_sender(book.latest(), change.request_id())) book.Clear();
  if (change.request_id().oldest() >= book.latest().oldest()) *book.mutable_latest() = change.request_id();
  auto& replies = *book.mutable_replies();
  const auto is_settled = [&](const CachedReplies::CachedReply& old) {
    return old.number() < book.latest().oldest();
  };
  replies.erase(std::remove_if(replies.begin(), replies.end(), is_settled), replies.end());

  CachedReplies::CachedReply& reply = *replies.Add();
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
  put_row(batch, row_key(table::kReplies, change.origin()), book);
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
  for (const auto& [origin, book] : by_origin_) {
    for (const CachedReplies::CachedReply& reply : book.replies())
      std::ranges::move(answer_of(reply).effects, std::back_inserter(effects));
  }
  return effects;
}

}  // namespace cistern::meta
