#include "daemon/cache/idle_caches.hpp"

#include "daemon/cache/cache_registry.hpp"
#include "daemon/host/default_caches.hpp"
#include "daemon/options/options.hpp"

namespace cistern::daemon {
namespace filesystem = std::filesystem;

std::optional<CacheDirectory> open_if_idle(const filesystem::path& folder) {
  std::error_code error;
  if (!filesystem::exists(folder / CacheDirectory::kName / "format", error) || is_cache_in_use(folder))
    return std::nullopt;
  auto cache = CacheDirectory::open(folder, kSmallestCache);
  return cache ? std::optional(std::move(*cache)) : std::nullopt;
}

bool drop_chunks_in(const filesystem::path& folder) {
  const auto cache = open_if_idle(folder);
  if (cache) cache->drop_chunks();
  return cache.has_value();
}

void drop_unread_chunks() {
  for (const RegisteredCache& cache : registered_caches()) {
    if (!cache.is_live && !cache.lasts && !is_read_by_others(cache.folder)) drop_chunks_in(cache.folder);
  }
}

}  // namespace cistern::daemon
