#pragma once

#include "meta/cluster/heartbeats.hpp"
#include "meta/journal/journal.hpp"
#include "meta/journal/log_writer.hpp"
#include "transport/async/blocking_pool.hpp"

namespace cistern::meta {

// Keeps the follower's journal equal to the sequencer's. Both ends.
class Replication {
 public:
  Replication(Cluster& cluster, const Heartbeats& heartbeats, Journal& journal, LogWriter& log);

  // Copies the whole journal to `rank`, and keeps that copy current. The next epoch may then name it
  // follower.
  Async<> recruit(Rank rank);

  // Returns once all rows written so far are in this node's log, and in the follower's or it is the follower
  // no more; with `sync`, on both disks. Callers that wait at the same time share a message. kWrongNode once
  // deposed.
  Async<> flush(bool sync);
  // For rows that nobody waits for, but that would spare a successor work.
  void flush_soon();

 private:
  void start_epoch(const Epoch& before);
  Async<> copy_journal(Rank rank);
  Async<> replicate(uint64_t last, bool sync);
  Async<> send_unreplicated(bool sync);
  Async<> send(Replicate request);
  Replicate next_request(std::string batch, bool sync);
  Async<> on_replicate(const Replicate& request);

  Cluster& cluster_;
  const Heartbeats& heartbeats_;
  Journal& journal_;
  LogWriter& log_;
  Semaphore turn_;
  AsyncCondVar turn_ended_;
  // The numbers of the last writes that the follower has in its log, and on its disk.
  uint64_t replicated_ = 0;
  uint64_t synced_ = 0;
  bool will_flush_ = false;
  std::optional<Rank> follower_;
  // Of this term's last batch, sent or taken.
  uint64_t last_number_ = 0;
};

}  // namespace cistern::meta
