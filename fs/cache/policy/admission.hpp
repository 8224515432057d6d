#pragma once

#include <tuple>

#include "fs/cache/policy/ghost_cache.hpp"
#include "fs/cache/policy/reuse_horizon.hpp"
#include "fs/disk/local_file.hpp"
#include "fs/disk/slice.hpp"

namespace cistern::fs {

// Why a chunk is wanted.
struct FetchReason {
  enum class Kind { kDemand, kPlan, kPeersPlan, kWarm, kFill } kind = Kind::kDemand;
  // For warming: what has been touched since this moment of `Admission` stays.
  uint64_t since = 0;

  [[nodiscard]] bool is_background() const { return kind != Kind::kDemand; }
};

// What speaks for keeping a chunk.
struct RetentionScore {
  EvictionClass use = EvictionClass::kCopy;
  Usage usage;
  // How much the plan wants it; 0 if not at all.
  double need = 0;
};

struct AdmissionRequest : RetentionScore {
  FetchReason reason;
  // What the plan will want it for once its coming read is over.
  double later_need = 0;
  // Chunks at their home that were last read before this moment may be in another node's plan.
  uint64_t spares_before = 0;
};

// Decides what a full cache keeps. Epochs are shuffled, so the least recently used chunk is the next one
// needed: what is here stays, unless the job has moved on from it or wants something else far more.
class Admission {
 public:
  explicit Admission(uint64_t capacity) : capacity_(capacity) {}

  // A later moment than any before.
  uint64_t tick() { return ++now_; }
  void note_read(Usage& usage, uint64_t bytes);
  void note_miss(uint64_t hash, uint64_t bytes);
  void note_eviction(uint64_t hash, Usage usage) { ghosts_.put(hash, usage); }
  // A chunk of an earlier job has turned out to be of use.
  void note_inherited_hit(uint64_t bytes);
  void note_refusal(uint64_t bytes) { trust_in_inherited_ -= std::min(trust_in_inherited_, bytes); }
  // For a chunk that is about to be stored.
  [[nodiscard]] Usage usage_of_newcomer(uint64_t hash) const;

  // Among chunks of one use, the lowest goes first. What was last touched before `stale_before` is unwanted.
  using Worth = std::tuple<bool, double, float, int64_t>;
  [[nodiscard]] Worth worth(const RetentionScore& resident, uint64_t stale_before = 0) const;
  [[nodiscard]] bool displaces(const AdmissionRequest& newcomer, const RetentionScore& resident) const;
  // Whether it is read so much more that a move pays.
  [[nodiscard]] bool is_hotter(Usage one, Usage other) const { return heat(one) > 2 * heat(other) + 1.5F; }
  [[nodiscard]] float heat(Usage usage) const;

 private:
  [[nodiscard]] bool is_abandoned(const RetentionScore& resident) const;

  uint64_t capacity_;
  uint64_t now_ = 1;
  ReuseHorizon horizon_;
  GhostCache ghosts_;
  // Chunks that have gone unread for longer are abandoned. Only a chunk that is missed again shows that there
  // is something to gain, so a scan replaces nothing.
  uint64_t longest_idleness_ = UINT64_MAX;
  uint64_t idleness_counts_until_ = 0;
  // How many bytes may be turned away for the sake of what an earlier job left.
  uint64_t trust_in_inherited_ = 0;
};

}  // namespace cistern::fs
