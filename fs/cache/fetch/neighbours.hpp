#pragma once

#include <filesystem>
#include <map>

#include "fs/cache/index/chunk_writer.hpp"
#include "transport/async/blocking_pool.hpp"
#include "transport/async/single_flight.hpp"

namespace cistern::fs {

// Reads chunks from the caches of the user's other jobs on this host, whether those still run or not. A lock
// for each chunk lets only one of the jobs read it from the store.
class Neighbours {
 public:
  // The folders with their chunks. Blocks.
  using Survey = std::function<std::vector<std::filesystem::path>()>;

  Neighbours(Loop& loop, BufferPool& buffers, BlockingPool& disk, Duration patience)
      : loop_(loop), buffers_(buffers), disk_(disk), patience_(patience), surveying_(loop) {}

  // Before that there are none. All jobs have the same file of locks.
  void begin(UniqueFd locks, Survey survey);

  // Waits while another job is reading it from the store. If it is empty, they wait for this one until `end`.
  Task<std::optional<Bytes>> read(IncomingChunk chunk);
  [[nodiscard]] bool has_supplied(ChunkKey chunk) const;
  void end(ChunkKey chunk);

  [[nodiscard]] uint64_t bytes() const { return bytes_; }

 private:
  using Caches = std::vector<UniqueFd>;

  Async<> survey();
  [[nodiscard]] std::optional<Bytes> read_from(const UniqueFd& folder, const IncomingChunk& chunk) const;
  void unlock(ChunkKey chunk) const;

  Loop& loop_;
  BufferPool& buffers_;
  BlockingPool& disk_;
  const Duration patience_;
  UniqueFd locks_;
  Survey survey_;
  std::shared_ptr<const Caches> caches_;
  Instant next_survey_;
  SingleFlight<int, Result<>> surveying_;
  // Whether each has come from a neighbour; else it is locked.
  std::map<ChunkKey, bool> under_way_;
  uint64_t bytes_ = 0;
};

}  // namespace cistern::fs
