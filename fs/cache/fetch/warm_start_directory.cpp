#include "fs/cache/fetch/warm_start_directory.hpp"

#include "fs/cache/policy/cache.pb.h"

namespace cistern::fs {
namespace {

// To fit in a message.
constexpr int kMaxListed = 4'000'000;

}  // namespace

WarmStartDirectory::WarmStartDirectory(Cluster& cluster, const ChunkIndex& index, BlockingPool& disk)
    : cluster_(cluster),
      index_(index),
      disk_(disk),
      progressed_(cluster.loop()),
      sorting_(cluster.loop(), 1) {
  cluster.rpc().serve(this, &WarmStartDirectory::on_list);
}

Task<std::optional<Rank>> WarmStartDirectory::take_holder(ChunkKey key) {
  if (gathering_ == Progress::kNotBegun) {
    gathering_ = Progress::kUnderWay;
    patient_until_ = Clock::now() + cluster_.peer_timeout() / 5;
    cluster_.loop().spawn([this] { return gather(); });
  }
  while (gathering_ != Progress::kDone && Clock::now() < patient_until_)
    co_await progressed_.wait(patient_until_ - Clock::now());
  const auto holder = holders_.extract(hash_of(key));
  co_return holder ? std::optional(holder.mapped()) : std::nullopt;
}

Task<> WarmStartDirectory::gather() {
  std::vector<Rank> warm_nodes;
  for (const Member& member : cluster_.epoch().members()) {
    if (member.inherits() && Rank{member.rank()} != cluster_.self())
      warm_nodes.push_back(Rank{member.rank()});
  }
  ListKeptChunks request;
  request.set_home(raw(cluster_.self()));
  std::vector<uint64_t> own;
  if (!warm_nodes.empty()) own = co_await disk_.run([this] { return index_.chunk_hashes(); });
  std::ranges::sort(own);
  co_await cluster_.on_each(warm_nodes, [&](Rank rank) -> Task<> {
    const auto listed = co_await cluster_.call<KeptChunks>(rank, request, cluster_.failover_timeout());
    if (!listed) co_return;
    for (const uint64_t chunk : listed->chunks()) {
      if (!std::ranges::binary_search(own, chunk)) holders_.emplace(chunk, rank);
    }
  });
  gathering_ = Progress::kDone;
  progressed_.notify_all();
}

Async<KeptChunks> WarmStartDirectory::on_list(const ListKeptChunks& request) {
  const auto turn = co_await sorting_.acquire();
  if (!own_) {
    const Epoch epoch = cluster_.epoch();
    own_ = co_await disk_.run([&] {
      std::map<Rank, KeptChunks> by_home;
      for (const uint64_t chunk : index_.chunk_hashes()) {
        KeptChunks& share = by_home[chunk_home_of(epoch, chunk)];
        if (share.chunks_size() < kMaxListed) share.add_chunks(chunk);
      }
      return by_home;
    });
    own_->erase(cluster_.self());
  }
  auto share = own_->extract(Rank{request.home()});
  co_return share ? std::move(share.mapped()) : KeptChunks();
}

}  // namespace cistern::fs
