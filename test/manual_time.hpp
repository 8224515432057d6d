#pragma once

#include "transport/base/time.hpp"

namespace cistern {

// The process's time for as long as it lives. It moves only when it is set.
class ManualTime final : public TimeSource {
 public:
  explicit ManualTime(Instant start) : present(start) { Clock::source = this; }
  ManualTime(const ManualTime&) = delete;
  ~ManualTime() override { Clock::source = &Clock::kSystem; }

  [[nodiscard]] Instant now() const override { return present; }
  [[nodiscard]] FileTime file_time() const override { return present.time_since_epoch() / 1ns; }

  Instant present;
};

}  // namespace cistern
