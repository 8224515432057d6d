#pragma once

#include <array>
#include <map>
#include <optional>

#include "fs/layer.hpp"
#include "meta/cluster/placement.hpp"
#include "transport/base/time.hpp"

namespace cistern::fs {

enum class ReadSource { kAuto, kPeers, kBacking };

// The latest times of one kind of read from one place.
class Latency {
 public:
  void note(Duration time, Instant now);

  [[nodiscard]] bool is_known() const { return samples_ >= kMinSamples; }
  [[nodiscard]] uint64_t samples() const { return samples_; }
  [[nodiscard]] Instant last_noted() const { return last_noted_; }
  [[nodiscard]] Duration median() const { return median_; }
  // Between the quartiles, so that one slow read changes nothing.
  [[nodiscard]] Duration spread() const { return spread_; }
  [[nodiscard]] Duration cost() const { return median_ + spread_ / 2; }

 private:
  static constexpr uint64_t kMinSamples = 5;

  std::array<Duration, 15> latest_{};
  uint64_t samples_ = 0;
  Instant last_noted_;
  Duration median_{};
  Duration spread_{};
};

// Chooses between a chunk's home and the backing store, by what each has lately taken. The store is shared
// with other jobs, so it must be clearly the faster.
class SourceSelector {
 public:
  // Small reads are bound by latency, and bulk ones by bandwidth.
  struct Figures {
    Latency small;
    Latency bulk;
  };
  struct Verdict {
    bool prefers_store = false;
    // When to ask the other source too. Zero keeps the figures of that one fresh.
    std::optional<Duration> hedge_after;
  };

  explicit SourceSelector(ReadSource mode) : mode_(mode) {}

  // Without `peer`, of the store.
  void note_time(std::optional<Rank> peer, uint64_t bytes, Duration time, Instant now);
  // Earns the allowance for hedges.
  void note_fetched(uint64_t bytes) { fetched_bytes_ += bytes; }

  Verdict choose(Rank peer, uint64_t bytes, Instant now);
  // Whether the store may be read for what a peer was asked for. If so, the bytes are counted.
  bool take_hedge(uint64_t bytes);

  [[nodiscard]] bool prefers_store(const Latency& peer, const Latency& store) const;
  [[nodiscard]] const Figures& store() const { return store_; }
  [[nodiscard]] const std::map<Rank, Figures>& peers() const { return peers_; }
  [[nodiscard]] uint64_t hedged_bytes() const { return hedged_bytes_; }

 private:
  static Latency& figure_for(Figures& figures, uint64_t bytes);

  ReadSource mode_;
  Figures store_;
  std::map<Rank, Figures> peers_;
  uint64_t fetched_bytes_ = 0;
  uint64_t hedged_bytes_ = 0;
  uint64_t diversions_ = 0;
};

}  // namespace cistern::fs
