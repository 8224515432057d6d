#pragma once

#include "fs/backing/locator.hpp"
#include "fs/cache/fetch_budget.hpp"
#include "fs/cache/inheritances.hpp"
#include "fs/cache/peer_reads.hpp"
#include "fs/cache/source_choice.hpp"
#include "transport/runtime/time_histogram.hpp"

namespace cistern {

// Brings in chunks that this node lacks. Only a chunk's home reads it from the backing store, once for all
// who wait. Other nodes ask the home, unless it fails them or the store is measurably faster.
class Fetcher {
 public:
  // Reads a range of a source.
  using ReadRange = std::function<Async<Bytes>(uint64_t offset, uint64_t length)>;

  struct Want {
    const Source& source;
    uint64_t index = 0;
    Motive motive;
    // If there is one, it is tried first. It asks the node that wrote the bytes, or else `reads_store`.
    ReadRange directly;
    bool reads_store = false;
  };
  // Of a chunk.
  struct Range {
    uint64_t offset = 0;
    uint64_t length = 0;
  };

  Fetcher(Cluster& cluster, ChunkIndex& index, Locator& locator, BufferPool& buffers, BlockingPool& disk,
          ReadSource mode);

  // In the background, it returns only once the chunk has been offered to the disk.
  Async<Slice> get(const Want& want);
  // For a program that waits. It brings in the rest of the chunk only if that `is_worth_fetching`.
  Async<Slice> get_range(const Want& want, Range range);
  // Whether the whole chunk is on its way, is sure to be kept, or else is paid for by this call.
  bool is_worth_fetching(const Want& want);
  [[nodiscard]] FetchBudget& budget() { return budget_; }
  // The same, as its home, or as if it were.
  Async<Slice> get_at_home(const Want& want);
  // If it is on this node.
  Task<std::optional<Slice>> find(const Want& want);
  // The same, or if it is on its way from its home.
  Task<std::optional<Slice>> await(const Want& want);
  // Past all caches.
  Async<Bytes> read_backing(const Source& source, uint64_t index);
  Async<Bytes> read_backing(const Source& source, uint64_t index, Range range);

  [[nodiscard]] ChunkIndex::Arrival arrival_of(const Want& want) const;
  [[nodiscard]] uint64_t peer_bytes() const { return peer_bytes_; }
  [[nodiscard]] uint64_t peer_requests() const { return peers_.messages(); }
  [[nodiscard]] uint64_t backing_bytes() const { return backing_bytes_; }
  // Of those, what a peer would have been asked for if it were faster.
  [[nodiscard]] uint64_t diverted_bytes() const { return diverted_bytes_; }
  // Without what a peer had to fetch first, or sent in a batch.
  [[nodiscard]] const TimeHistogram& peer_times() const { return peer_times_; }
  [[nodiscard]] const TimeHistogram& backing_times() const { return backing_times_; }
  [[nodiscard]] const SourceChoice& choice() const { return choice_; }

 private:
  // Chunks on their way from one kind of place. Each kind has its own limits, so a hung store stalls no peer,
  // and prefetching no program.
  struct Route {
    struct Flight {
      Signal landed;
      std::optional<Result<Bytes>> bytes;
    };
    Semaphore on_demand;
    Semaphore small_in_background;
    Semaphore bulk_in_background;
    std::map<ChunkKey, std::shared_ptr<Flight>> flights;
  };
  // One chunk, asked of its home, of the store, or of both.
  struct Race;

  Async<Slice> fetch_once(Route& route, const Want& want, std::function<Async<Bytes>()> fetch);
  Task<> keep(ChunkIndex::Arrival arrival, Bytes bytes, Semaphore::Permit permit);
  Task<> expire_held();
  Async<Bytes> read_for_home(const Want& want);
  Async<Bytes> read_directly(const Want& want, Range range);
  Async<Bytes> read_range(const Want& want, Range range);

  // fetcher_sources.cpp
  [[nodiscard]] FetchChunk request_for(const Want& want, FetchChunk::Kind kind) const;
  Async<Bytes> take_bytes(Rank rank, const FetchChunk& request);
  Async<Bytes> read_best_source(const Want& want, Rank home);
  Async<Bytes> ask_home(Race& race);
  void enter(const std::shared_ptr<Race>& race, bool store);

  Cluster& cluster_;
  ChunkIndex& index_;
  Locator& locator_;
  BufferPool& buffers_;
  BlockingPool& disk_;
  PeerReads peers_;
  Inheritances inheritances_;
  SourceChoice choice_;
  FetchBudget budget_;

  Route from_writers_;
  Route from_homes_;
  Route from_backing_;
  // Reads of the store for chunks whose home is elsewhere.
  size_t side_reads_ = 0;
  bool expiring_ = false;
  bool disk_failed_ = false;
  uint64_t peer_bytes_ = 0;
  uint64_t backing_bytes_ = 0;
  uint64_t diverted_bytes_ = 0;
  TimeHistogram peer_times_;
  TimeHistogram backing_times_;
};

}  // namespace cistern
