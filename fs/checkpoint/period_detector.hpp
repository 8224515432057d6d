#pragma once

#include <optional>
#include <span>

#include "fs/checkpoint/write_trace.hpp"

namespace cistern::fs {

struct PeriodEstimate {
  Duration period{};
  double confidence = 0;
  // When the latest burst began.
  Instant last;
  // Of a usual one.
  uint64_t bytes = 0;

  // It may be overdue.
  [[nodiscard]] Instant next() const { return last + period; }
};

// Finds the period of the job's write bursts while they come, and follows it when it changes.
class PeriodDetector {
 public:
  // A burst has at least this many bytes.
  static constexpr uint64_t kMinBurst = 256 << 10U;
  // One that is so many times smaller than the others does not count.
  static constexpr uint64_t kMaxDwarfing = 8;

  void note_write(Instant began, Instant ended, uint64_t bytes);

  // Takes a few milliseconds, if enough has been written since the last call to change the answer.
  void analyse();
  // Empty without a confident period, and once two bursts have stayed away.
  [[nodiscard]] std::optional<PeriodEstimate> estimate(Instant now) const;

 private:
  struct Burst {
    Instant began;
    Instant ended;
    double bytes = 0;
  };

  [[nodiscard]] std::vector<Burst> find_bursts(Instant from) const;
  [[nodiscard]] std::optional<PeriodEstimate> latest_estimate(std::span<const Burst> bursts) const;
  [[nodiscard]] std::optional<PeriodEstimate> estimate_of(std::span<const Burst> bursts) const;

  WriteTrace trace_;
  uint64_t fresh_bytes_ = 0;
  std::optional<PeriodEstimate> estimate_;
  bool has_had_estimate_ = false;
};

}  // namespace cistern::fs
