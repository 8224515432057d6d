#pragma once

#include "fs/buffer/buffer.hpp"
#include "fs/buffer/spills.hpp"
#include "fs/overflow/overflow_choice.hpp"

namespace cistern::fs {

// The two places for writes that this node's disk has no room for, and how fast each has been.
class Overflow {
 public:
  // With `needs_all_copies`, data is never left on fewer nodes than the job has asked for, nor on one.
  Overflow(Cluster& cluster, Buffer& buffer, Spills& spills, bool needs_all_copies)
      : cluster_(cluster),
        buffer_(buffer),
        spills_(spills),
        needs_all_copies_(needs_all_copies),
        turn_(cluster.loop(), 1) {}

  [[nodiscard]] bool prefers_peers() const;
  // Whether they have lately taken something, so that waiting for the drain is not the only way to make room.
  [[nodiscard]] bool has_willing_peers() const;

  // Has other nodes hold what this one has journaled, and lets go of it. Returns whether that has made room.
  Task<bool> hand_to_peers();

  // See Spills.
  Async<Extent> spill(std::optional<Spills::Open>& spill, std::string_view bytes);
  Async<> finish(Spills::Open spill);

  // Since the mount.
  [[nodiscard]] uint64_t peer_bytes() const { return peer_bytes_; }
  [[nodiscard]] uint64_t store_bytes() const { return store_bytes_; }
  [[nodiscard]] const OverflowChoice& choice() const { return choice_; }

 private:
  [[nodiscard]] uint32_t copies_needed() const;

  Cluster& cluster_;
  Buffer& buffer_;
  Spills& spills_;
  const bool needs_all_copies_;
  OverflowChoice choice_;
  Semaphore turn_;
  // The peers had no room.
  Instant refused_until_;
  uint64_t peer_bytes_ = 0;
  uint64_t store_bytes_ = 0;
};

}  // namespace cistern::fs
