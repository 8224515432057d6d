#include "daemon/node/host_sharing.hpp"

#include <sys/stat.h>
#include <ranges>

#include "daemon/cache/fair_shares.hpp"
#include "daemon/cache/idle_caches.hpp"
#include "daemon/host/control_endpoint.hpp"

namespace cistern::daemon {
namespace filesystem = std::filesystem;
namespace {

// A miss costs a look into each.
constexpr size_t kMaxNeighbours = 32;

// `caches` share `total`, and `own` is one of them. Idle ones give way once the others need their space.
uint64_t share_among(const RegisteredCache& own, const std::vector<RegisteredCache>& caches, uint64_t total) {
  if (caches.size() < 2) return own.size;
  std::vector<SpaceDemand> demands;
  size_t place = 0;
  uint64_t needed = 0;
  for (const RegisteredCache& cache : caches) {
    if (!cache.is_live) continue;
    if (cache.folder == own.folder) place = demands.size();
    demands.push_back({cache.size, cache.needed});
    needed += cache.needed;
  }
  // They do not all look at the same moment.
  uint64_t left = total - total / 32;
  for (const RegisteredCache& cache : caches) {
    const uint64_t beside_it = left - std::min(left, cache.used);
    if (cache.is_live || (needed >= beside_it / 4 * 3 && drop_chunks_in(cache.folder))) continue;
    left = beside_it;
  }
  return demands.empty() ? own.size : fair_shares(demands, left).at(place);
}

uint64_t share_of(const RegisteredCache& own, const std::vector<RegisteredCache>& all) {
  std::vector<RegisteredCache> on_disk;
  std::vector<RegisteredCache> in_budget;
  std::error_code error;
  uint64_t space = filesystem::space(own.folder, error).available;
  for (const RegisteredCache& cache : all) {
    if (!own.budget.empty() && cache.budget == own.budget && cache.device == own.device)
      in_budget.push_back(cache);
    if (cache.device != own.device || (!cache.is_live && cache.family != own.family)) continue;
    on_disk.push_back(cache);
    space += cache.used;
  }
  if (error) on_disk.clear();
  if (!std::ranges::all_of(on_disk, &RegisteredCache::is_sized_by_user)) space = space / 5 * 4;
  return std::min(share_among(own, on_disk, space), share_among(own, in_budget, own.size));
}

}  // namespace

HostSharing::HostSharing(Node& node, const NodeEnvironment& environment, const MountOptions& options)
    : node_(node) {
  for (const CacheDirectory* const tier : environment.tiers()) {
    const bool is_named = !options.caches.at(registrations_.size()).folder.empty();
    const filesystem::path folder = tier->path().parent_path();
    const std::string family = key_of((is_named ? named_folder_of(folder) : folder.parent_path()).native());
    struct stat status{};
    ::stat(folder.c_str(), &status);
    registrations_.emplace_back(RegisteredCache{.store = key_of(environment.backing_path.native()),
                                                .family = family,
                                                .job = key_of(environment.job_directory.native()),
                                                .budget = tier->headroom() > 0 ? ""
                                                          : is_named           ? family
                                                                               : options.budget,
                                                .device = status.st_dev,
                                                .size = tier->size(),
                                                .is_sized_by_user = tier->headroom() == 0,
                                                .lasts = tier->lasting_id().has_value(),
                                                .folder = folder});
    shares_.emplace_back(tier->size());
  }
  node.cache.chunks.share_with_neighbours();
  std::vector<RegisteredCache> own;
  std::ranges::transform(registrations_, std::back_inserter(own), &CacheRegistration::cache);
  node.cache.fetcher.neighbours().begin(open_chunk_locks(), [own] {
    std::vector<filesystem::path> folders;
    for (const RegisteredCache& other : registered_caches()) {
      if (folders.size() < kMaxNeighbours &&
          std::ranges::any_of(own, [&](const auto& tier) { return tier.reads_from(other); }))
        folders.push_back(CacheDirectory::data_in(other.folder));
    }
    return folders;
  });
  divide_space();
}

bool HostSharing::divide_space() {
  bool has_changed = false;
  const uint64_t undrained = node_.writes.buffer.undrained_bytes() + node_.writes.buffer.partner_bytes();
  for (size_t tier = 0; tier < registrations_.size(); ++tier) {
    const uint64_t used = node_.cache.tiers.at(tier).local_disk.used();
    has_changed = has_changed || used != registrations_[tier].cache().used;
    registrations_[tier].note_space(
        used, std::min(used, node_.cache.chunks.bytes(EvictionClass::kHome, tier) + undrained));
  }
  const std::vector<RegisteredCache> all = registered_caches();
  for (size_t tier = 0; tier < registrations_.size(); ++tier) {
    const RegisteredCache& own = registrations_[tier].cache();
    const uint64_t share = share_of(own, all);
    has_changed = has_changed || share < own.size;
    shares_[tier] = share;
    node_.cache.tiers.at(tier).local_disk.set_claim(CacheDirectory::size_for_data(share));
  }
  return has_changed;
}

Task<> HostSharing::run() {
  // The jobs of a sweep start together.
  for (Instant calm = Clock::now() + 2s;;) {
    co_await node_.loop.sleep(Clock::now() < calm ? 200ms : 1s);
    if (co_await node_.pools.disk->run([this] { return divide_space(); })) calm = Clock::now() + 2s;
  }
}

}  // namespace cistern::daemon
