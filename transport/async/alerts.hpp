#pragma once

#include <map>

#include "transport/async/waiting.hpp"

namespace cistern {

// What the user should know of although the job goes on. Each alert is logged once, is told to the job once,
// and is in the status for as long as it stands. Used only on the loop.
class Alerts {
 public:
  enum class Kind {
    kRdma,
    kTransfer,
    kCopy,
    kDrain,
    kConflict,
    kRestart,
    kKilledWriter,
    kLink,
    kCoordination
  };

  struct Alert {
    // With the latest cause, and a remedy.
    std::string text;
    uint64_t count = 0;
  };

  explicit Alerts(Loop& loop) : raised_(loop) {}

  // Stands until it is withdrawn.
  void raise(Kind kind, std::string text);
  // The same, for a further event of its kind: each of the first few is told, and all are logged.
  void raise_again(Kind kind, std::string text);
  void withdraw(Kind kind) { streaks_.erase(kind); }
  // Stands once such failures have gone on for a moment, and until there has been none for a minute.
  void note_failure(Kind kind, std::string text);

  [[nodiscard]] std::map<Kind, Alert> standing() const;
  // Each text is returned once.
  std::vector<std::string> take_untold() { return std::exchange(untold_, {}); }
  AsyncCondVar& raised() { return raised_; }

 private:
  struct Streak {
    Alert alert;
    Instant began;
    Instant ends;
    bool stands = false;
  };

  Streak& extend(Kind kind, std::string text, Duration lasts);
  void announce(Streak& streak);

  AsyncCondVar raised_;
  std::map<Kind, Streak> streaks_;
  std::vector<std::string> untold_;
};

}  // namespace cistern
