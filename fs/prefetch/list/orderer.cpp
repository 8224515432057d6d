#include "fs/prefetch/list/orderer.hpp"

#include "fs/prefetch/list/cached_first.hpp"

namespace cistern::fs {
namespace {

// Only a lookup shows that a file is missing, a link, or written by the job; but it may list a folder.
constexpr size_t kMaxLookups = 100'000;
constexpr size_t kPathHashesAtOnce = 16'384;

}  // namespace

Orderer::Orderer(Cluster& cluster, const ListFinder::Mount& mount, const ChunkIndex& index,
                 const Buffer& buffer)
    : cluster_(cluster), mount_(mount), index_(index), buffer_(buffer) {
  cluster.rpc().serve(this, &Orderer::on_find);
}

uint64_t Orderer::group_of_written(const Entry& file) const {
  const auto first = Layout(file.content()).extent_from(0);
  if (!first || first->offset > 0 || first->is_hole()) return kUncached;
  if (first->holder == cluster_.self()) return buffer_.find(first->blob) ? raw(first->blob) : kUncached;
  return cluster_.is_member(first->holder) ? kOnAPeer : kUncached;
}

Task<Orderer::Order> Orderer::order(std::shared_ptr<const FileList> list) {
  ListFinder finder(mount_, list);
  std::vector<PathHash> path_hashes = co_await finder.path_hashes();
  std::vector<uint64_t> groups(path_hashes.size(), kUncached);
  Order order;
  const size_t lookups = list->size() <= kMaxLookups ? list->size() : 0;
  std::ignore = co_await for_each_concurrently(mount_.loop, lookups, 32, [&](size_t index) -> Async<> {
    if (index % 64 == 63) co_await mount_.loop.sleep({});
    const auto file = co_await finder.find_file(index);
    if (!file) order.misses.add(*list, index, file.error());
    if (file) path_hashes[index] = path_hash_of(*file);
    if (file) groups[index] = group_of_written(file->links(0));
    co_return Result<>{};
  });
  std::vector<Rank> peers = cluster_.ranks();
  std::erase(peers, cluster_.self());
  for (size_t start = 0; start < path_hashes.size(); start += kPathHashesAtOnce) {
    const size_t count = std::min(kPathHashesAtOnce, path_hashes.size() - start);
    co_await ask_caches(std::span(path_hashes).subspan(start, count), std::span(groups).subspan(start, count),
                        peers);
  }
  order.indices = co_await mount_.threads.run([&] { return cached_first(groups); });
  co_return order;
}

// A peer that does not answer is taken out of `peers`.
Task<> Orderer::ask_caches(std::span<const PathHash> path_hashes, std::span<uint64_t> groups,
                           std::vector<Rank>& peers) {
  const std::vector<uint64_t> files =
      co_await mount_.threads.run([&] { return index_.files_with(path_hashes); });
  FindCached request;
  for (size_t index = 0; index < path_hashes.size(); ++index) {
    if (files[index] != 0) groups[index] = files[index];
    if (groups[index] == kUncached && !peers.empty()) request.add_path_hashes(raw(path_hashes[index]));
  }
  if (request.path_hashes().empty()) co_return;
  std::unordered_set<uint64_t> on_peers;
  co_await cluster_.on_each(peers, [&](Rank rank) -> Task<> {
    const auto found = co_await cluster_.call<FindCached>(rank, request, cluster_.peer_timeout());
    if (!found) std::erase(peers, rank);
    if (found) on_peers.insert(found->path_hashes().begin(), found->path_hashes().end());
  });
  for (size_t index = 0; index < path_hashes.size(); ++index) {
    if (groups[index] == kUncached && on_peers.contains(raw(path_hashes[index]))) groups[index] = kOnAPeer;
  }
}

Async<FindCached> Orderer::on_find(const FindCached& request) {
  co_return co_await mount_.threads.run([&] {
    std::vector<PathHash> path_hashes;
    for (const uint64_t path_hash : request.path_hashes()) path_hashes.push_back(PathHash{path_hash});
    const std::vector<uint64_t> files = index_.files_with(path_hashes);
    FindCached found;
    for (size_t index = 0; index < path_hashes.size(); ++index) {
      if (files[index] != 0) found.add_path_hashes(raw(path_hashes[index]));
    }
    return found;
  });
}

}  // namespace cistern::fs
