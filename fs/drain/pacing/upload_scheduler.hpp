#pragma once

#include <list>

#include "fs/drain/pacing/concurrency_tuner.hpp"
#include "fs/drain/pacing/token_bucket.hpp"
#include "fs/drain/pacing/upload_throughput.hpp"
#include "fs/drain/plan/drain.pb.h"
#include "meta/cluster/cluster.hpp"
#include "meta/sequencer/term.hpp"

namespace cistern::fs {

// What the user has said about the drain. The sequencer's hold for the whole job.
struct DrainSettings {
  // In bytes a second.
  std::optional<double> limit;
  double overlap = 0;
  std::optional<size_t> streams;
  // See DrainInterval.
  std::optional<Duration> interval;
  // A recovery that nobody has asked for publishes only whole checkpoints, and nothing after a loss.
  bool is_unattended = false;
};

// Shares the job's streams and its bandwidth among the uploads. Each writes under short
// *grants*, and a free stream goes to the node that has most left to drain for those that it has.
class UploadScheduler {
 public:
  static constexpr size_t kMaxStreamsOfANode = 8;

  UploadScheduler(Term& term, const DrainSettings& settings);

  // Waits for an upload's first grant; it asks for the others itself. An `urgent` one goes before all others.
  Async<UploadGrant> begin(uint64_t upload, Rank worker, uint64_t bytes, bool urgent);
  // For the bytes of files that wait to begin on a node.
  void change_backlog(Rank rank, int64_t bytes);
  // Its further grants are refused.
  void cancel(uint64_t upload);
  void end(uint64_t upload, bool succeeded);

  // Spreads all that is left over the time until then. Without one, or after it, only the limit holds.
  void set_deadline(std::optional<Instant> deadline);
  // In bytes a second. Empty at full speed.
  [[nodiscard]] std::optional<double> allowed_rate() const;

  // What it would use by itself.
  [[nodiscard]] size_t streams() const;

  // What other jobs leave to this one. While any contend, it does not spread its uploads over time.
  struct Allotment {
    size_t streams = SIZE_MAX;
    bool is_contended = false;

    bool operator==(const Allotment&) const = default;
  };
  void allot(Allotment allotment);
  // Those that it has, or will have at its turn.
  [[nodiscard]] size_t allotted_streams() const {
    return allotment_.streams == 0 ? streams() : std::min(streams(), allotment_.streams);
  }
  [[nodiscard]] bool awaits_turn() const { return allotment_.streams == 0 && allotment_.is_contended; }
  [[nodiscard]] bool has_uploads() const { return !accounts_.empty() || backlog_ > 0; }
  [[nodiscard]] uint64_t bytes_left() const;
  // In this term.
  [[nodiscard]] uint64_t uploaded_bytes() const { return uploaded_bytes_; }
  AsyncCondVar& changed() { return changed_; }

  // By the uploads that are under way.
  [[nodiscard]] uint64_t written_bytes() const;
  [[nodiscard]] const UploadThroughput& pace() const { return pace_; }

 private:
  struct Account {
    AsyncCondVar changed;
    Rank worker{};
    uint64_t bytes = 0;
    bool urgent = false;
    bool cancelled = false;
    uint64_t written = 0;
    uint64_t grants = 0;
    // Without streams while it waits.
    UploadGrant grant;
    Instant granted;
    uint64_t trial = 0;
    // It is part of its node's backlog: what no grant has been given for.
    uint64_t ungranted = 0;
  };
  using AccountPtr = std::shared_ptr<Account>;

  struct Share {
    uint64_t backlog = 0;
    size_t streams = 0;
    std::list<AccountPtr> waiting;
  };

  void set_ungranted(Account& account, uint64_t bytes);
  Async<UploadGrant> queue_for_grant(AccountPtr account);
  static Async<UploadGrant> await_grant(AccountPtr account);
  void end_grant(Account& account, uint64_t written, bool is_last);
  [[nodiscard]] Share* neediest();
  // Returns how long the next grant must wait for its bytes, if any does.
  std::optional<Duration> grant_waiting();
  Task<> keep_granting();
  void reconsider();
  Async<UploadGrant> on_ask(const RenewGrant& request);

  Term& term_;
  Cluster& cluster_;
  const DrainSettings settings_;
  std::optional<ConcurrencyTuner> tuner_;
  TokenBucket bucket_;
  UploadThroughput pace_;
  std::optional<Instant> deadline_;
  std::map<uint64_t, AccountPtr> accounts_;
  std::map<Rank, Share> shares_;
  Allotment allotment_;
  uint64_t uploaded_bytes_ = 0;
  uint64_t backlog_ = 0;
  size_t busy_streams_ = 0;
  size_t waiting_ = 0;
  AsyncCondVar changed_;
  bool is_granting_ = false;
};

}  // namespace cistern::fs
