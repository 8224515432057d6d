#include "fs/cache/fetch/inheritances.hpp"

#include "fs/cache/policy/cache.pb.h"

namespace cistern {
namespace {

// To fit in a message.
constexpr int kMostListed = 4'000'000;

}  // namespace

Inheritances::Inheritances(Cluster& cluster, const ChunkIndex& index, BlockingPool& disk)
    : cluster_(cluster),
      index_(index),
      disk_(disk),
      progressed_(cluster.loop()),
      sorting_(cluster.loop(), 1) {
  cluster.rpc().serve(this, &Inheritances::on_list);
}

Task<std::optional<Rank>> Inheritances::take_holder(ChunkKey key) {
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

Task<> Inheritances::gather() {
  std::vector<Rank> heirs;
  for (const Member& member : cluster_.epoch().members()) {
    if (member.inherits() && Rank{member.rank()} != cluster_.self()) heirs.push_back(Rank{member.rank()});
  }
  ListInheritance request;
  request.set_home(raw(cluster_.self()));
  std::vector<uint64_t> own;
  if (!heirs.empty()) own = co_await disk_.run([this] { return index_.chunk_hashes(); });
  std::ranges::sort(own);
  co_await cluster_.on_each(heirs, [&](Rank rank) -> Task<> {
    const auto listed = co_await cluster_.call<Inheritance>(rank, request, cluster_.patience());
    if (!listed) co_return;
    for (const uint64_t chunk : listed->chunks()) {
      if (!std::ranges::binary_search(own, chunk)) holders_.emplace(chunk, rank);
    }
  });
  gathering_ = Progress::kDone;
  progressed_.notify_all();
}

Async<Inheritance> Inheritances::on_list(const ListInheritance& request) {
  const auto turn = co_await sorting_.acquire();
  if (!own_) {
    const Epoch epoch = cluster_.epoch();
    own_ = co_await disk_.run([&] {
      std::map<Rank, Inheritance> by_home;
      for (const uint64_t chunk : index_.chunk_hashes()) {
        Inheritance& share = by_home[chunk_home_of(epoch, chunk)];
        if (share.chunks_size() < kMostListed) share.add_chunks(chunk);
      }
      return by_home;
    });
    own_->erase(cluster_.self());
  }
  auto share = own_->extract(Rank{request.home()});
  co_return share ? std::move(share.mapped()) : Inheritance();
}

}  // namespace cistern
