#pragma once

#include "fs/layer.hpp"
#include "meta/model/entry.hpp"
#include "transport/base/time.hpp"

// When to look for changes made outside the job. Times are those of files, since they pass between nodes.
namespace cistern::fs {

// What has not changed for long is unlikely to, so an old dataset costs the backing store nothing.
inline FileTime recheck_due(const Entry& entry, Duration interval) {
  const FileTime age =
      is_directory(entry) || entry.unsettled() ? 0 : entry.checked() - std::max<FileTime>(entry.mtime(), 0);
  return entry.checked() + std::max<FileTime>(interval / 1ns, age / 10);
}

// Tells a file that is polled, such as a stop flag, from one that is used once.
class Visits {
 public:
  // Returns whether this visit makes it polled.
  bool note(FileTime now, Duration interval) {
    if (polled() || (now - 1000 * static_cast<FileTime>(last_)) * 1ns < interval / 30) return false;
    last_ = now / 1000;
    return ++count_ == kPolledFrom;
  }
  [[nodiscard]] bool polled() const { return count_ == kPolledFrom; }

 private:
  static constexpr uint64_t kPolledFrom = 3;

  // One word, since every file has it. In microseconds.
  uint64_t last_ : 60 = 0;
  uint64_t count_ : 4 = 0;
};

// So much of something in each period.
class Allowance {
 public:
  Allowance(int64_t amount, Duration period) : amount_(amount), period_(period / 1ns) {}

  [[nodiscard]] bool is_spent(FileTime now) const { return now < renewal_ && spent_ >= amount_; }
  void spend(FileTime now, int64_t amount) {
    if (now >= renewal_) spent_ = 0;
    if (now >= renewal_) renewal_ = now + period_;
    spent_ += amount;
  }

 private:
  int64_t amount_;
  FileTime period_;
  FileTime renewal_ = 0;
  int64_t spent_ = 0;
};

}  // namespace cistern::fs
