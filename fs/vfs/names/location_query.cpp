#include "fs/vfs/names/location_query.hpp"

#include "fs/drain/plan/drain.pb.h"
#include "fs/vfs/names/paths.hpp"
#include "fs/vfs/read/source_keys.hpp"

namespace cistern::fs {

LocationQuery::LocationQuery(Cluster& cluster, DirectoryClient& names, const InodeTable& inodes,
                             const ChunkIndex& chunks, const Buffer& buffer)
    : cluster_(cluster),
      names_(names),

      inodes_(inodes),
      chunks_(chunks),
      buffer_(buffer) {
  cluster.rpc().serve(this, &LocationQuery::on_count);
}

Async<FileLocation> LocationQuery::locate(const Path& path) {
  CO_LET(AncestorChain chain, co_await resolve_path(names_, path, false));
  const std::vector<Entry> itself{chain.links(0)};
  chain.mutable_links()->erase(chain.links().begin());
  FileLocation total;
  CO_TRY(co_await add(chain, itself, total));
  co_return total;
}

Async<> LocationQuery::add(const AncestorChain& directory, const std::vector<Entry>& entries,
                           FileLocation& total) {
  CountHoldings request;

  for (const Entry& entry : entries) {
    *request.add_entries() = entry;
    total.files += is_file(entry) ? 1 : 0;
    total.bytes += is_file(entry) ? entry.content().size() : 0;
  }
  Result<> outcome;
  co_await cluster_.on_each(cluster_.ranks(), [&](Rank rank) -> Task<> {
    const auto held = co_await cluster_.call<Holdings>(rank, request, cluster_.peer_timeout());
    if (!held) outcome = fail(held.error(), "rank {} does not answer: {}", raw(rank), held.error().text());
    total.undrained = total.undrained || (held && held->undrained());
    total.unprotected = total.unprotected || (held && held->unprotected());

    if (!held) co_return;
    for (int tier = 0; tier < held->written_bytes_size(); ++tier) {
      if (held->written_bytes(tier) > 0) total.places[{rank, tier}].written += held->written_bytes(tier);
    }
    for (int tier = 0; tier < held->cached_bytes_size(); ++tier) {
      if (held->cached_bytes(tier) > 0) total.places[{rank, tier}].cached += held->cached_bytes(tier);
    }
  });
  CO_TRY(outcome);
  CheckDrained check;
  *check.mutable_entries() = request.entries();
  for (const Entry& ancestor : directory.links()) check.add_ancestors(ancestor.id());
  CO_LET(const Drained journaled, co_await cluster_.call_sequencer<Drained>(check));
  total.undrained = total.undrained || journaled.undrained();
  total.unprotected = total.unprotected || journaled.unprotected();
  total.lost = total.lost || journaled.lost();
  for (const Entry& entry : entries) {
    if (!is_directory(entry)) continue;
    const AncestorChain inner = below(directory, entry);
    CO_TRY(co_await for_each_page(names_, inner,
                                  [&](const std::vector<Entry>& page) { return add(inner, page, total); }));
  }
  co_return Result<>{};
}

Async<Holdings> LocationQuery::on_count(const CountHoldings& request) {
  std::map<const LocalDisk*, uint64_t> written;
  std::vector<uint64_t> cached;
  const auto count_cached = [&](SourceKey source, uint64_t size) {
    const std::vector<uint64_t> bytes = chunks_.bytes_of(source, size);
    cached.resize(bytes.size());
    std::ranges::transform(cached, bytes, cached.begin(), std::plus());
  };
  bool unprotected = cluster_.epoch().config().copies() < 2;
  bool undrained = false;
  for (const Entry& entry : request.entries()) {
    Layout content(entry.content());
    if (const InodePtr inode = inodes_.find(id_of(entry))) {
      const auto locked = inode->state.lock();
      undrained = undrained || locked->has_unjournaled_writes();
      // Copies of a file that is still being written would not bring it back.
      unprotected = unprotected || locked->has_unjournaled_writes() ||
                    (locked->writing && locked->writing->unconfirmed != 0 && !locked->writing->flushed);
      if (locked->with_dirty) content = *locked->with_dirty;
    }
    if (is_file(entry) && !content.whole()) count_cached(base_key(entry), entry.base().size());
    for (const Extent& extent : content.extents()) {
      if (extent.is_hole()) continue;
      if (const auto blob = buffer_.find(extent.blob);
          blob && blob->holds(extent.blob_offset, extent.blob_offset + extent.length))
        written[&blob->file.disk()] += extent.length;
      count_cached(extent_key(extent), extent.length);
    }
  }
  Holdings holdings;
  for (const Tier& tier : chunks_.tiers()) holdings.add_written_bytes(written[&tier.local_disk]);
  holdings.mutable_cached_bytes()->Add(cached.begin(), cached.end());
  holdings.set_undrained(undrained);
  holdings.set_unprotected(unprotected);

  co_return holdings;
}

}  // namespace cistern::fs
