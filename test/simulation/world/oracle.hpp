#pragma once

#include "test/simulation/fakes/memory_store.hpp"

namespace cistern::simulation {

// Names the paths that only `shown` has with +, those that it lacks with -, and others that differ with ~.
std::string difference(const Picture& shown, const Picture& wanted);

// Knows what the job has done, and judges what the store shows.
class Oracle {
 public:
  explicit Oracle(Picture start) : history_{std::move(start)} {}

  [[nodiscard]] const Picture& present() const { return history_.back(); }
  // Before the call that does it begins, since the drain may be quicker than its answer.
  void expect(Picture next) { history_.push_back(std::move(next)); }

  // All so far has been synced, or drained.
  void note_durable() { durable_ = history_.size() - 1; }

  // A client of the store has crashed, and a change in place may have gone with it.
  void allow_relapse() { reached_ -= reached_ > 0 ? 1 : 0; }
  // Data is lost, so the store may show something that the job never had, but still no torn checkpoint.
  void expect_no_prefix() { wants_prefix_ = false; }

  // The drain `may_skip` versions that are lost, if the job has replaced or deleted them since.
  Result<> audit(const Picture& shown, bool may_skip);
  // Once all that can be has drained.
  [[nodiscard]] Result<> audit_end(const Picture& shown, bool all_was_safe, bool synced_was_safe) const;

  // A checkpoint `ck/N` has this many shards, each beginning with its own path, and a marker `done`.
  static constexpr int kShards = 2;

 private:
  [[nodiscard]] bool is_prefix_with_gaps(const Picture& shown) const;
  std::vector<Picture> history_;
  size_t reached_ = 0;
  size_t durable_ = 0;
  bool wants_prefix_ = true;
};

}  // namespace cistern::simulation
