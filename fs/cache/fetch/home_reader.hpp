#pragma once

#include "fs/cache/fetch/peer_reads.hpp"
#include "fs/cache/fetch/store_reader.hpp"

namespace cistern::fs {

// Gets a chunk whose home is another node: from that, from a node that it names, or from the backing store if
// that is faster. When the first choice is late, the other is asked too.
class HomeReader {
 public:
  HomeReader(Cluster& cluster, StoreReader& store, SourceSelector& choice, FetchStats& stats)
      : cluster_(cluster), store_(store), selector_(choice), stats_(stats), peers_(cluster) {}

  Async<Bytes> read_best_source(const ChunkRequest& want, Rank home);

  [[nodiscard]] FetchChunk request_for(const ChunkRequest& want, FetchChunk::Kind kind) const;
  // For a request that is not answered with a referral.
  Async<Bytes> take_bytes(Rank rank, const FetchChunk& request);
  [[nodiscard]] uint64_t missed_bytes() const { return peers_.missed_bytes(); }
  [[nodiscard]] uint64_t messages() const { return peers_.messages(); }

 private:
  // One chunk, asked of its home, of the store, or of both.
  struct HedgedRead;

  Async<Bytes> ask_home(HedgedRead& hedge);
  void enter(const std::shared_ptr<HedgedRead>& hedge, bool store);

  Cluster& cluster_;
  StoreReader& store_;
  SourceSelector& selector_;
  FetchStats& stats_;
  PeerReads peers_;
  // Reads of the store that are under way.
  size_t side_reads_ = 0;
};

}  // namespace cistern::fs
