#pragma once

#include "meta/journal/ledger.hpp"

namespace cistern {

// What the sequencer has answered to the changes that their origins may send again. It is kept in the ledger,
// so a successor gives the same answers, and knows which effects may have yet to reach their homes.
class ReceiptBook {
 public:
  // With the objects as they are now.
  struct Answer {
    Result<Changed> changed;
    std::vector<Effect> effects;
  };

  explicit ReceiptBook(const Ledger& ledger) : ledger_(ledger) {}

  void load();

  // Empty if the change is new.
  [[nodiscard]] std::optional<Answer> answer_to(const Change& change) const;

  // Returns the row to be written with the decision.
  Batch note(const Change& change, const Result<Decision>& decision);

  [[nodiscard]] std::vector<Effect> recent_effects() const;

 private:
  [[nodiscard]] Answer answer_of(const Receipts::Receipt& receipt) const;
  [[nodiscard]] Entry present(const Entry& outline) const;

  const Ledger& ledger_;
  std::map<uint64_t, Receipts> by_origin_;
};

}  // namespace cistern
