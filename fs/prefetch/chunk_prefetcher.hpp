#pragma once

#include "fs/cache/index/chunk_writer.hpp"
#include "fs/drain/pacing/checkpoint_preparer.hpp"
#include "fs/vfs/read/reader.hpp"

namespace cistern::fs {

// Brings parts of files into this node's cache before any program asks.
class ChunkPrefetcher {
 public:
  enum class State { kHere, kHasRoom, kNoRoom };
  struct Prospect {
    State state = State::kNoRoom;
    // To be kept until it has been loaded. Only a little may be on its way, since all of that saw the same
    // room.
    std::shared_ptr<void> turn;
  };

  ChunkPrefetcher(Loop& loop, Reader& reader, ChunkIndex& index, Fetcher& fetcher,
                  CheckpointPreparer& preparer, BlockingPool& disk)
      : reader_(reader),
        index_(index),
        writer_(index),
        fetcher_(fetcher),
        preparer_(preparer),
        disk_(disk),
        turns_(loop, 1),
        arrived_(loop) {}

  // Calls `visit` with each part that has bytes, until that returns false. Returns whether it never did.
  static Task<bool> for_each_part(const Entry& file, std::function<Task<bool>(const ChunkRange&)> visit);

  // What is here counts as just arrived.
  Task<Prospect> examine(const AncestorChain& file, const ChunkRange& part, FetchReason reason);
  // Returns whether it is on a disk now. If not, it is held in memory for a while.
  Async<bool> load(const AncestorChain& file, const ChunkRange& part, FetchReason reason);
  // Returns once nothing is being loaded.
  Task<> await_arrivals();

 private:
  Reader& reader_;
  ChunkIndex& index_;
  ChunkWriter writer_;
  Fetcher& fetcher_;
  CheckpointPreparer& preparer_;
  BlockingPool& disk_;
  Semaphore turns_;
  AsyncCondVar arrived_;
  uint64_t bytes_on_the_way_ = 0;
};

// Keeps count of loads that run by themselves.
class Loads {
 public:
  explicit Loads(Loop& loop) : loop_(loop), ended_(loop) {}

  void start(std::move_only_function<Task<>()> load);
  [[nodiscard]] size_t running() const { return running_; }
  Task<> await_fewer_than(size_t count);

 private:
  Loop& loop_;
  AsyncCondVar ended_;
  size_t running_ = 0;
};

}  // namespace cistern::fs
