#pragma once

#include "meta/journal/journal.hpp"

namespace cistern::meta {

// What the sequencer has answered to the changes that their origins may send again. It is kept in the
// journal, so a successor gives the same answers, and knows which effects may have yet to reach their homes.
class ReplyCache {
 public:
  // With the objects as they are now.
  struct Answer {
    Result<Changed> changed;
    std::vector<Effect> effects;
  };

  explicit ReplyCache(const Journal& journal) : journal_(journal) {}

  void load();

  // Empty if the change is new.
  [[nodiscard]] std::optional<Answer> answer_to(const Change& change) const;

  // Returns the row to be written with the mutation.
  Batch note(const Change& change, const Result<Mutation>& mutation);

  // Those that may have yet to reach their homes.
  [[nodiscard]] std::vector<Effect> recent_effects() const;
  // Those of the last changes that have succeeded, which include all that it has not heard of.
  [[nodiscard]] std::vector<uint64_t> last_calls(uint32_t origin) const;

 private:
  [[nodiscard]] Answer answer_of(const CachedReplies::CachedReply& reply) const;
  void note_latest(uint64_t origin, const RequestId& request_id);
  [[nodiscard]] Entry present(const Entry& outline) const;

  const Journal& journal_;
  // By the key of their rows: one for each slot, so that a change that is held up adds nothing to the others.
  std::map<std::string, CachedReplies> by_slot_;
  // The request of each origin that has the highest `oldest`.
  std::unordered_map<uint64_t, RequestId> latest_;
};

}  // namespace cistern::meta
