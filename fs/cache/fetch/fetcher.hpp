#pragma once

#include "fs/backing/lookup/locator.hpp"
#include "fs/cache/fetch/home_reader.hpp"
#include "fs/cache/fetch/neighbours.hpp"
#include "fs/cache/fetch/warm_start_directory.hpp"
#include "fs/cache/index/chunk_writer.hpp"
#include "fs/cache/policy/fetch_budget.hpp"
#include "fs/cache/policy/source_selector.hpp"
#include "transport/async/single_flight.hpp"

namespace cistern::fs {

// Brings in chunks that this node lacks. Only a chunk's home reads it from the backing store, once for all
// who wait. Other nodes ask the home, unless it fails them or the store is measurably faster.
class Fetcher {
 public:
  Fetcher(Cluster& cluster, ChunkIndex& index, Locator& locator, BufferPool& buffers, BlockingPool& disk,
          ReadSource mode, size_t width);

  // In the background, it returns only once the chunk has been offered to the disk.
  Async<Slice> get(const ChunkRequest& want);
  // For a program that waits. It brings in the rest of the chunk only if that `is_worth_fetching`.
  Async<Slice> get_range(const ChunkRequest& want, ByteRange range);
  // Whether the whole chunk is on its way, is sure to be kept, or else is paid for by this call.
  bool is_worth_fetching(const ChunkRequest& want);
  [[nodiscard]] FetchBudget& budget() { return budget_; }
  // The same, as its home, or as if it were.
  Async<Slice> get_at_home(const ChunkRequest& want);
  // If it is on this node.
  Task<std::optional<Slice>> find(const ChunkRequest& want);
  // The same, or if it is on its way from its home.
  Task<std::optional<Slice>> await(const ChunkRequest& want);
  [[nodiscard]] StoreReader& store() { return store_; }
  [[nodiscard]] Neighbours& neighbours() { return neighbours_; }
  [[nodiscard]] const Neighbours& neighbours() const { return neighbours_; }

  // These two are for any thread. The first is ChunkIndex::verify, and blocks.
  std::optional<Bytes> verify(const ChunkRequest& want) { return index_.verify(incoming_of(want), buffers_); }
  [[nodiscard]] IncomingChunk incoming_of(const ChunkRequest& want) const;

  [[nodiscard]] const FetchStats& stats() const { return stats_; }
  // What homes have had to fetch for this node.
  [[nodiscard]] uint64_t missed_at_homes() const { return homes_.missed_bytes(); }
  [[nodiscard]] uint64_t peer_requests() const { return homes_.messages(); }
  [[nodiscard]] const SourceSelector& choice() const { return selector_; }

 private:
  // Chunks on their way from one kind of place. Each kind has its own limits, so a hung store stalls no peer,
  // and prefetching no program.
  struct Route {
    Route(Loop& loop, size_t demanded, size_t small, size_t bulk);

    Semaphore on_demand;
    Semaphore small_in_background;
    Semaphore bulk_in_background;
    SingleFlight<ChunkKey, Result<Bytes>> flights;
  };

  Async<Slice> fetch_once(Route& route, const ChunkRequest& want, std::function<Async<Bytes>()> fetch);
  Task<> keep(IncomingChunk incoming, Bytes bytes, Semaphore::Permit permit);
  Task<> expire_held();
  Async<Bytes> read_for_home(const ChunkRequest& want);
  Async<Bytes> read_directly(const ChunkRequest& want, ByteRange range);
  Async<Bytes> read_range(const ChunkRequest& want, ByteRange range);

  Cluster& cluster_;
  ChunkIndex& index_;
  Synchronized<ChunkPlacement> placement_;

  BufferPool& buffers_;
  BlockingPool& disk_;
  ChunkWriter writer_;
  FetchStats stats_;
  SourceSelector selector_;
  StoreReader store_;
  HomeReader homes_;
  WarmStartDirectory warm_start_;
  Neighbours neighbours_;
  FetchBudget budget_;

  Route from_writers_;
  Route from_homes_;
  Route from_backing_;

  bool expiring_ = false;
  bool disk_failed_ = false;
};

}  // namespace cistern::fs
