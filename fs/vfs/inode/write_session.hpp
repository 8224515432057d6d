#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "fs/layer.hpp"
#include "transport/base/time.hpp"

namespace cistern::fs {

// How a file has been written since the first of its present writers opened it, and what that makes it: part
// of a checkpoint, or a log or database that stays open and must hold nothing back.
class WriteSession {
 public:
  static constexpr Duration kTick = 500ms;

  WriteSession(Instant now, bool created, bool appends)
      : opened_(now), committed_(now), created_(created), appends_(appends) {}

  void note_write(std::string_view bytes, bool at_end) {
    bytes_in_tick_ += bytes.size();
    bytes_since_commit_ += bytes.size();
    is_in_lines_ = is_in_lines_.value_or(true) && bytes.ends_with('\n') && !bytes.contains('\0');
    only_grows_ = only_grows_ && at_end;
  }
  [[nodiscard]] bool appends() const { return appends_; }
  void note_sync() { ++syncs_; }
  void note_commit(Instant now) {
    committed_ = now;
    bytes_since_commit_ = 0;
  }

  // Whether a version made while the file stays open is no part of a checkpoint.
  [[nodiscard]] bool in_background(Instant now) const { return is_log(now) || syncs_ > 1; }
  [[nodiscard]] bool is_log(Instant now) const {
    const bool slow = bytes_since_commit_ <= kSlowBytes * (1 + (now - committed_) / kTick);
    // A redirected standard output is written in whole lines.
    const bool long_lived =
        created_ && (is_in_lines_ == true ? now - opened_ >= kLogInterval
                                          : now - opened_ > kLongOpen && ticks_with_writes_ >= 3);
    return only_grows_ && slow && (appends_ || long_lived);
  }
  [[nodiscard]] bool log_is_due(Instant now) const { return is_log(now) && now - committed_ >= kLogInterval; }

  // Called every kTick. Returns whether the writes since the last call keep their burst open.
  bool tick(Instant now) {
    const uint64_t bytes = std::exchange(bytes_in_tick_, 0);
    ticks_with_writes_ += bytes > 0 ? 1 : 0;
    return bytes > 0 && !in_background(now) && (now - opened_ < kLongOpen || bytes > kSlowBytes);
  }

 private:
  static constexpr Duration kLongOpen = 30s;
  static constexpr Duration kLogInterval = 10s;
  static constexpr uint64_t kSlowBytes = 512 << 10U;  // a tick

  Instant opened_;
  Instant committed_;
  bool created_;
  bool appends_;
  bool only_grows_ = true;
  std::optional<bool> is_in_lines_;
  size_t syncs_ = 0;
  uint64_t bytes_in_tick_ = 0;
  uint64_t bytes_since_commit_ = 0;
  size_t ticks_with_writes_ = 0;
};

}  // namespace cistern::fs
