#pragma once

#include "meta/layer.hpp"
#include "transport/base/time.hpp"

namespace cistern::meta {

// Whether a node takes another page of names under a lease. Lookups all over a dataset that does not fit
// would each fetch a page, and use one name of it.
class LeaseBudget {
 public:
  // About 30 MiB.
  static constexpr size_t kMaxEntries = 100'000;
  enum class Verdict : uint8_t { kFits, kDropAllFirst, kGoWithout };

  Verdict judge(size_t held_entries, bool for_lookup, Instant now) {
    if (for_lookup && now < crowded_until_) return Verdict::kGoWithout;
    if (held_entries <= kMaxEntries) return Verdict::kFits;
    if (for_lookup && now < dropped_ + kMinTurnover) return Verdict::kGoWithout;
    // Listings that go on making room must not let such lookups in again.
    if (!for_lookup) crowded_until_ = now + kMinTurnover;
    return Verdict::kDropAllFirst;
  }
  void note_dropped(Instant now) { dropped_ = now; }

 private:
  static constexpr Duration kMinTurnover = 30s;

  Instant dropped_;
  Instant crowded_until_;
};

}  // namespace cistern::meta
