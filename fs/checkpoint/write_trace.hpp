#pragma once

#include <vector>

#include "fs/layer.hpp"
#include "transport/base/time.hpp"

namespace cistern::fs {

// When the job has written how much, in bounded memory. As it fills, the small writes blur first.
class WriteTrace {
 public:
  static constexpr size_t kMaxSpans = 4096;

  void note(Instant began, Instant ended, uint64_t bytes);
  void forget_before(Instant moment);

  // The bytes in each of `count` equal parts of that time.
  [[nodiscard]] std::vector<double> sample(Instant from, Instant to, size_t count) const;

  [[nodiscard]] size_t size() const { return spans_.size(); }
  // These need a write to have been noted.
  [[nodiscard]] Instant first() const;
  [[nodiscard]] Instant last() const { return spans_.back().ended; }

 private:
  struct Span {
    Instant began;
    Instant ended;
    uint64_t bytes;

    void absorb(const Span& later);
  };

  void compact();

  // By their ends.
  std::vector<Span> spans_;
};

}  // namespace cistern::fs
